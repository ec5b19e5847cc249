import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from yanagi.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "110")

    def run_command(*arguments):
        try:
            status = main(arguments)
        except SystemExit as exit_error:
            status = exit_error.code
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments else None
        return SimpleNamespace(status=status, out=out, err=err, json=parsed)

    return run_command


@pytest.fixture
def write_file(command):
    def write_document(name, document):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
        return name

    return write_document
