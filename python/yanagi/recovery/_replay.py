from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any

from .._runtime.endings import find_ending
from .._runtime.policy import Policy
from .._runtime.steps import Steps, arun_steps, run_steps
from ..errors import Rejected

if TYPE_CHECKING:
    from .._runtime.active_call import Classifier, On

_MAX_REPORTED_FAILURES = 100


class ReplayIncomplete(Exception):
    """Not every id was sent. Reconcile and replay again after fixing the cause.

    Attributes:
        sent: The number of ids that were sent.
        failed: The number of ids that failed.
        failures: The first 100 ids that failed, each with its last error or result.
        stopped: Whether the policy rejected a call, so that the remaining ids were not tried.
    """

    def __init__(self, sent: int, failed: int, failures: list[tuple[Any, object]], stopped: bool) -> None:
        super().__init__(sent, failed, failures, stopped)
        self.sent = sent
        self.failed = failed
        self.failures = failures
        self.stopped = stopped

    def __str__(self) -> str:
        suffix = ", and the rest were not tried" if self.stopped else ""
        first_id, cause = self.failures[0]
        return f"{self.sent} ids were sent, {self.failed} failed{suffix}; {first_id!r} failed with {cause!r}"


def replay(
    ids: Iterable[Any],
    send: Callable[[Any], object],
    *,
    policy: Policy,
    on: On | None = None,
    classify: Classifier | None = None,
) -> int:
    """Sends each id again under a policy. It is safe to interrupt and repeat.

    Args:
        ids: The ids, as `reconcile` returns them.
        send: A blocking function of one id. An id may be sent more than once, so its receiver must be idempotent.
        policy: Retries each id, and paces them if it has a `rate`.
        on: The errors that are safe to retry, as for `Policy.protect`.
        classify: Instead of `on`, a function that classifies each result or error, as for `Policy.protect`.

    Returns:
        The number of ids sent.

    Raises:
        ReplayIncomplete: An id failed, which does not block the others, or the policy rejected a call, which stops
            them.
        TypeError: `send` is async, or `ids` is text or bytes.
    """
    if inspect.iscoroutinefunction(send):
        raise TypeError(f"send: {send!r} is a coroutine function; use areplay()")
    return run_steps(_replay_ids(ids, send, policy, on, classify))


async def areplay(
    ids: Iterable[Any],
    send: Callable[[Any], Awaitable[object]],
    *,
    policy: Policy,
    on: On | None = None,
    classify: Classifier | None = None,
) -> int:
    """The asyncio version of `replay`. It sends one id at a time.

    Args:
        ids: The ids, as `reconcile` returns them.
        send: An async function of one id. An id may be sent more than once, so its receiver must be idempotent.
        policy: Retries each id, and paces them if it has a `rate`.
        on: The errors that are safe to retry, as for `Policy.protect`.
        classify: Instead of `on`, a function that classifies each result or error, as for `Policy.protect`.

    Returns:
        The number of ids sent.

    Raises:
        ReplayIncomplete: An id failed, which does not block the others, or the policy rejected a call, which stops
            them.
        TypeError: `ids` is text or bytes.
    """

    async def await_send(record_id: Any) -> object:
        return await send(record_id)

    return await arun_steps(_replay_ids(ids, await_send, policy, on, classify))


def _replay_ids(ids: Iterable[Any], send: Callable[[Any], Any], policy: Policy, on: Any, classify: Any) -> Steps[int]:
    if isinstance(ids, str | bytes):
        raise TypeError(f"ids: expected a collection of ids, got {ids!r}")
    last_classification = None

    def record_classification(result_or_error: object) -> Any:
        nonlocal last_classification
        last_classification = classify(result_or_error)
        return last_classification

    options = {"on": on, "classify": record_classification if callable(classify) else classify}
    protected = policy.protect(idempotent=True, **options)(send)
    sent, failed, stopped = 0, 0, False
    failures: list[tuple[Any, object]] = []
    for record_id in ids:
        try:
            result_or_error = yield protected(record_id)
            # A result can be a failure too, according to `classify`. None cannot carry an ending.
            ending = find_ending(result_or_error)
            if (ending.reason if ending else getattr(last_classification, "outcome", last_classification)) in (
                None,
                "success",
            ):
                sent += 1
                continue
        except Exception as error:
            result_or_error, stopped = error, isinstance(error, Rejected)
        failed += 1
        if len(failures) < _MAX_REPORTED_FAILURES:
            failures.append((record_id, result_or_error))
        if stopped:
            break
    if failed:
        cause = failures[0][1]
        raise ReplayIncomplete(sent, failed, failures, stopped) from cause if isinstance(cause, Exception) else None
    return sent
