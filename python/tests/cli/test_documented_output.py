"""Runs the console blocks in the docs. A block after a line that ends in `NAME`: is first saved as that file."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BLOCK = re.compile(r"(?:`([\w.-]+)`:\n\n)?```(json|console)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", ["reference/cli.md", "reference/importing.md", "reference/simulate.md"])
def test_command_output_matches_documentation(command, page):
    shutil.copytree(ROOT / "simulator/examples/import", ".", dirs_exist_ok=True)
    command_count = 0
    for name, language, block in BLOCK.findall((ROOT / "docs" / page).read_text(encoding="utf-8")):
        if language == "json":
            Path(name).write_text(block)
            continue
        for line, shown in re.findall(r"^\$ yanagi (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            result = command(*shlex.split(line))
            assert result.out + result.err == shown, line
            command_count += 1
    assert command_count
