"""Reports a connection's I/O to the core's transaction state machine, and performs the actions that it returns."""

import contextlib
import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .._core.database import Transaction
from .._runtime.endings import mark_unknown
from . import drivers
from .pool_state import PoolState

logger = logging.getLogger("yanagi")

ROLLED_BACK_MESSAGE = (
    "the transaction was rolled back, because its function caught the error of a statement; "
    "to continue after an error, run that statement in a savepoint"
)

# The transactions whose functions are running, outermost first, each with its pool.
running_transactions: ContextVar[tuple[tuple[PoolState, Transaction], ...]] = ContextVar(
    "yanagi.transactions", default=()
)


class ConnectionState:
    """The failover state of one driver connection. Create it before the connection starts to open."""

    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self._saved_error: BaseException | None = None
        self._statement_error: BaseException | None = None
        self.was_checked_out = False
        self.thread_id = 0
        # The text, and the monotonic time at which it was sent.
        self.last_statement = ("", 0.0)
        # While an attempt uses the connection, this is that attempt's state machine.
        self.transaction = Transaction(pool.core, "unmanaged")
        self.transaction.handle_connection(pool.core.generation, is_new=True)

    @classmethod
    def from_unverified_connection(cls, pool: PoolState) -> "ConnectionState":
        """Returns the state of a connection that was opened without the adapter, so its role is assumed."""
        state = cls(pool)
        state.was_checked_out = True
        state.transaction.handle_connection(pool.core.generation, is_new=False)
        state.transaction.handle_begin()
        return state

    def verify_new_connection(self, connection: Any, error_class: Callable[[str], Exception]) -> None:
        """Closes `connection` and raises, unless its server has the role that the pool requires."""
        try:
            self.thread_id = drivers.get_thread_id(connection)
            if query := self.transaction.poll_role_query():
                self._run_role_query(connection, query)
            if self.transaction.is_broken:
                raise error_class(f"{self._pool.policy.name}: the server at this address is read-only, not the writer")
        except BaseException:
            drivers.close_connection(connection)
            raise
        self.transaction.handle_begin()

    def attach_transaction(self, transaction: Transaction) -> None:
        transaction.handle_connection(self.transaction.generation, is_new=False)
        transaction.handle_begin()
        self.transaction = transaction

    def detach_transaction(self) -> None:
        self.transaction, self._saved_error, self._statement_error = self.transaction.to_unmanaged(), None, None

    def handle_statement(self, sql: str, autocommit: bool) -> None:
        self.last_statement = sql, time.monotonic()
        self.transaction.handle_statement(sql, autocommit)
        self._run_actions()

    def handle_function_return(self) -> None:
        self.transaction.handle_function_return()
        self._run_actions()

    def handle_commit(self, connection: Any, error_class: Callable[[str], Exception]) -> None:
        """Raises `error_class` if a function caught an error that has already rolled back its transaction."""
        is_aborted = drivers.is_transaction_aborted(connection, self.transaction.poll_abort_query())
        self.transaction.handle_commit()
        self._run_actions()
        if is_aborted:
            with contextlib.suppress(Exception):
                connection.rollback()
            self.transaction.handle_commit_reply(rolled_back=True)
            self._run_actions(error_class(ROLLED_BACK_MESSAGE))

    def handle_error(self, error: BaseException, driver_error: BaseException, closed: bool) -> None:
        """`error` is what the application receives: `driver_error`, or the framework's wrapper of it."""
        code = drivers.get_error_code(driver_error)
        if code != drivers.IN_FAILED_TRANSACTION:
            self._statement_error = error
        self.transaction.handle_error(code, closed)
        self._run_actions(error)

    def handle_timeout(self, error: BaseException) -> None:
        self.transaction.handle_timeout()
        self._run_actions(error)

    def handle_release(self, connection: Any) -> None:
        """Verifies the role of a server that rejected a write. This rolls back any open transaction."""
        if query := self.transaction.poll_role_query():
            with contextlib.suppress(Exception):
                connection.rollback()
                self._run_role_query(connection, query)
        self.transaction.handle_release()
        self._run_actions()

    def _run_role_query(self, connection: Any, query: str) -> None:
        answer = drivers.fetch_value(connection, query)
        connection.rollback()
        self.transaction.handle_role_answer(answer)

    def _run_actions(self, error: BaseException | None = None) -> None:
        while action := self.transaction.poll_action():
            if action == "notify_enclosing":
                for _, transaction in running_transactions.get():
                    if transaction is not self.transaction:
                        transaction.handle_nested_commit()
            elif action == "save_error":
                self._saved_error = error
            elif action == "mark_unknown" and error is not None:
                mark_unknown(error, attempts=1)
            elif action == "log_retirement":
                logger.warning("%s: retiring the pool's connections: server lost or read-only", self._pool.policy.name)
            elif action == "raise_saved_error" and self._saved_error is not None:
                raise self._saved_error
            elif action == "raise_rolled_back" and error is not None:
                raise error from self._statement_error
