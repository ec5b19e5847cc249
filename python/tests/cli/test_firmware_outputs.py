"""`yanagi check --encode` and `--embed`. The C tests compile and decode what they write."""

from pathlib import Path

import pytest

STORED = Path(__file__).parents[3] / "core/tests/engine/stored"


def test_encode_writes_the_version_1_format(command):
    result = command("check", str(STORED / "config-changed-v1.json"), "--encode", "policy.bin")
    assert result.status == 0
    assert Path("policy.bin").read_bytes().hex() == (STORED / "config-changed-v1.hex").read_text().strip()


def test_embed_writes_a_constant_with_the_fingerprint(command, write_file):
    result = command("check", write_file("policy.json", {"preset": "device"}), "--embed", "uplink", "out.c", "--json")
    source = Path("out.c").read_text()
    assert result.json["files"][0]["fingerprint"] in source
    assert "const yanagi_config_t uplink = {0x7963" in source


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["invalid.json", "--encode", "out"], 1, "retry: 3 is not allowed"),
        (["valid.json", "valid.json", "--encode", "out"], 2, "one policy file, not 2"),
        (["valid.json", "--encode", "valid.json"], 2, "would be overwritten"),
        (["valid.json", "--encode", "missing/out"], 2, "output directory missing does not exist"),
        (["valid.json", "--encode", "out", "--embed", "x; int y", "out.c"], 2, "not a C identifier"),
    ],
)
def test_invalid_input_writes_no_file(command, write_file, arguments, status, message):
    inputs = [write_file("invalid.json", {"retry": 3}), write_file("valid.json", {})]
    result = command("check", *arguments)
    assert result.status == status
    assert message in " ".join(result.err.split())
    assert sorted(path.name for path in Path().iterdir()) == inputs
