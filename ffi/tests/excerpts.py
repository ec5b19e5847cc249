"""Checks that each example on the given pages is an excerpt of a file that the tests build and run."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE_DIRECTORIES = ["ffi/examples", "ffi/tests", "core/examples/embassy"]


def strip_indentation(code: str) -> str:
    return "\n".join(line.strip() for line in code.splitlines())


def main() -> None:
    files = [path for directory in SOURCE_DIRECTORIES for path in (ROOT / directory).rglob("*")]
    sources = [strip_indentation(path.read_text()) for path in files if path.suffix in {".c", ".rs", ".txt", ".cmake"}]
    for page in sys.argv[1:]:
        examples = re.findall(r"^```(?:c|rust|cmake)\n(.*?)^```", Path(page).read_text(), re.MULTILINE | re.DOTALL)
        if not examples:
            sys.exit(f"{page} has no examples")
        for example in examples:
            if not any(strip_indentation(example) in source for source in sources):
                sys.exit(f"{page}: this example is not in any tested source file:\n{example}")


if __name__ == "__main__":
    main()
