"""TOML policy files and overrides from environment variables."""

import json
from pathlib import Path

import pytest

import yanagi
from yanagi.cli import main

SCENARIOS = json.loads((Path(__file__).parents[3] / "tests/conformance/operations/environment.json").read_text())
TOML = b'name = "stock"\nbreaker = false\n[retry] # comment\nmax_attempts = 6\n[http]\nstatuses = [429, "5xx"]\n'
DOCUMENT = {"name": "stock", "breaker": False, "retry": {"max_attempts": 6}, "http": {"statuses": [429, "5xx"]}}


@pytest.fixture
def write_toml(tmp_path):
    def write_file(data):
        (tmp_path / "stock.toml").write_bytes(data)
        return tmp_path / "stock.toml"

    return write_file


@pytest.mark.parametrize("name", SCENARIOS)
def test_environment_scenario(name, monkeypatch):
    scenario = SCENARIOS[name]
    monkeypatch.setattr("os.environ", scenario["variables"])
    if "error" in scenario:
        with pytest.raises(yanagi.ConfigError) as raised:
            yanagi.Policy(scenario["document"], env_prefix="APP_")
        assert str(raised.value).startswith(scenario["error"])
        assert "secret" not in str(raised.value)
    else:
        policy = yanagi.Policy(scenario["document"], env_prefix="APP_")
        assert policy.settings() == yanagi.Policy(scenario["expected"]).settings()


def test_variables_override_file_and_keywords_only_with_a_prefix(write_toml, monkeypatch):
    monkeypatch.setenv("STOCK_POLICY_RETRY_MAX_ATTEMPTS", "9")
    path = write_toml(TOML)
    assert yanagi.Policy.load(path).settings()["retry"]["max_attempts"] == 6
    policy = yanagi.Policy.load(path, env_prefix="STOCK_POLICY", retry={"max_attempts": 2})
    assert policy.settings()["retry"]["max_attempts"] == 9


@pytest.mark.parametrize("prefix", ["", "_", True])
def test_invalid_prefix_is_rejected(prefix):
    with pytest.raises(ValueError, match="env_prefix: expected a prefix"):
        yanagi.Policy(env_prefix=prefix)


@pytest.mark.parametrize("data", [TOML, b"\xef\xbb\xbf" + TOML.replace(b"\n", b"\r\n")])
def test_toml_file_equals_json_document(write_toml, data, capsys):
    path, expected = write_toml(data), yanagi.Policy(DOCUMENT)
    assert yanagi.Policy.load(path).settings() == expected.settings()
    assert main(["check", "--quiet", str(path)]) == 0
    assert expected.fingerprint in capsys.readouterr().out


def test_explain_reads_toml(write_toml, capsys):
    path = write_toml(TOML)
    main(["explain", str(path)])
    from_toml = capsys.readouterr()
    path.with_suffix(".json").write_text(json.dumps(DOCUMENT))
    main(["explain", str(path.with_suffix(".json"))])
    assert from_toml.out
    assert from_toml == capsys.readouterr()


@pytest.mark.parametrize(
    ("data", "message", "position"),
    [
        (b"[retry]\nbase = 1s\n", "invalid TOML at line 2, column 9: ", (2, 9)),
        (b"[retry]\nbase = ", "invalid TOML at line 2, column 8: ", (2, 8)),
        (b"[retry]\nbase = 200\n", "retry.base: 200 is not allowed", None),
        (b"[retry]\nbase = 00:00:05\n", "retry.base: a time is not allowed", None),
        (b"[retry]\nfactor = inf\n", "retry.factor: inf is not allowed", None),
        (b"name = '\xff'", "invalid TOML: byte 8 is not UTF-8", None),
        (b"a = " + b"[" * 9000, "invalid TOML: values are nested too deeply", None),
        (b"#" * 70_000, "a policy document may be at most 64 KiB", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_toml_has_one_message_in_library_and_command(write_toml, data, message, position, capsys):
    path = write_toml(data)
    with pytest.raises(yanagi.ConfigError, match=f"^{message}") as raised:
        yanagi.Policy.load(path)
    assert raised.value.position == position
    assert main(["check", str(path)]) == 1
    assert " ".join(str(raised.value).split()) in " ".join(capsys.readouterr().err.split())


def test_toml_path_as_document_suggests_load():
    with pytest.raises(TypeError, match=r"use Policy\.load"):
        yanagi.Policy("stock.toml")
