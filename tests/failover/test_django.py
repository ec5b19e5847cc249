import psycopg
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.handlers.base import BaseHandler
from django.db import DatabaseError, connections, transaction
from frameworks import Django, run_admin_sql
from test_transactions import create_inserter, get_failure_ending

import yanagi.django


@pytest.fixture(params=["django-postgresql", "django-postgresql-pool", "django-mysql"])
def client_name(request):
    return request.param


def test_autocommit_reaches_new_writer_after_one_error_outside_a_request(site, client):
    client.execute_sql("SELECT 1")
    site.fail_over()
    with pytest.raises(DatabaseError):
        create_inserter(1)(client.execute_sql)
    create_inserter(2)(client.execute_sql)
    assert site.fetch_row_ids(site.new) == [2]


def test_inner_atomic_is_a_savepoint_and_outer_is_rerun(site, client):
    inner = yanagi.django.atomic(using=client.alias)(create_inserter(2))
    site.proxy.send_command("drop-reply", "VALUES (2)")
    client.run_transaction(lambda execute: (create_inserter(1)(execute), inner(execute)))
    assert site.fetch_row_ids() == [1, 2]

    site.proxy.send_command("drop-reply", "VALUES (2)")
    with pytest.raises(DatabaseError):
        client.run_plain_transaction(lambda execute: (create_inserter(1)(execute), inner(execute)))
    assert site.fetch_row_ids() == [1, 2]


def test_on_commit_callback_runs_once_and_its_failure_is_not_rerun(site, client):
    callback_calls = []

    def run_work(execute):
        transaction.on_commit(lambda: (callback_calls.append(1), execute("SELECT 7")), client.alias)
        create_inserter(1)(execute)

    site.proxy.send_command("drop-reply", "VALUES (1)")
    client.run_transaction(run_work)
    site.proxy.send_command("drop-reply", "SELECT 7")
    assert get_failure_ending(client.run_transaction, run_work).attempts == 1
    assert (callback_calls, site.fetch_row_ids()) == ([1, 1], [1, 1])


def test_view_is_rerun_under_atomic_requests(site, client, monkeypatch):
    monkeypatch.setitem(connections.settings[client.alias], "ATOMIC_REQUESTS", True)
    view = BaseHandler().make_view_atomic(yanagi.django.atomic(using=client.alias)(create_inserter(1)))
    site.proxy.send_command("drop-reply", "VALUES (1)")
    view(client.execute_sql)
    assert site.fetch_row_ids() == [1]


def test_invalid_settings_are_named_in_the_error(site, connect):
    with pytest.raises(ImproperlyConfigured, match="ENGINE"):
        yanagi.django.atomic(using=connect(guarded=None).alias)(print)()
    alias = Django(site.proxy, False, role="master").alias
    with pytest.raises(ImproperlyConfigured, match="writer, reader"):
        connections[alias]
    del connections.settings[alias]


@pytest.mark.parametrize("client_name", ["django-mysql"])
def test_callproc_prevents_rerun(site, client):
    def run_work(execute):
        create_inserter(1)(execute)
        with connections[client.alias].cursor() as cursor:
            cursor.callproc("finish")
        create_inserter(2)(execute)

    run_admin_sql(site.old, "CREATE PROCEDURE IF NOT EXISTS finish() COMMIT")
    site.proxy.send_command("drop-request", "VALUES (2)")
    assert (get_failure_ending(client.run_transaction, run_work).reason, site.fetch_row_ids()) == (
        "outcome_unknown",
        [1],
    )


@pytest.mark.parametrize("client_name", ["django-postgresql"])
def test_lost_autocommit_callproc_is_unknown(site, client):
    @yanagi.Policy().protect(on=Exception)
    def call_function():
        with connections[client.alias].cursor() as cursor:
            cursor.callproc("add_row")

    run_admin_sql(
        site.old, "CREATE OR REPLACE FUNCTION add_row() RETURNS void LANGUAGE sql AS 'INSERT INTO writes VALUES (1)'"
    )
    site.proxy.send_command("drop-reply", "add_row")
    assert (get_failure_ending(call_function).reason, site.fetch_row_ids()) == ("outcome_unknown", [1])


@pytest.mark.parametrize("client_name", ["django-postgresql"])
@pytest.mark.parametrize("commit", [b"COMMIT", psycopg.sql.SQL("COMMIT")], ids=["bytes", "composed"])
def test_commit_as_bytes_or_composed_sql_prevents_rerun(site, client, commit):
    site.proxy.send_command("drop-request", "VALUES (2)")
    ending = get_failure_ending(
        client.run_transaction,
        lambda execute: (create_inserter(1)(execute), execute(commit), create_inserter(2)(execute)),
    )
    assert (ending.reason, site.fetch_row_ids()) == ("outcome_unknown", [1])


@pytest.mark.parametrize("client_name", ["django-mysql"])
@pytest.mark.parametrize("statement", ["SET AUTOCOMMIT = 1", "SET SESSION TRANSACTION"])
def test_connection_lost_during_initialization_is_replaced(site, connect, statement):
    site.proxy.send_command("drop-request", statement)
    connect(policy=yanagi.Policy(preset="database", retry={"max_attempts": 2})).run_transaction(create_inserter(1))
    assert site.fetch_row_ids() == [1]


@pytest.mark.parametrize("client_name", ["django-postgresql", "django-postgresql-pool"])
def test_connect_timeout_is_set_with_and_without_pool(client):
    client.execute_sql("SELECT 1")
    assert connections[client.alias].connection.info.get_parameters()["connect_timeout"] == "5"
