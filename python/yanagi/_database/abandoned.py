"""Ends a MySQL statement whose client timed out. The server keeps running it, and no MySQL driver cancels it."""

import contextlib
import re
import time
from typing import Any

from . import drivers
from .connection import ConnectionState

_MAX_PREFIX_LENGTH = 200
_MAX_AGE_DIFFERENCE_SECONDS = 2


def kill_abandoned_statement(state: ConnectionState, connection: Any) -> None:
    """Uses `connection` to kill the broken connection of `state`, if that is still running its last statement."""
    sql, sent_at = state.last_statement
    # The text before the first placeholder.
    prefix = re.split(r"[%?]", sql[:_MAX_PREFIX_LENGTH], maxsplit=1)[0].strip()
    # After a failover or a restart the id may be another client's, so the statement and its age must match too.
    query = (
        f"SELECT CONCAT(COUNT(*)) FROM information_schema.PROCESSLIST WHERE ID = {state.thread_id:d}"
        f" AND ID <> CONNECTION_ID() AND LOCATE(x'{prefix.encode(errors='replace').hex()}', CAST(INFO AS BINARY)) = 1"
        f" AND ABS(TIME - {time.monotonic() - sent_at:.0f}) <= {_MAX_AGE_DIFFERENCE_SECONDS}"
    )
    # The statement may end meanwhile. If `connection` is lost, its next statement reports that.
    with contextlib.suppress(Exception):
        if prefix and drivers.fetch_value(connection, query) == "1":
            with contextlib.closing(connection.cursor()) as cursor:
                cursor.execute(f"KILL {state.thread_id:d}")
        connection.rollback()
