"""Which connections are discarded and which are kept, for every client."""

import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from frameworks import CLIENTS, connect_as_admin, run_admin_sql
from kinds.process import wait_until
from test_transactions import create_inserter, get_failure_ending

import yanagi

THREE_ATTEMPTS = {"preset": "database", "retry": {"max_attempts": 3}}


def test_undecorated_code_reaches_new_writer_after_one_error(site, client):
    site.fail_over()
    get_failure_ending(client.run_plain_transaction, create_inserter(1))
    client.run_plain_transaction(create_inserter(2))
    assert (site.fetch_row_ids(site.old), site.fetch_row_ids(site.new)) == ([], [2])


def test_connect_retries_until_address_points_to_writer(site, connect):
    policy = yanagi.Policy(preset="database")
    site.set_read_only()
    client = connect(policy=policy)
    with ThreadPoolExecutor(1) as thread:
        write_future = thread.submit(client.run_plain_transaction, create_inserter(1))
        wait_until(lambda: policy.stats()["retries"] >= 2)
        site.proxy.send_command("set-target", site.new)
        write_future.result()
        thread.submit(client.close_thread_connection)
    assert site.fetch_row_ids(site.new) == [1]


@pytest.mark.parametrize("method_name", ["run_transaction", "run_plain_transaction"])
def test_read_only_server_is_reported_without_multiplying_attempts(site, connect, method_name):
    site.set_read_only()
    policy = yanagi.Policy(THREE_ATTEMPTS)
    with pytest.raises(Exception, match="read-only, not the writer") as raised:
        getattr(connect(policy=policy), method_name)(create_inserter(1))
    assert (yanagi.ending(raised.value).reason, policy.stats()["attempts"]) == ("attempts", 3)


def test_busy_connection_finishes_and_is_then_replaced(site, client):
    lock_query = "SELECT pg_advisory_lock(1)" if site.is_postgres else "SELECT GET_LOCK('a', 60)"
    port_query = "SELECT inet_server_port()" if site.is_postgres else "SELECT @@port"
    initial_ports = []

    def wait_for_lock(execute):
        initial_ports.append(execute(port_query))
        execute(lock_query)
        return execute(port_query)

    with ThreadPoolExecutor(1) as thread:
        with connect_as_admin(site.old) as holder:
            holder.exec_driver_sql(lock_query)
            busy = thread.submit(client.run_transaction, wait_for_lock)
            wait_until(lambda: initial_ports)
            client.run_transaction(lambda execute: execute("SELECT 1"))
            site.fail_over()
            client.run_transaction(create_inserter(1))
        assert [busy.result()] == initial_ports
        later_ports = {
            thread.submit(client.run_plain_transaction, lambda execute: execute(port_query)).result() for _ in range(4)
        }
        thread.submit(client.close_thread_connection)
    assert later_ports == {run_admin_sql(site.new, port_query)[0][0]}
    # The lock is released when the old connection is closed.
    run_admin_sql(site.old, lock_query)


def test_other_pool_at_same_address_is_not_retired(site, client, connect):
    port_query = "SELECT inet_server_port()" if site.is_postgres else "SELECT @@port"
    other = connect()
    other.warm_up_pool()
    before = {other.run_transaction(lambda execute: execute(port_query)) for _ in range(4)}
    site.fail_over()
    client.run_transaction(create_inserter(1))
    assert {other.run_transaction(lambda execute: execute(port_query)) for _ in range(4)} == before


def test_reader_pool_accepts_read_only_server(site, connect):
    site.set_read_only()
    reader = connect(role="reader")
    ending = get_failure_ending(reader.run_transaction, create_inserter(1))
    assert (ending.reason, ending.attempts) == ("permanent", 1)
    site.proxy.send_command("drop-reply", "SELECT 7")
    assert reader.run_transaction(lambda execute: execute("SELECT 7")) == 7


def test_steady_state_adds_no_round_trip(site, connect):
    def count_round_trips(client):
        client.warm_up_pool()
        # psycopg prepares a statement, in a round trip of its own, once a connection has run it five times.
        counts = []
        for _ in range(3):
            before = site.get_proxy_count("round_trips")
            for _ in range(12):
                client.run_transaction(create_inserter(1))
            counts.append(site.get_proxy_count("round_trips") - before)
        return counts[-1]

    assert count_round_trips(connect()) == count_round_trips(connect(guarded=None)) > 0


# psycopg's pool connects in the background, on its own schedule, and does not report connection errors.
unpooled = pytest.mark.parametrize(
    "client_name", [client_name for client_name in CLIENTS if not client_name.endswith("pool")]
)


@unpooled
def test_rejected_login_is_not_retried(site, connect):
    ending = get_failure_ending(connect(site.proxy + "_absent").run_transaction, create_inserter(1))
    assert (ending.reason, ending.attempts) == ("permanent", 1)


@unpooled
def test_connection_refused_is_retried(site, connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = site.old.replace(str(urlsplit(site.old).port), str(closed.getsockname()[1]))
        assert (
            get_failure_ending(
                connect(url, policy=yanagi.Policy(THREE_ATTEMPTS)).run_transaction, create_inserter(1)
            ).attempts
            == 3
        )


def test_connection_terminated_by_server_is_replaced(site, client):
    connection_id_query = "SELECT pg_backend_pid()" if site.is_postgres else "SELECT CONNECTION_ID()"
    terminated_ids = []

    def run_work(execute):
        create_inserter(1)(execute)
        if not terminated_ids:
            terminated_ids.append(execute(connection_id_query))
            terminate_query = "SELECT pg_terminate_backend(%d, 60000)" if site.is_postgres else "KILL %d"
            run_admin_sql(site.old, terminate_query % terminated_ids[0])
        create_inserter(2)(execute)

    client.run_transaction(run_work)
    assert site.fetch_row_ids() == [1, 2]


@pytest.mark.parametrize("client_name", ["sqlalchemy-pymysql"])
def test_aurora_reader_is_detected_by_innodb_read_only(site, connect):
    site.new.send_command("restart", "--innodb-read-only")
    try:
        assert run_admin_sql(site.new, "SELECT @@read_only, @@innodb_read_only") == [(0, 1)]
        with pytest.raises(Exception, match="not the writer"):
            connect(site.new, policy=yanagi.Policy(THREE_ATTEMPTS)).run_plain_transaction(
                lambda execute: execute("SELECT 1")
            )
    finally:
        site.new.send_command("restart")


def test_connection_lost_during_role_query_is_replaced(site, connect):
    site.proxy.send_command("drop-reply", "read_only")
    connect().run_transaction(create_inserter(1))
    assert site.fetch_row_ids() == [1]
