import json
from pathlib import Path

import pytest

import yanagi

EXAMPLES = Path(__file__).parents[3] / "simulator/examples/import"


@pytest.mark.parametrize("name", ["appsettings.json", "container-app.yaml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_every_encoding_imports_same_policy(command, write_file, name, encoding):
    comment = "# café\n" if name.endswith("yaml") else "// café\n"
    text = (comment + (EXAMPLES / name).read_text()).replace("\n", "\r\n")
    result = command("import", write_file(name, text.encode(encoding)))
    assert result.status == 0
    assert result.out == command("import", str(EXAMPLES / name)).out


def test_policy_goes_to_stdout_and_notes_to_stderr(command):
    result = command("import", str(EXAMPLES / "appsettings.json"))
    assert json.loads(result.out)["retry"]["max_attempts"] == 6
    assert result.err.startswith("note: Stock.Resilience.Retry: ")


def test_multiple_policies_require_select(command):
    config = str(EXAMPLES / "service-config.json")
    assert "--select one of shop.Stock, shop.Stock/Search" in command("import", config).err
    assert len(command("import", config, "--json").json["policies"]) == 2
    assert command("import", config, "--json", "-o", "out.json").status == 2
    assert command("import", config, "--select", "shop.Stock", "-o", "out.json").status == 0
    assert yanagi.Policy.load("out.json").settings()["retry"]["max_attempts"] == 3
    assert "nothing to import" in command("import", config, "--from", "azure").err


def test_the_input_is_never_overwritten(command, write_file):
    original = (EXAMPLES / "appsettings.json").read_bytes()
    assert command("import", write_file("a.json", original), "-o", "./a.json").status == 2
    assert Path("a.json").read_bytes() == original
