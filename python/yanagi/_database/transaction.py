"""A call of a transaction function, and the checks on that function."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from .._core.database import Transaction
from . import drivers
from .abandoned import kill_abandoned_statement
from .connection import ConnectionState, running_transactions
from .pool_state import PoolState
from .snapshot import Snapshot

if TYPE_CHECKING:
    from ..events import Outcome

T = TypeVar("T")


class TransactionCall:
    """Creates a state machine for each attempt of one call, and classifies the attempt's error with it."""

    def __init__(self, pool: PoolState, idempotent: bool) -> None:
        self._pool, self._idempotent = pool, idempotent
        self._transaction = Transaction(pool.core, "function")
        self._connection_state: ConnectionState | None = None

    @contextlib.contextmanager
    def start_attempt(self, snapshot: Snapshot) -> Iterator[None]:
        """Restores `snapshot` if the attempt fails and may be run again."""
        self._transaction = transaction = Transaction(self._pool.core, "function")
        token = running_transactions.set((*running_transactions.get(), (self._pool, transaction)))
        try:
            with snapshot:
                yield
        except BaseException as error:
            if not isinstance(error, Exception):
                transaction.handle_timeout()
            if transaction.may_rerun(self._idempotent):
                snapshot.restore_objects()
            elif transaction.is_before_commit:
                snapshot.handle_permanent_rollback()
            raise
        finally:
            running_transactions.reset(token)
            snapshot.discard_objects()

    def attach_connection(self, state: ConnectionState, connection: Any) -> None:
        """The current attempt has the driver's `connection`. It must not run beside the last attempt's statement."""
        previous, self._connection_state = self._connection_state, state
        if previous and previous.thread_id and previous.transaction.is_broken:
            kill_abandoned_statement(previous, connection)
        state.attach_transaction(self._transaction)

    def classify_error(self, error: object) -> Outcome | None:
        if not isinstance(error, BaseException):
            return None
        if self._transaction.is_connecting:
            self._transaction.handle_error(*drivers.parse_connect_error(getattr(error, "orig", None) or error))
        # The framework may have closed the connection without returning it to the pool.
        self._transaction.handle_release()
        return self._transaction.poll_outcome()


def is_attempt_connecting(pool: PoolState) -> bool:
    """Returns whether the caller is an attempt on `pool`. Its own call retries, holding no pool slot as it waits."""
    return any(owner is pool and transaction.is_connecting for owner, transaction in running_transactions.get()[-1:])


def validate_transaction_function(function: Callable[..., Any], asynchronous: bool) -> None:
    name = getattr(function, "__qualname__", repr(function))
    if not callable(function):
        raise TypeError(f"expected a function to run as a transaction, got {name}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"transaction function {name} is a generator, so its body would run after the commit")
    if inspect.iscoroutinefunction(function) != asynchronous:
        raise TypeError(f"transaction function {name} must be defined with `{'async def' if asynchronous else 'def'}`")


def validate_result(result: T) -> T:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(
            f"the transaction function returned coroutine {result.__qualname__}, which would run after the commit"
        )
    return result
