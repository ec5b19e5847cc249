"""Common usage mistakes, and the messages that correct them."""

import json
from pathlib import Path

import pytest

DOTNET = {"Retry": {"MaxRetryAttempts": 1}}


def test_missing_subcommand_prints_help(command):
    result = command()
    assert result.status == 2 and "Validate policy files" in result.err


@pytest.mark.parametrize("subcommand", ["check", "explain", "simulate"])
@pytest.mark.parametrize(
    ("document", "suggestion"), [({"version": 1, "duration": "1s"}, "yanagi simulate -s"), (DOTNET, "yanagi import")]
)
def test_wrong_file_type_suggests_correct_command(command, write_file, subcommand, document, suggestion):
    assert suggestion in command(subcommand, write_file("file.json", document)).err


def test_import_output_dash_writes_to_stdout(command, write_file):
    assert json.loads(command("import", write_file("app.json", DOTNET), "-o", "-").out)["retry"] == {"max_attempts": 2}
    assert not Path("-").exists()


def test_import_error_describes_only_selected_source(command, write_file):
    result = command("import", write_file("app.json", DOTNET), "--from", "grpc")
    assert result.err.endswith("expected a gRPC service config with methodConfig\n")


def test_scenarios_can_be_listed_with_commas(command):
    result = command("simulate", "-s", "blip, cold-burst", "--seeds", "1", "--against", "none", "--json")
    assert [scenario["name"] for scenario in result.json["scenarios"]] == ["blip", "cold-burst"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--chain"], "for each layer"),
        (["-s", "chain", "--summary"], "no scenario"),
        (["--html", "-"], "requires a file path"),
    ],
)
def test_inapplicable_option_is_rejected(command, options, cause):
    result = command("simulate", *options)
    assert result.status == 2 and cause in result.err
