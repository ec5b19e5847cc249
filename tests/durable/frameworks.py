"""One asynchronous interface to a database through each library that the SQL stores accept."""

import asyncio
import contextlib
import functools
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import django
import sqlalchemy
from django.conf import settings
from django.db import connections, transaction
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

POSTGRES_KINDS = ["postgresql+psycopg", "postgresql+psycopg2", "postgresql+asyncpg", "django:postgresql"]
SQLITE_KINDS = ["sqlite+pysqlite", "sqlite+aiosqlite", "django:sqlite3"]


@contextlib.asynccontextmanager
async def open_client(kind, url, **options):
    """Yields an engine or a Django database. `url` is a PostgreSQL URL or an SQLite path."""
    if kind.startswith("django"):
        with add_django_database(kind.partition(":")[2], url, **options) as database:
            yield database
        return
    url = f"{kind}:///{url}" if kind.startswith("sqlite") else url.replace("postgresql", kind, 1)
    if kind.endswith(("asyncpg", "aiosqlite")):
        yield (engine := create_async_engine(url, **options))
        await engine.dispose()
    else:
        yield (engine := sqlalchemy.create_engine(url, **options))
        engine.dispose()


@contextlib.contextmanager
def add_django_database(backend, url, **options):
    if not settings.configured:
        settings.configure()
        django.setup()
    database, parts = {"ENGINE": f"django.db.backends.{backend}", "NAME": str(url), **options}, urlsplit(str(url))
    if backend == "postgresql":
        database |= {"NAME": "postgres", "USER": parts.username, "HOST": parts.hostname, "PORT": parts.port}
    alias = uuid.uuid4().hex
    connections.settings[alias] = connections.configure_settings({"default": database})["default"]
    yield connections[alias]
    if backend == "postgresql":
        connections[alias].close_pool()


class Worker:
    """A request's session or Django connection. Blocking calls run on one thread, which Django requires."""

    def __init__(self, client):
        self.alias, self.asynchronous = getattr(client, "alias", None), hasattr(client, "sync_engine")
        self.session = None if self.alias else (AsyncSession if self.asynchronous else Session)(client)
        self.thread = ThreadPoolExecutor(1)

    async def call(self, function, *arguments):
        if self.asynchronous:
            return await self.session.run_sync(lambda _: function(*arguments))
        return await asyncio.wrap_future(self.thread.submit(function, *arguments))

    def get_blocking_session(self):
        return getattr(self.session, "sync_session", self.session)

    def execute_sql(self, statement):
        """Call it in a handler, or through `call`."""
        if self.alias:
            with connections[self.alias].cursor() as cursor:
                cursor.execute(statement)
                return cursor.fetchall() if cursor.description else None
        result = self.get_blocking_session().execute(sqlalchemy.text(statement))
        return result.all() if result.returns_rows else None

    async def run_in_transaction(self, once, key, handler):
        if self.asynchronous:
            return await once.arun(key, lambda: self.call(handler), transaction=self.session)
        handle = transaction.atomic(self.alias) if self.alias else self.session
        return await self.call(functools.partial(once.run, key, handler, transaction=handle))

    @contextlib.asynccontextmanager
    async def begin(self):
        block = transaction.atomic(self.alias) if self.alias else await self.call(self.get_blocking_session().begin)
        stack = contextlib.ExitStack()
        await self.call(stack.enter_context, block)
        try:
            yield
        except BaseException as error:
            await self.call(stack.__exit__, type(error), error, error.__traceback__)
            raise
        await self.call(stack.close)

    async def execute_and_commit(self, statement):
        async with self.begin():
            return await self.call(self.execute_sql, statement)

    async def aclose(self):
        await self.call(lambda: (connections[self.alias] if self.alias else self.get_blocking_session()).close())
        self.thread.shutdown()


async def call_store(store, method):
    """Django rejects blocking calls on the event loop's thread."""
    function = getattr(store, method)
    return await (function() if store.asynchronous else asyncio.to_thread(function))
