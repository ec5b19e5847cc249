from .._runtime.endings import mark_unknown


class IdempotencyError(Exception):
    """The base class of the errors that are raised instead of returning a handler's result.

    Attributes:
        scope: The scope of the `Idempotency`.
        key: The call's key. The message omits it, because it may be a secret.
    """

    _message_template = "{}"

    def __init__(self, scope: str, key: str, detail: object = None) -> None:
        super().__init__(scope, key, detail)
        self.scope = scope
        self.key = key

    def __str__(self) -> str:
        # The message omits the key, which may be a secret.
        return f"{self.scope}: {self._message_template.format(self.args[2])}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class InFlight(IdempotencyError):
    """Another call is running the handler for this key. Retry later."""

    _message_template = "another call with this key is still running"


class PayloadMismatch(IdempotencyError):
    """The key was first used with a different payload."""

    _message_template = "this key was used with a different payload"


class FunctionMismatch(PayloadMismatch):
    """The key was first used with another function that the same `Idempotency` protects."""

    _message_template = (
        "{0[0]} was called with a key that {0[1]} has used: give each operation an Idempotency with its own scope"
    )


class OutcomeUnknown(IdempotencyError):
    """An earlier call did not complete, and may have taken effect."""

    _message_template = "an earlier call with this key did not complete, and may have taken effect"

    def __init__(self, scope: str, key: str, detail: object = None) -> None:
        super().__init__(scope, key, detail)
        mark_unknown(self)


class StoreFull(IdempotencyError):
    """The store has no record that it may evict, so the handler did not run."""

    _message_template = "the store is full (capacity or max_bytes); the current traffic needs room for about {} records"

    @property
    def needed_capacity(self) -> int:
        """An estimate of the `capacity` that the current traffic needs."""
        return int(self.args[2])


class StoreUnavailable(IdempotencyError):
    """The store failed or timed out, so the handler did not run. `__cause__` is the underlying error."""

    _message_template = "the store is unavailable: {}"


class ResultLost(IdempotencyError):
    """The handler finished in an earlier call, but its result could not be stored."""

    _message_template = "the operation finished, but its result was not stored: {}"


class LeaseLost(IdempotencyError):
    """This call's lease expired, and another call took over its record."""

    _message_template = "this call no longer owns its record: its lease expired or its handler has ended"


class BatchFailed(IdempotencyError):
    """Fails an invocation, so that Lambda redelivers its batch. `__cause__` is the first message's error."""

    _message_template = (
        "these messages failed: {}. If the event source has ReportBatchItemFailures, "
        "pass report_batch_item_failures=True, so that only they are redelivered"
    )

    @property
    def item_identifiers(self) -> list[str]:
        """The SQS message ids or Kinesis sequence numbers of the messages that failed."""
        return list(self.args[2])
