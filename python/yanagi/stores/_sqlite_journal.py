"""Chooses a file's journal mode, and avoids the WAL-reset bug.

Before SQLite 3.51.3, a checkpoint that overlaps another connection's write can corrupt a file in WAL mode. Automatic
checkpoints take no write lock, so on those versions they are replaced by checkpoints that do.
"""

import contextlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlite3

# SQLite's default for `wal_autocheckpoint`, and about the size of that many pages.
_DEFAULT_CHECKPOINT_PAGES = 1000
_MAX_WAL_BYTES = 4 << 20
# The first write after a checkpoint truncates the WAL, so its file size shows when the next one is due.
_LIMIT_WAL_SIZE = f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}"
_SELECT_OTHER_TABLES = """
SELECT 1 FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
  AND sql NOT LIKE '%(key BLOB PRIMARY KEY, value BLOB NOT NULL, expires_at BIGINT)'
"""


def _has_wal_reset_bug() -> bool:
    import sqlite3

    return sqlite3.sqlite_version_info < (3, 51, 3)


def configure_own_connection(connection: "sqlite3.Connection", belongs_to_application: bool) -> None:
    # In WAL mode this is the same as FULL. In the other modes it also syncs the removal of the journal.
    connection.execute("PRAGMA synchronous = EXTRA")
    if _has_wal_reset_bug():
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        connection.execute(_LIMIT_WAL_SIZE)
        # WAL mode would expose the application's connections to the bug.
        belongs_to_application = belongs_to_application or bool(connection.execute(_SELECT_OTHER_TABLES).fetchall())
    if not belongs_to_application:
        connection.execute("PRAGMA journal_mode = WAL")


def configure_caller_connection(connection: "sqlite3.Connection", path: str) -> None:
    """Takes over the checkpoints of a connection that is about to write a record."""
    if not (_has_wal_reset_bug() and os.path.exists(f"{path}-wal")):
        return
    cursor = connection.cursor()
    cursor.row_factory = None
    if cursor.execute("PRAGMA wal_autocheckpoint").fetchall() == [(_DEFAULT_CHECKPOINT_PAGES,)]:
        # Not disabled, so that the WAL is still bounded if the application stops using the store.
        cursor.execute(f"PRAGMA wal_autocheckpoint = {100 * _DEFAULT_CHECKPOINT_PAGES}").fetchall()
        cursor.execute(_LIMIT_WAL_SIZE).fetchall()
    checkpoint_if_needed(path)


def checkpoint_if_needed(path: str) -> None:
    """Checkpoints on one connection while another holds the write lock. If that is busy, a later call does it.

    The checkpoint modes that take the lock themselves proceed without it when it is busy.
    """
    import sqlite3

    with contextlib.suppress(FileNotFoundError, sqlite3.OperationalError):
        if not _has_wal_reset_bug() or os.path.getsize(f"{path}-wal") <= _MAX_WAL_BYTES:
            return
        with (
            contextlib.closing(sqlite3.connect(path, timeout=0)) as lock_holder,
            contextlib.closing(sqlite3.connect(path, timeout=0)) as checkpointer,
        ):
            lock_holder.execute("BEGIN IMMEDIATE")
            checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)")
