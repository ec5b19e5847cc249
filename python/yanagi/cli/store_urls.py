"""Opens a durable store by its URL."""

import argparse
import contextlib
import importlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_plus, urlsplit

from .._core.cli import InputError
from ..stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore, Store

_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 60
_DEFAULT_TABLE = "yanagi_records"
_STORE_OPTIONS = ("table", "schema", "prefix")


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="sqlite:///FILE, redis://..., postgresql://..., dynamodb://TABLE, or env:NAME")
    add("--table", help="the SQL table, if it is not yanagi_records")
    add("--schema", help="the PostgreSQL schema")
    add("--prefix", help="the Redis key prefix, if it is not yanagi:")


@contextlib.contextmanager
def open_store(url: str, options: argparse.Namespace) -> Iterator[Store]:
    """Converts each error, including those of the block, to an `InputError` that has no password."""
    url = _read_url(url)
    scheme, _, location = url.partition("://")
    # SQLAlchemy's URLs name a driver after "+".
    scheme = scheme.partition("+")[0]
    if scheme not in _OPENERS or not location:
        raise InputError(f"URL must be env:NAME, or start with {', '.join(f'{name}://' for name in _OPENERS)}")
    if scheme != "sqlite" and re.search(r"[/?#@\[\]].*@", location, re.DOTALL):
        # A client would read part of such a password as the host or the port, and repeat it in its error.
        raise InputError("URL must have / ? # @ [ ] percent-encoded in its user name and password")
    open_client, allowed_options = _OPENERS[scheme]
    store_options = {name: value for name in _STORE_OPTIONS if (value := getattr(options, name)) is not None}
    if unexpected := store_options.keys() - allowed_options:
        raise InputError(f"--{min(unexpected)} does not apply to a {scheme}:// URL")
    try:
        with contextlib.ExitStack() as stack:
            yield open_client(f"{scheme}://{location}", store_options, stack)
    except (InputError, BrokenPipeError):
        raise
    except Exception as error:
        message = _redact_passwords(f"{type(error).__name__}: {error}", location)
        raise InputError(" ".join(message.split())) from None


def _read_url(argument: str) -> str:
    if not argument.startswith("env:"):
        return argument
    if not (url := os.environ.get(argument[4:])):
        raise InputError(f"environment variable {argument[4:]} is not set")
    return url


def _redact_passwords(message: str, location: str) -> str:
    passwords = re.findall(r"^[^:@]*:([^@]+)@", location) + re.findall(r"password=([^&]+)", location)
    spellings = {
        spelling for password in passwords for spelling in (password, unquote(password), unquote_plus(password))
    }
    for spelling in sorted(spellings, key=len, reverse=True):
        message = message.replace(spelling, "***")
    return message


def _import_client(module: str, requirement: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"this URL requires {module}: pip install {requirement}") from None


def _open_sqlite(url: str, options: dict[str, str], stack: contextlib.ExitStack) -> Store:
    import sqlite3

    if not url.startswith("sqlite:///"):
        raise InputError("URL must be sqlite:///relative/path or sqlite:////absolute/path")
    path, table = Path(url.removeprefix("sqlite:///")).expanduser(), options.get("table", _DEFAULT_TABLE)
    # The store would create a missing file or table, and then report no records.
    if not path.is_file():
        raise InputError(f"file {path} does not exist")
    with contextlib.closing(sqlite3.connect(path, timeout=_READ_TIMEOUT_SECONDS)) as connection:
        if not connection.execute("SELECT 1 FROM pragma_table_info(?)", [table]).fetchall():
            raise InputError(f"file {path} has no table {table!r}")
    return stack.enter_context(contextlib.closing(SQLiteStore(path, table=table)))


def _open_redis(url: str, options: dict[str, str], stack: contextlib.ExitStack) -> Store:
    module = "valkey" if url.startswith("valkey") else "redis"
    library = _import_client(module, module)
    timeouts = {"socket_connect_timeout": _CONNECT_TIMEOUT_SECONDS, "socket_timeout": _READ_TIMEOUT_SECONDS}
    client = stack.enter_context(library.from_url(url, **timeouts))
    try:
        is_cluster = client.info("cluster").get("cluster_enabled")
    except library.ResponseError:
        is_cluster = False
    if is_cluster:
        # One node has only its own share of the records.
        client = stack.enter_context(getattr(library, f"{module.title()}Cluster").from_url(url, **timeouts))
    return RedisStore(client, **options)


def _open_postgres(url: str, options: dict[str, str], stack: contextlib.ExitStack) -> Store:
    psycopg = _import_client("psycopg", "'psycopg[binary]'")
    timeout = {} if "connect_timeout=" in url else {"connect_timeout": _CONNECT_TIMEOUT_SECONDS}
    store = PostgresStore(stack.enter_context(psycopg.connect(url, autocommit=True, **timeout)), **options)
    return stack.enter_context(contextlib.closing(store))


def _open_dynamodb(url: str, _options: dict[str, str], stack: contextlib.ExitStack) -> Store:
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if not re.fullmatch(r"[\w.-]+", parts.netloc) or parts.path or query.keys() - {"region"}:
        raise InputError("URL must be dynamodb://TABLE or dynamodb://TABLE?region=REGION")
    client = _import_client("boto3", "boto3").client("dynamodb", region_name=query.get("region"))
    return DynamoDBStore(stack.enter_context(contextlib.closing(client)), table=parts.netloc)


_OPENERS = {
    "sqlite": (_open_sqlite, {"table"}),
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys"), (_open_redis, {"prefix"})),
    **dict.fromkeys(("postgresql", "postgres"), (_open_postgres, {"table", "schema"})),
    "dynamodb": (_open_dynamodb, set[str]()),
}
