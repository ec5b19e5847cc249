"""Writes a fuzz target's seed corpus of well-formed inputs. Usage: seed.py TARGET CORPUS_DIRECTORY"""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCUMENTS = (ROOT / "tests/conformance/documents.txt").read_bytes().splitlines()
SNAPSHOTS = [bytes.fromhex(path.read_text()) for path in (ROOT / "core/tests/engine/stored").glob("*.hex")]
SEEDS = {
    "policy": [line.split(b" => ")[0] for line in DOCUMENTS],
    "encoded": [snapshot[5:-4] for snapshot in SNAPSHOTS if snapshot.startswith(b"YNGC")],
    "headers": [b"Sun, 06 Nov 2094 08:49:37 GMT\nSun Nov  6 08:49:37 1994\n1.5", b"2S\n100", b"https://u@[::1]:8/"],
    # Two timestamps, then a payload without its envelope.
    "snapshots": [bytes(16) + snapshot[5:-4] for snapshot in SNAPSHOTS],
    # An idempotency record, a stored response, and a Remediator state after its magic number.
    "records": [
        b"\1\1\0" + bytes(56) + b"\0\1s\0\1k",
        b'\1{"status":201,"headers":[["x","\\ud83d\\ude00\\t"]]}\ntea',
        b"\1" + bytes(8) + b"\1" + bytes(5) + b"\1" + bytes(32) + b"a",
    ],
}

corpus_directory = Path(sys.argv[2])
corpus_directory.mkdir(parents=True, exist_ok=True)
for index, seed in enumerate(SEEDS[sys.argv[1]]):
    (corpus_directory / f"seed-{index}").write_bytes(seed)
