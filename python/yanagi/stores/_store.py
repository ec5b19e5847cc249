import abc
import time
from typing import Any

PAGE_SIZE = 500


class Store(abc.ABC):
    """A map from 32-byte keys to opaque byte values, shared between processes.

    To write your own, implement `swap` and `unfinished`. A blocking store is called from several threads.

    Attributes:
        asynchronous: Whether the methods that do I/O return awaitables.
    """

    asynchronous: bool = False

    @abc.abstractmethod
    def swap(self, key: bytes, expected: bytes | None, new: bytes | None, expires: int | None, /) -> Any:
        """Atomically replaces a value if it is the expected one. None means absent, so None for None is a read.

        Args:
            key: The 32-byte key.
            expected: The value that must be stored for the swap to happen.
            new: The value to store.
            expires: When `new` may be deleted, in Unix milliseconds, or None for never.

        Returns:
            The previous value, which equals `expected` on success. An expired value is returned until it is deleted.
        """

    @abc.abstractmethod
    def unfinished(self, cursor: Any, /) -> Any:
        """Lists one page of the values that have no expiry.

        Args:
            cursor: None for the first page, and then the cursor of the previous one.

        Returns:
            A list of `(key, value)`, and the next cursor, which is None after the last page.
        """

    def now(self) -> int:
        """Returns Unix milliseconds, with no I/O. Skew between a store's processes must be much less than `lease`."""
        return time.time_ns() // 1_000_000

    def is_clock_stale(self) -> bool:
        """Returns whether `synchronize_clock` must be called before `now`."""
        return False

    def synchronize_clock(self) -> Any:
        """Reads the server's clock, so that `now` follows it. It is called only if `is_clock_stale()` is true.

        Returns:
            An awaitable if the store is asynchronous, and otherwise None.
        """
        return None

    def join_transaction(self, connection: Any) -> tuple["Store", Any]:
        """Binds the store to the caller's transaction, for the `transaction` option of `Idempotency`.

        Args:
            connection: A connection, session or atomic block of the store's database.

        Returns:
            A copy of this store that uses `connection`, and a context manager for a transaction on it.

        Raises:
            TypeError: The store has no transactions, or does not support `connection`.
        """
        raise TypeError(f"transaction requires a SQLiteStore or PostgresStore, not a {type(self).__name__}")
