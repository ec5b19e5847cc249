"""`yanagi.classify_error`, on the errors that database clients raise against real servers."""

import contextlib
import socket
from urllib.parse import urlsplit

import psycopg
import psycopg2
import pymysql
import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from run import start_server

import yanagi
from yanagi import Report


def classify_failure(function, *arguments, **options):
    with pytest.raises(Exception) as raised:  # noqa: B017, RUF100
        function(*arguments, **options)
    return yanagi.classify_error(raised.value)


@pytest.fixture(scope="module")
def get_proxy():
    """Returns a proxy in front of the server of a kind, and starts both on first use."""
    with contextlib.ExitStack() as stack:
        proxies = {}

        def get_or_start_proxy(kind):
            if kind not in proxies:
                proxies[kind] = stack.enter_context(start_server("proxy", stack.enter_context(start_server(kind))))
            return proxies[kind]

        yield get_or_start_proxy


@pytest.fixture
def refusing_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def connect_sql(driver, url, **overrides):
    parts = urlsplit(url)
    options = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password or ""}
    options["database" if driver is pymysql else "dbname"] = parts.path.lstrip("/")
    connection = driver.connect(**options | overrides)
    if driver is pymysql:
        connection.autocommit(True)
    else:
        connection.autocommit = True
    return connection


@pytest.mark.parametrize("driver", [psycopg, psycopg2, pymysql], ids=lambda driver: driver.__name__)
def test_sql_errors(get_proxy, refusing_port, driver):
    proxy = get_proxy("mariadb" if driver is pymysql else "postgres")
    assert classify_failure(connect_sql, driver, proxy, port=refusing_port) == Report("transient")
    assert classify_failure(connect_sql, driver, proxy, user="nobody", password="wrong") is None
    with contextlib.closing(connect_sql(driver, proxy)) as connection:
        execute = connection.cursor().execute
        assert classify_failure(execute, "SELECT * FROM missing_table") is None
        conflict = (
            "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213"
            if driver is pymysql
            else "DO $$ BEGIN RAISE serialization_failure; END $$"
        )
        assert classify_failure(execute, conflict) == Report("transient")
        proxy.send_command("drop-reply", "lost_reply")
        assert classify_failure(execute, "SELECT 'lost_reply'") == Report("ambiguous")


def connect_redis(url, retry_count=0, **overrides):
    parts = urlsplit(url)
    return redis.Redis(
        **{"host": parts.hostname, "port": parts.port, "retry": Retry(NoBackoff(), retry_count)} | overrides
    )


def test_redis_errors(get_proxy, refusing_port):
    proxy = get_proxy("redis")
    assert classify_failure(connect_redis(proxy, port=refusing_port).ping) == Report("transient")
    assert classify_failure(connect_redis(proxy, username="nobody", password="wrong").ping) == Report("permanent")
    assert classify_failure(connect_redis(proxy, socket_timeout=0.5).blpop, "empty") == Report("ambiguous")
    with connect_redis(proxy) as client:
        client.set("text", "a")
        assert classify_failure(client.incr, "text") is None
        proxy.send_command("drop-reply", "lost_reply")
        assert classify_failure(client.incr, "lost_reply") == Report("ambiguous")


def test_refused_retry_by_redis_may_have_taken_effect():
    with start_server("redis") as server, connect_redis(server, retry_count=1) as client:
        client.ping()
        server.send_command("crash")
        assert classify_failure(client.incr, "counter") == Report("ambiguous", spent=True)
