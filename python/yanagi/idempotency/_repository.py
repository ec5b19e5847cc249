"""The interface through which executions access records, in memory or in a durable store."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._core.idempotency import DurableScope
from .._runtime.steps import Steps
from ._background import Executor
from ._results import Effect


class UnknownRecord(NamedTuple):
    """An operation that may or may not have taken effect.

    Attributes:
        key: The idempotency key. A durable store keeps only its first 1,024 bytes.
        stable_key: The hexadecimal digest of the scope and the whole key.
        effect: "observed" if the handler called `begin_effect` or made a protected call that may have taken effect,
            "not_observed" if it did neither, or "unrecorded" if its process died.
    """

    key: str
    stable_key: str
    effect: Effect = "unrecorded"


class Request(NamedTuple):
    """What identifies one call."""

    key: bytes
    payload: bytes
    credentials: bytes | None = None
    """The digest of an HTTP request's credentials, unless `caller` has identified its sender."""
    legacy_payload: bytes | None = None
    """The payload that version 0.1.0 fingerprinted for the same call, if that differs."""


class Record(Protocol):
    """One execution's access to the record of one key."""

    key: bytes

    @property
    def needed_capacity(self) -> int: ...

    @property
    def stored_function(self) -> bytes:
        """After a claim, the name of the function that wrote the record."""

    def perform_operation(self, operation: str, effect: Effect) -> Steps[str]:
        """Applies one of the core's store operations, and returns the name of its answer."""

    def set_result(self, result: object) -> str | None:
        """Sets the result that "complete" writes. Returns the reason if it cannot be stored."""

    def read_result(self) -> Any:
        """After "replay", returns the stored result or a `LostResult`."""


class Repository(Protocol):
    """The records of one scope."""

    durable_scope: DurableScope | None
    executor: Executor | None
    """Runs store operations in the background. If it is `None`, the caller runs them."""
    asynchronous: bool
    find_result: Callable[[object, object], Any]
    """The fast path: returns the result for a key and a payload, or `NotImplemented`. It does no I/O."""

    def find_encoded_result(self, key: bytes, payload: bytes) -> Any:
        """Like `find_result`, for a key, a payload or a clock that the fast path cannot read."""

    def bind_function(self, function_name: str) -> "Repository":
        """Returns a copy for the calls of one protected function."""

    def open_record(self, request: Request) -> Record: ...

    def open_unknown_record(self, key: bytes, stable_key: bytes) -> Record:
        """Opens a record for resolution. `key` may be truncated."""

    def list_unknown_records(self) -> Steps[list[UnknownRecord]]: ...
