"""Which transactions are rerun, for every client."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from frameworks import connect_as_admin, run_admin_sql
from kinds.process import wait_until

import yanagi


def create_inserter(*ids):
    return lambda execute: [execute(f"INSERT INTO writes VALUES ({id})") for id in ids]


def get_failure_ending(function, *args):
    with pytest.raises(Exception) as raised:
        function(*args)
    return yanagi.ending(raised.value)


def test_connection_lost_mid_transaction_reruns_the_function(site, client):
    site.proxy.send_command("drop-reply", "VALUES (2)")
    client.run_transaction(create_inserter(1, 2, 3))
    assert site.fetch_row_ids() == [1, 2, 3]


def test_caught_fault_still_reruns_the_function(site, client):
    def run_work(execute):
        for id in (1, 2, 3):
            with contextlib.suppress(Exception):
                create_inserter(id)(execute)

    site.proxy.send_command("drop-request", "VALUES (2)")
    client.run_transaction(run_work)
    assert site.fetch_row_ids() == [1, 2, 3]


@pytest.mark.parametrize(("drop_command", "rows"), [("drop-reply", [1]), ("drop-request", [])])
def test_lost_commit_is_unknown_and_not_retried_by_outer_policy(site, client, drop_command, rows):
    site.proxy.send_command(drop_command, site.commit_text)
    ending = get_failure_ending(yanagi.Policy().protect(on=Exception)(client.run_transaction), create_inserter(1))
    assert (ending.reason, ending.attempts, site.fetch_row_ids()) == ("outcome_unknown", 1, rows)


def test_lost_commit_is_unknown_without_the_decorator(site, client):
    site.proxy.send_command("drop-reply", site.commit_text)
    ending = get_failure_ending(yanagi.Policy().protect(on=Exception)(client.run_plain_transaction), create_inserter(1))
    assert (ending.reason, site.fetch_row_ids()) == ("outcome_unknown", [1])


def test_lost_autocommit_write_is_unknown_and_lost_read_is_retried(site, client, client_name):
    execute_with_retries = yanagi.Policy(retry={"base": "1ms"}).protect(on=Exception)(client.execute_sql)
    site.proxy.send_command("drop-reply", "VALUES (1)")
    assert get_failure_ending(execute_with_retries, "INSERT INTO writes VALUES (1)").reason == "outcome_unknown"
    # asyncpg prepares a statement first, so the dropped reply is that of the prepare step.
    assert site.fetch_row_ids() == ([] if "asyncpg" in client_name else [1])
    site.proxy.send_command("drop-reply", "SELECT 7")
    assert execute_with_retries("SELECT 7") == 7


@pytest.mark.parametrize("client_name", ["sqlalchemy-psycopg", "django-mysql"])
def test_autocommit_write_on_second_connection_prevents_rerun(site, client, connect):
    other = connect()
    site.proxy.send_command("drop-request", "VALUES (2)")
    ending = get_failure_ending(
        client.run_transaction, lambda execute: (create_inserter(1)(other.execute_sql), create_inserter(2)(execute))
    )
    assert (ending.reason, site.fetch_row_ids()) == ("outcome_unknown", [1])


def test_idempotent_transaction_is_rerun_after_lost_commit(site, client):
    site.proxy.send_command("drop-request", site.commit_text)
    client.run_transaction(create_inserter(1), idempotent=True)
    assert site.fetch_row_ids() == [1]


def test_partial_commit_prevents_rerun(site, client):
    def run_work(execute):
        create_inserter(1)(execute)
        execute("COMMIT" if site.is_postgres else "DROP TABLE IF EXISTS absent")
        create_inserter(2)(execute)

    site.proxy.send_command("drop-request", "VALUES (2)")
    assert (get_failure_ending(client.run_transaction, run_work).reason, site.fetch_row_ids()) == (
        "outcome_unknown",
        [1],
    )


@pytest.mark.parametrize(
    "client_name", ["sqlalchemy-psycopg2", "django-postgresql", "sqlalchemy-pymysql", "django-mysql"]
)
def test_commit_after_semicolon_or_in_procedure_prevents_rerun(site, client):
    if not site.is_postgres:
        run_admin_sql(site.old, "CREATE PROCEDURE IF NOT EXISTS finish() COMMIT")

    def run_work(execute):
        create_inserter(1)(execute)
        execute("SELECT ';--'; COMMIT" if site.is_postgres else "CALL finish()")
        create_inserter(2)(execute)

    site.proxy.send_command("drop-request", "VALUES (2)")
    assert (get_failure_ending(client.run_transaction, run_work).reason, site.fetch_row_ids()) == (
        "outcome_unknown",
        [1],
    )


@pytest.mark.filterwarnings("ignore")
def test_ordinary_errors_are_permanent_and_keep_the_connection(site, client):
    def insert_in_read_only_transaction(execute):
        execute("SET TRANSACTION READ ONLY")
        create_inserter(1)(execute)

    def raise_application_error(execute):
        create_inserter(1)(execute)
        raise ConnectionResetError

    functions = [
        lambda execute: execute("INSERT INTO locks VALUES (1, 0)"),
        lambda execute: execute("SELEC"),
        raise_application_error,
    ]
    # These errors have the same code as a demoted writer's.
    signal_read_only = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290"
    functions.append(insert_in_read_only_transaction if site.is_postgres else lambda execute: execute(signal_read_only))
    connection_id_query = "SELECT pg_backend_pid()" if site.is_postgres else "SELECT CONNECTION_ID()"
    before = {client.run_transaction(lambda execute: execute(connection_id_query)) for _ in range(4)}
    for run_work in functions:
        ending = get_failure_ending(client.run_transaction, run_work)
        assert (ending.reason, ending.attempts) == ("permanent", 1)
    assert before == {client.run_transaction(lambda execute: execute(connection_id_query)) for _ in range(4)}
    assert site.fetch_row_ids() == []


def test_caught_unique_violation_never_reports_success_for_a_rollback(site, client):
    def run_work(execute):
        create_inserter(1)(execute)
        with contextlib.suppress(Exception):
            execute("INSERT INTO locks VALUES (1, 0)")

    if site.is_postgres:
        with pytest.raises(Exception, match="was rolled back") as raised:
            client.run_transaction(run_work)
        assert "duplicate key" in str(raised.value.__cause__)
    else:
        client.run_transaction(run_work)
    client.run_transaction(create_inserter(2))
    assert site.fetch_row_ids() == ([2] if site.is_postgres else [1, 2])


@pytest.mark.parametrize("client_name", ["sqlalchemy-aiomysql", "django-mysql"])
@pytest.mark.parametrize("rolls_back", [False, True])
def test_caught_lock_timeout_fails_if_it_rolled_back_the_transaction(site, connect, rolls_back):
    def run_work(execute):
        create_inserter(1)(execute)
        with contextlib.suppress(Exception):
            execute("SET innodb_lock_wait_timeout = 0")
            execute("SELECT n FROM locks WHERE id = 1 FOR UPDATE")
        create_inserter(2)(execute)

    with contextlib.ExitStack() as stack:
        if rolls_back:
            site.new.send_command("restart", "--innodb-rollback-on-timeout")
            stack.callback(site.new.send_command, "restart")
        holder = stack.enter_context(connect_as_admin(site.new))
        holder.exec_driver_sql("BEGIN")
        holder.exec_driver_sql("SELECT n FROM locks WHERE id = 1 FOR UPDATE")
        with pytest.raises(Exception, match="was rolled back") if rolls_back else contextlib.nullcontext():
            connect(site.new).run_transaction(run_work)
    assert site.fetch_row_ids(site.new) == ([] if rolls_back else [1, 2])


@pytest.mark.parametrize("client_name", ["sqlalchemy-pymysql", "django-mysql"])
def test_statement_that_hit_the_read_timeout_is_killed_before_the_rerun(site, connect):
    statements = ["SELECT BENCHMARK(2000000000, SHA2('a', 512))", "SELECT 1"]
    running_query = "SELECT ID FROM information_schema.PROCESSLIST WHERE INFO LIKE 'SELECT BENCHMARK%%'"
    connect(driver_options={"read_timeout": 1}).run_transaction(lambda execute: execute(statements.pop(0)))
    wait_until(lambda: not run_admin_sql(site.old, running_query))
    assert statements == []


def test_deadlock_is_rerun(site, client):
    runs, competitors = [], []

    def finish_competing_transaction():
        other.exec_driver_sql("UPDATE locks SET n = n + 1 WHERE id = 1")
        other.exec_driver_sql("COMMIT")

    def run_work(execute):
        runs.append(1)
        # A rerun that overtook the competing transaction would deadlock again.
        wait(competitors)
        create_inserter(1)(execute)
        if site.is_postgres:
            execute("SET LOCAL deadlock_timeout = '10ms'")
        execute("UPDATE locks SET n = n + 1 WHERE id = 1")
        if not competitors:
            competitors.append(threads.submit(finish_competing_transaction))
            wait_until(lambda: run_admin_sql(site.old, lock_waits_query)[0][-1] not in (0, "0"))
        execute("UPDATE locks SET n = n + 1 WHERE id = 2")

    lock_waits_query = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    lock_waits_query = lock_waits_query if site.is_postgres else "SHOW STATUS LIKE 'Innodb_row_lock_current_waits'"
    with connect_as_admin(site.old) as other, ThreadPoolExecutor() as threads:
        # PostgreSQL aborts the first transaction to check for a deadlock, and InnoDB the one with fewer changes.
        extra_writes = "INSERT INTO writes VALUES (9), (9), (9), (9)"
        avoid_abort = "SET deadlock_timeout = '1min'" if site.is_postgres else extra_writes
        for statement in ("BEGIN", avoid_abort, "UPDATE locks SET n = n + 1 WHERE id = 2"):
            other.exec_driver_sql(statement)
        client.run_transaction(run_work)
    assert (len(runs), site.fetch_row_ids().count(1)) == (2, 1)
