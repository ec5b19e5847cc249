"""Driver-specific access to error codes and connections."""

import asyncio
import contextlib
from typing import Any

from .._core.database import resolve_connect_code

# The SQLSTATE of every statement after the one that aborted its transaction.
IN_FAILED_TRANSACTION = "25P02"
_PQTRANS_INERROR = 3
_MAX_CAUSE_COUNT = 4


def get_error_code(error: BaseException) -> str:
    """Returns the SQLSTATE from psycopg, psycopg2, asyncpg or pg8000, or a MySQL driver's error number."""
    first_argument = error.args[0] if error.args and not isinstance(error, OSError) else None
    if isinstance(first_argument, int):
        return str(first_argument or "")
    if isinstance(first_argument, dict):
        return str(first_argument.get("C", ""))
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""


def parse_connect_error(error: BaseException) -> tuple[str, bool]:
    """Returns the error code of a failure to connect, and whether it came from the network or the server."""
    # asyncpg propagates socket errors, and pg8000 wraps them. A certificate error is also a ValueError.
    causes = [error]
    while (cause := causes[-1].__cause__) and len(causes) < _MAX_CAUSE_COUNT:
        causes.append(cause)
    is_network_error = any(isinstance(cause, OSError) and not isinstance(cause, ValueError) for cause in causes)
    # asyncpg's connect timeout is an OSError only from Python 3.11.
    is_network_error |= isinstance(error, asyncio.TimeoutError)
    is_operational = any(base.__name__ == "OperationalError" for base in type(error).__mro__)
    code = get_error_code(error)
    if code or is_operational:
        code = resolve_connect_code(code, "\n".join(f"{type(cause).__name__}: {cause}" for cause in causes))
    return code, is_network_error or is_operational


def fetch_value(connection: Any, query: str) -> str:
    """Returns the single value that `query` selects."""
    cursor = connection.cursor()
    cursor.execute(query)
    [[value]] = cursor.fetchall()
    cursor.close()
    return value if isinstance(value, str) else bytes(value).decode()


def is_transaction_aborted(connection: Any, abort_query: str | None) -> bool:
    """Returns whether an error has rolled back the open transaction. No driver raises for that at COMMIT."""
    # psycopg and psycopg2 know without a round trip, even after an error on the driver's own cursor.
    if (status := getattr(getattr(connection, "info", None), "transaction_status", None)) is not None:
        return bool(status == _PQTRANS_INERROR)
    try:
        return abort_query is not None and fetch_value(connection, abort_query) == "1"
    except Exception as error:
        # After any other error the connection is lost, which COMMIT will report.
        return get_error_code(error) == IN_FAILED_TRANSACTION


def get_thread_id(connection: Any) -> int:
    """Returns the id that a MySQL server gave `connection` in the handshake, or 0."""
    get_id = getattr(getattr(connection, "driver_connection", connection), "thread_id", 0)
    return int(get_id() if callable(get_id) else get_id)


def close_connection(connection: Any) -> None:
    with contextlib.suppress(Exception):
        connection.close()
