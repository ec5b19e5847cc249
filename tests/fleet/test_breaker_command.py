import json

import pytest
from fleet_support import try_call, wait_for_exchanges
from worker import open_store

import yanagi
from yanagi._core.fleet import compute_record_key
from yanagi.cli.command import main


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def run_command(capsys):
    def run(*arguments):
        exit_code = main(arguments)
        return exit_code, *capsys.readouterr()

    return run


def call_origins(url, name, *origins):
    """Calls from a new policy, which is like a new process."""
    policy = yanagi.Policy(name=name, store=open_store(url), store_timeout="10s", rate={"limit": 50, "per": "1h"})
    reasons = [try_call(policy.for_origin(origin) if origin else policy) for origin in origins]
    wait_for_exchanges(policy)
    return reasons


def test_open_and_reset_reach_every_origin(url, name, run_command):
    assert call_origins(url, name, None, "https://a.test") == ["success"] * 2
    exit_code, output, errors = run_command("breaker", "open", url, name)
    assert (exit_code, errors) == (0, "")
    assert [" ".join(line.split()) for line in output.splitlines()] == [
        "origin breaker paused attempts cost processes",
        "- held open - 1 of 50 per 60min - 1",
        "https://a.test held open - 1 of 50 per 60min - 1",
    ]
    assert call_origins(url, name, None, "https://a.test", "https://new.test") == ["circuit_open"] * 3
    assert run_command("records", "list", url)[1] == "unknown records: 0\n"
    assert run_command("breaker", "reset", url, name)[0] == 0
    assert call_origins(url, name, None, "https://a.test", "https://new.test") == ["success"] * 3


def test_origin_option_selects_one_breaker(sqlite_url, run_command):
    call_origins(sqlite_url, "pay", "https://a.test", "https://b.test")
    run_command("breaker", "open", sqlite_url, "pay", "--origin", "HTTPS://B.test:443/path")
    assert call_origins(sqlite_url, "pay", "https://a.test", "https://b.test") == ["success", "circuit_open"]
    breakers = json.loads(run_command("breaker", "status", sqlite_url, "pay", "--json")[1])["breakers"]
    assert [(it["origin"], it["state"], it["held_open"], it["rate"]["used"]) for it in breakers] == [
        ("https://a.test", "closed", False, 2),
        ("https://b.test", "open", True, 1),
    ]


def test_unknown_name_is_reported(sqlite_url, run_command):
    assert run_command("breaker", "status", sqlite_url, "pay") == (0, "pay: no record, so its breaker is closed\n", "")
    assert "the store had no record of 'pay'" in run_command("breaker", "open", sqlite_url, "pay")[2]


@pytest.mark.parametrize("action", ["status", "reset"])
def test_newer_record_is_an_error(action, sqlite_url, run_command):
    open_store(sqlite_url).swap(compute_record_key("pay", None), None, b"YF\x02", 2**50)
    exit_code, _, errors = run_command("breaker", action, sqlite_url, "pay")
    assert (exit_code, "newer version of yanagi" in errors) == (2, True)
