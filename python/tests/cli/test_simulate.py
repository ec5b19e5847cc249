import os
import pty
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

NO_PEERS = ("--against", "none", "--seeds", "2")


def get_means(result, metric):
    return {item["contender"]: item["metrics"][metric]["mean"] for item in result.json["scenarios"][0]["results"]}


def test_strict_ignores_targets_missed_by_peers(command, write_file):
    good, bad = write_file("good.json", {}), write_file("bad.json", {"retry": False})
    assert command("simulate", good, "-s", "cold-burst", "--strict").status == 0
    assert command("simulate", bad, "-s", "cold-burst").status == 0
    result = command("simulate", good, bad, "-s", "cold-burst", "--strict", "--json")
    assert (result.status, result.json["passed"]) == (1, False)
    assert result.err == "yanagi: cold-burst: bad misses success at least 99% (0%)\n"
    assert get_means(result, "success") == {"good": 1, "bad": 0, "default": 1, "no-retry": 0, "plain-retry": 1}


def test_chain_uses_one_policy_per_layer(command, write_file):
    clients = {"calls_per_second": 0, "bursts": [{"at": "0s", "calls": 1}]}
    down = write_file("down.json", {"version": 1, "duration": "1s", "clients": clients, "faults": [{"kind": "fail"}]})
    outer = write_file("outer.json", {"retry": {"max_attempts": 3, "nested": True}})
    inner = write_file("inner.json", {"retry": {"max_attempts": 2}, "breaker": False})
    result = command("simulate", outer, inner, "--chain", "-s", down, *NO_PEERS, "--json")
    assert get_means(result, "attempts_per_call") == {"outer > inner": 6}


def test_same_seed_produces_same_results(command):
    first, again, other = (
        command("simulate", "-s", "blip", *NO_PEERS, "--seed", seed, "--json").json["scenarios"] for seed in "112"
    )
    assert first == again != other


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "fail", "share": 0.5},
        {"kind": "refuse"},
        {"kind": "hang", "share": 0.1},
        {"kind": "throttle", "share": 0.6},
        {"kind": "throttle", "share": 0.3, "retry_after": "8s"},
    ],
    ids=str,
)
def test_the_aws_model_agrees_with_botocore(command, write_file, fault):
    scenario = write_file("s.json", {"version": 1, "duration": "30s", "faults": [fault]})
    result = command("simulate", "-s", scenario, "--against", "botocore,aws-model", "--seeds", "2", "--json")
    for metric in "success", "attempts_per_call":
        found = get_means(result, metric)
        assert found["aws-model"] == pytest.approx(found["botocore"], abs=0.015)
    if fault["kind"] != "refuse":
        assert get_means(result, "p99")["aws-model"] == pytest.approx(get_means(result, "p99")["botocore"], rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-s", "outgae"], "outgae: no such file or built-in scenario; expected one of flaky, "),
        (["--against", "polly"], "no peer is named 'polly'; expected one of default, "),
        (["--seeds", "0"], "'0' is not an integer from 1 to 10,000"),
        (["--html", "absent/r.html"], "absent/r.html: output directory absent does not exist"),
    ],
)
def test_invalid_arguments_are_rejected_before_simulation(command, arguments, message):
    result = command("simulate", *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_plots_each_contender(command):
    assert command("simulate", "-s", "blip", "-s", "cold-burst", "--seeds", "1", "--html", "r.html").status == 0
    page = ParsedPage("r.html")
    plots = [value for name, value in page.attributes if name == "aria-label"]
    assert plots[:5] == ["Load", "Goodput", "Latency", "Breaker", "Time to recover"]
    assert sum(name == "class" and value.startswith("line ") for name, value in page.attributes) == 2 * 3 * 3
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name in ("href", "src"))
    assert "script" not in page.tags and "url(" not in page.text


def test_user_text_is_escaped_in_all_outputs(command, write_file):
    markup = '</title><img src=x onerror="a()"> & | **b**'
    targets = {"success": {"at_least": 1}}
    scenario = write_file(
        "s.json",
        {"version": 1, "duration": "1s", "name": markup, "description": markup + "\x1b[2J", "targets": targets},
    )
    policy = write_file('<img onload="a()">\x1b.json', {})
    result = command("simulate", policy, "-s", scenario, "-s", scenario, *NO_PEERS, "--html", "r.html")
    page = ParsedPage("r.html")
    assert "img" not in page.tags and not any(name.startswith("on") for name, _ in page.attributes)
    assert markup in page.text and '<img onload="a()">' in page.text
    assert "\x1b" not in result.out and markup + r"\x1b[2J" in result.out
    assert r"\& \| \*\*b\*\* |" in command("simulate", "-s", scenario, *NO_PEERS, "--summary").out


@pytest.mark.parametrize(
    "members",
    [
        {"duration": "1ms"},
        {"duration": "24h", "clients": {"calls_per_second": 0.000001}},
        {"duration": "5s", "faults": [{"kind": "hang"}]},
        {"duration": "5s", "faults": [{"kind": "fail", "for": "1ms", "every": "2ms"}]},
    ],
    ids=str,
)
def test_edge_case_scenarios_produce_report(command, write_file, members):
    assert (
        command("simulate", "-s", write_file("s.json", {"version": 1, **members}), *NO_PEERS, "--html", "r.html").status
        == 0
    )
    assert "svg" in ParsedPage("r.html").tags


def test_long_run_shows_progress_bar_and_stops_on_sigint():
    controller_fd, terminal_fd = pty.openpty()
    arguments = [sys.executable, "-m", "yanagi.cli", "simulate", "-s", "overload", "--seeds", "10000"]
    # Background shell jobs inherit an ignored SIGINT, so restore the default handler.
    restore_sigint = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with (
        subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal_fd, **restore_sigint) as process,
        open(controller_fd, "rb") as terminal,
    ):
        os.close(terminal_fd)
        try:
            shown = b""
            while b"left  overload, default" not in shown:
                shown += terminal.read1()
            process.send_signal(signal.SIGINT)
            assert (process.wait(), process.stdout.read()) == (130, b"")
        finally:
            process.kill()


def test_random_scenario_can_be_repeated_from_its_document(command, write_file):
    policy = write_file("mine.json", {"retry": {"max_attempts": 2}})
    result = command("simulate", policy, "--random", "3", "--seed", "5", "--against", "no-retry", "--json")
    assert [(item["name"], len(item["scenarios"])) for item in result.json["sets"]] == [
        ("standard", 3),
        ("nearly-full", 2),
        ("extra", 2),
    ]
    standard = result.json["sets"][0]
    mine, no_retry = standard["results"]
    assert (no_retry["regressions"], no_retry["compared"], no_retry["max_deficit"]) == (0, 3, 0)
    scenario = write_file("drawn.json", standard["scenarios"][2]["document"])
    repeated = command("simulate", policy, "-s", scenario, "--against", "none", "--seeds", "1", "--json")
    assert 0 < mine["scenario_losses"][2] == pytest.approx(1 - get_means(repeated, "success")["mine"])


@pytest.mark.parametrize("option", [("-s", "blip"), ("--seeds", "2"), ("--html", "r.html"), ("--strict",)], ids=str)
def test_random_rejects_options_that_it_would_ignore(command, option):
    result = command("simulate", "--random", "1", *option)
    assert result.status == 2 and "--random cannot be combined with --" in result.err


def test_huge_burst_reaches_a_limit_before_1_gib_of_memory(write_file):
    clients = {"calls_per_second": 0, "bursts": [{"at": "0s", "calls": 19_000_000}]}
    scenario = write_file("burst.json", {"version": 1, "duration": "1s", "clients": clients})
    arguments = ["sh", "-c", 'ulimit -v 1048576; exec "$@"', "sh", sys.executable, "-m", "yanagi.cli"]
    result = subprocess.run([*arguments, "simulate", "-s", scenario], capture_output=True, text=True)
    assert result.returncode == 2 and "limit of 1000000 calls in progress" in result.stderr
