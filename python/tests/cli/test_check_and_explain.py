import subprocess
import sys

import pytest

import yanagi


def test_check_output_matches_loaded_policy(command, write_file):
    path = write_file("a.json", {"name": "stock", "timeout": {"attempt": "20s"}})
    [report] = command("check", path, "--json").json["files"]
    assert report["fingerprint"] == yanagi.Policy.load(path).fingerprint
    assert report["settings"]["timeout"] == {"total": "1min", "attempt": "20s", "idle": "unlimited", "extend": False}
    out = command("check", path).out
    assert "statuses=[408 429 500 502-504 506-599]" in out


def test_check_validates_every_file_and_fails_if_any_is_invalid(command, write_file):
    result = command("check", write_file("bad.json", {"retry": {"base": 5}}), write_file("good.json", {}), "--json")
    assert result.status == 1
    assert [report["valid"] for report in result.json["files"]] == [False, True]
    assert result.err.startswith("yanagi: bad.json: retry.base: 5 is not allowed")


@pytest.mark.parametrize("subcommand", ["check", "explain", "import", "simulate"])
@pytest.mark.parametrize("path", ["absent.json", "."])
def test_unreadable_file_exits_with_code_2(command, subcommand, path):
    result = command(subcommand, path, "--json")
    assert (result.status, result.json["version"]) == (2, 1)
    assert result.err.startswith(f"yanagi: {path}: ")


@pytest.mark.parametrize("subcommand", [["check"], ["import"], ["simulate", "-s"]])
def test_unbounded_input_is_rejected(command, subcommand):
    assert "may be at most" in command(*subcommand, "/dev/zero").err


def test_exceeding_max_amplification_exits_with_code_1(command, write_file):
    layers = [write_file("a.json", {})] * 3

    def get_exit_code(*options):
        return command("explain", *layers, "--max-amplification", *options).status

    assert [get_exit_code("43"), get_exit_code("42")] == [0, 1]
    assert [get_exit_code("10", "--in-process"), get_exit_code("63", "--in-process", "--no-spent-mark")] == [0, 1]
    assert get_exit_code("nan") == 2


def test_unbounded_attempts_exceed_any_max_amplification(command, write_file):
    unlimited_retries = write_file("a.json", {"retry": {"max_attempts": "unlimited", "cap": "200ms", "jitter": "none"}})
    result = command("explain", unlimited_retries, "--max-amplification", "1e18", "--json")
    assert (result.status, result.json["amplification"], result.json["passed"]) == (1, None, False)


def test_warnings_name_their_layer_and_fail_only_with_strict(command, write_file):
    layers = write_file("one/api.json", {}), write_file("two/api.json", {})
    assert [command("explain", *layers, *options).status for options in ([], ["--strict"])] == [0, 1]
    assert "Warning in one/api.json: inner_deadline" in command("explain", *layers).out
    assert "from 1 to 8 layers" in command("explain", *layers * 5).err


def test_the_installed_command_reads_standard_input():
    script = f"{sys.prefix}/bin/yanagi"
    process = subprocess.run([script, "check", "-q", "-"], input=b"{}", capture_output=True, check=True)
    assert process.stdout.decode() == f"-: valid, fingerprint {yanagi.Policy().fingerprint}\n"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({}, "calls wait during its first 15s, at most 500 asynchronous and 2 blocking"),
        ({"breaker": {"consecutive_failures": 3}}, "calls are rejected immediately"),
        ({"retry": False}, "calls are rejected immediately"),
        ({"retry": {"max_attempts": 8}}, "calls wait during its first 25.4s"),
        ({"preset": "batch"}, "calls wait until their deadline"),
    ],
    ids=str,
)
def test_explain_shows_which_calls_wait_for_an_open_breaker(command, write_file, document, expected):
    assert f"  open breaker: {expected}\n" in command("explain", write_file("p.json", document)).out
