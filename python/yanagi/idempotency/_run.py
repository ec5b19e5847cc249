from contextvars import ContextVar
from typing import Any, overload

from .._core.idempotency import ExecutionMachine, compute_stable_key
from ._errors import LeaseLost
from ._payloads import decode_key


class Run:
    """The idempotent call that a handler is running for, as `current_run` returns it.

    Attributes:
        scope: The scope of the `Idempotency`.
        payload: The call's payload.
    """

    def __init__(self, scope: str, key: bytes, payload: object, machine: ExecutionMachine) -> None:
        self.scope = scope
        self.payload = payload
        self._key = key
        self._machine = machine

    @property
    def key(self) -> str:
        """The call's idempotency key, as text."""
        return decode_key(self._key)

    @property
    def stable_key(self) -> str:
        """A digest of the scope and the key that is equal in every process and language. Pass it to your provider."""
        return compute_stable_key(self.scope, self._key).hex()

    def begin_effect(self) -> None:
        """With `marks_effect`, declares that any later failure may have taken effect.

        Raises:
            LeaseLost: This call is known to no longer own the record.
        """
        if not self._machine.begin_effect():
            raise LeaseLost(self.scope, self.key)


CURRENT_RUN: ContextVar[Run] = ContextVar("yanagi.run")


@overload
def current_run() -> Run: ...
@overload
def current_run(default: None, /) -> Run | None: ...
def current_run(default: Any = ..., /) -> Run | None:
    """Finds the innermost idempotent call in progress.

    Args:
        default: Pass None to get None outside a handler, as for a request that has no key.

    Returns:
        The call, or `default`.

    Raises:
        LookupError: No handler is running, and `default` is omitted.
    """
    try:
        return CURRENT_RUN.get() if default is ... else CURRENT_RUN.get(default)
    except LookupError:
        raise LookupError("current_run() was called outside an idempotent handler") from None
