"""One interface to each framework and driver, with or without yanagi.

- `client.run_transaction(work)` runs `work(execute)` as a request would, through yanagi's decorator if it is guarded.
- `client.run_plain_transaction(work)` uses the framework's own transaction.
- `client.execute_sql(text)` runs one statement with autocommit.
- `client.warm_up_pool()` opens and uses every connection.

`execute(text)` returns the first value of the result, if there is one.
"""

import asyncio
import contextlib
import functools
import itertools
import threading

import django
import pymysql
import sqlalchemy
from django.conf import settings
from django.db import close_old_connections, connections, transaction
from kinds.process import wait_until
from sqlalchemy.ext.asyncio import create_async_engine

import yanagi.django
from yanagi.sqlalchemy import AsyncFailover, Failover

# A pool of this size never grows, so a test knows every connection that it has.
POOL_SIZE = 2
# PyMySQL otherwise spends 20 ms of CPU on a TLS context for each connection, which starves a drill on a busy machine.
NO_TLS = {"ssl_disabled": True}

pymysql.install_as_MySQLdb()
settings.configure(DATABASES={"default": {}}, USE_TZ=True, TIME_ZONE="UTC")
django.setup()


def get_connect_args(url):
    return NO_TLS if "+pymysql" in url else {}


def create_executor(connection):
    def execute_sql(text):
        result = connection.exec_driver_sql(text)
        return result.scalar() if result.returns_rows else None

    return execute_sql


class SQLAlchemy:
    create_engine, failover = staticmethod(sqlalchemy.create_engine), Failover

    def __init__(self, url, driver, guarded=True, policy=None, role="writer", size=POOL_SIZE, driver_options=None):
        url = url.replace("://", f"+{driver}://")
        # The usual advice for failovers is a ping, so an unguarded client pings, except when round trips are counted.
        self.engine = self.create_engine(
            url,
            pool_size=size,
            pool_pre_ping=guarded is False,
            connect_args=get_connect_args(url) | (driver_options or {}),
        )
        self.db = self.failover(self.engine, policy, role=role) if guarded else None

    def run_transaction(self, work, **options):
        if not self.db:
            return self.run_plain_transaction(work)
        return self.db.transaction(**options)(lambda connection: work(create_executor(connection)))()

    def run_plain_transaction(self, work):
        with self.engine.begin() as connection:
            return work(create_executor(connection))

    def execute_sql(self, text):
        with self.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            return create_executor(connection)(text)

    def warm_up_pool(self):
        self.run_transaction(lambda execute: execute("SELECT 1"))

    def close_thread_connection(self):
        pass

    def close(self):
        self.engine.dispose()


class AsyncSQLAlchemy(SQLAlchemy):
    """The transactions of all callers share one event loop."""

    create_engine, failover = staticmethod(create_async_engine), AsyncFailover

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def run_coroutine(self, coroutine):
        async def capture_result():
            return await asyncio.gather(coroutine, return_exceptions=True)

        # A future would replace a TimeoutError with a copy, which has no ending.
        [result] = asyncio.run_coroutine_threadsafe(capture_result(), self.loop).result()
        if isinstance(result, BaseException):
            raise result
        return result

    def run_transaction(self, work, **options):
        async def run_in_greenlet(connection):
            return await connection.run_sync(lambda sync: work(create_executor(sync)))

        return (
            self.run_coroutine(self.db.transaction(**options)(run_in_greenlet)())
            if self.db
            else self.run_plain_transaction(work)
        )

    def run_plain_transaction(self, work):
        async def run_in_greenlet():
            async with self.engine.begin() as connection:
                return await connection.run_sync(lambda sync: work(create_executor(sync)))

        return self.run_coroutine(run_in_greenlet())

    def execute_sql(self, text):
        async def run_in_greenlet():
            async with self.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
                return await connection.run_sync(lambda sync: create_executor(sync)(text))

        return self.run_coroutine(run_in_greenlet())

    def close(self):
        self.run_coroutine(self.engine.dispose())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


class Django:
    alias_counter = itertools.count()

    def __init__(self, url, pooled, guarded=True, policy=None, role="writer", size=POOL_SIZE, driver_options=None):
        url, self.alias, self.guarded = sqlalchemy.make_url(url), f"db{next(self.alias_counter)}", guarded
        options = {"pool": {"min_size": POOL_SIZE, "max_size": size}} if pooled else {}
        options |= NO_TLS if url.drivername == "mysql" else {}
        options |= driver_options or {}
        database = {
            "ENGINE": f"{'yanagi.django' if guarded else 'django.db.backends'}.{url.drivername}",
            "HOST": url.host,
            "PORT": url.port,
            "USER": url.username,
            "PASSWORD": url.password,
            "NAME": url.database,
            "CONN_MAX_AGE": 0 if pooled else None,
            "CONN_HEALTH_CHECKS": guarded is False,
            "OPTIONS": options,
            "FAILOVER": {"POLICY": policy, "ROLE": role},
        }
        # A new dictionary, since other threads may be reading the old one.
        configured = connections.configure_settings({"default": database})["default"]
        connections.settings = {**connections.settings, self.alias: configured}

    def execute_sql(self, text):
        with connections[self.alias].cursor() as cursor:
            cursor.execute(text)
            return (cursor.fetchone() or [None])[0] if cursor.description else None

    @contextlib.contextmanager
    def simulate_request(self):
        close_old_connections()
        try:
            yield
        finally:
            close_old_connections()

    def run_transaction(self, work, **options):
        if not self.guarded:
            return self.run_plain_transaction(work)
        with self.simulate_request():
            return yanagi.django.atomic(using=self.alias, **options)(work)(self.execute_sql)

    def run_plain_transaction(self, work):
        with self.simulate_request(), transaction.atomic(self.alias):
            return work(self.execute_sql)

    def warm_up_pool(self):
        """psycopg's pool opens connections in the background, and hands them out round-robin."""
        self.run_transaction(lambda execute: execute("SELECT 1"))
        if pool := getattr(connections[self.alias], "pool", None):
            wait_until(lambda: pool.get_stats()["pool_available"] == POOL_SIZE)
            for _ in range(POOL_SIZE):
                self.run_transaction(lambda execute: execute("SELECT 1"))

    def close_thread_connection(self):
        connections[self.alias].close()

    def close(self):
        self.close_thread_connection()
        if connections[self.alias].vendor == "postgresql":
            connections[self.alias].close_pool()


# Each client's server kind, class and driver.
CLIENTS = {
    "sqlalchemy-psycopg": ("postgres", SQLAlchemy, "psycopg"),
    "sqlalchemy-psycopg2": ("postgres", SQLAlchemy, "psycopg2"),
    "sqlalchemy-psycopg-async": ("postgres", AsyncSQLAlchemy, "psycopg"),
    "sqlalchemy-asyncpg": ("postgres", AsyncSQLAlchemy, "asyncpg"),
    "sqlalchemy-pymysql": ("mariadb", SQLAlchemy, "pymysql"),
    "sqlalchemy-aiomysql": ("mariadb", AsyncSQLAlchemy, "aiomysql"),
    "django-postgresql": ("postgres", Django, False),
    "django-postgresql-pool": ("postgres", Django, True),
    "django-mysql": ("mariadb", Django, False),
}


def open_client(client_name, url, **options):
    """`guarded=False` is the framework with its own health checks, and `None` is the bare framework."""
    _, client_class, driver = CLIENTS[client_name]
    return contextlib.closing(client_class(url, driver, **options))


def run_admin_sql(url, *statements):
    """Runs statements outside any client, and returns the rows of the last one."""
    with connect_as_admin(url) as connection:
        results = [connection.exec_driver_sql(statement) for statement in statements]
        return results[-1].all() if results[-1].returns_rows else None


def connect_as_admin(url):
    return get_admin_engine(url).connect()


@functools.cache
def get_admin_engine(url):
    url = url.replace("mysql://app", "mysql+pymysql://root").replace("postgresql:", "postgresql+psycopg:")
    return sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT", connect_args=get_connect_args(url)
    )
