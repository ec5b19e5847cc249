"""Which failures to connect are retried, with TLS and through PgBouncer."""

import contextlib
import re

import pytest
from frameworks import CLIENTS, open_client
from run import start_server
from test_transactions import create_inserter, get_failure_ending

import yanagi

TLS_CLIENT_HELLO = "\x16\x03\x01"
TWO_ATTEMPTS = {"preset": "database", "retry": {"max_attempts": 2}}


# psycopg's pool connects in the background, and does not report connection errors.
@pytest.fixture(params=[name for name, (kind, *_) in CLIENTS.items() if kind == "postgres" and "pool" not in name])
def client_name(request):
    return request.param


@pytest.fixture(scope="module")
def pgbouncer(get_site):
    with start_server("pgbouncer", get_site("postgres").proxy, "require") as server:
        yield server


@pytest.fixture(scope="module", params=["tlspostgres", "pgbouncer"])
def tls_proxy(request, pgbouncer):
    with contextlib.ExitStack() as stack:
        server = pgbouncer if request.param == "pgbouncer" else stack.enter_context(start_server(request.param))
        yield stack.enter_context(start_server("proxy", server))


def test_interrupted_tls_handshake_is_retried_and_plaintext_is_not(tls_proxy, client_name):
    policy = yanagi.Policy(TWO_ATTEMPTS)
    tls_proxy.send_command("drop-request", TLS_CLIENT_HELLO)
    with open_client(client_name, tls_proxy, policy=policy) as client:
        assert client.run_transaction(lambda execute: execute("SELECT 7")) == 7
    assert policy.stats()["attempts"] == 2
    plaintext = {"ssl" if "asyncpg" in client_name else "sslmode": "disable"}
    with open_client(client_name, tls_proxy, policy=policy, driver_options=plaintext) as client:
        assert get_failure_ending(client.run_transaction, print).reason == "permanent"


@pytest.mark.parametrize(
    ("pattern", "replacement"), [("secret", "wrong"), ("//postgres", "//nobody"), ("$", "_absent")]
)
def test_login_that_pgbouncer_rejects_is_not_retried(pgbouncer, connect, pattern, replacement):
    client = connect(re.sub(pattern, replacement, pgbouncer), policy=yanagi.Policy(TWO_ATTEMPTS))
    ending = get_failure_ending(client.run_transaction, print)
    assert (ending.reason, ending.attempts) == ("permanent", 1)


def test_server_lost_behind_pgbouncer_is_rerun_only_before_commit(pgbouncer, site, connect):
    client = connect(pgbouncer)
    site.proxy.send_command("drop-reply", "VALUES (2)")
    client.run_transaction(create_inserter(1, 2))
    site.proxy.send_command("drop-reply", "COMMIT")
    assert get_failure_ending(client.run_transaction, create_inserter(3)).reason == "outcome_unknown"
    assert site.fetch_row_ids() == [1, 2, 3]


def test_caught_error_behind_pgbouncer_fails_the_transaction(pgbouncer, connect):
    def run_work(execute):
        with contextlib.suppress(Exception):
            execute("SELECT 1 / 0")

    with pytest.raises(Exception, match="was rolled back"):
        connect(pgbouncer).run_transaction(run_work)
