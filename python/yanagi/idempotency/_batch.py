"""A Lambda handler for batches from SQS and Kinesis."""

import base64
import contextlib
import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from .._core.idempotency import Batch, MessageIdentity, extract_message_payload
from .._runtime.clocks import read_clock_ms, resolve_clock
from .._runtime.scopes import deadline, remaining
from ._calls import arun_execution, await_result, reject_awaitable, run_execution
from ._durable_repository import DurableRepository
from ._errors import BatchFailed
from ._execution import Execution, logger
from ._functions import is_policy_protected
from ._idempotency import Idempotency
from ._payloads import encode_key
from ._repository import Request

Record = dict[str, Any]
RecordHandler = Callable[[Record], object]
RunMessage = Callable[[Execution, Record], str]


class _Message(NamedTuple):
    record: Record
    item_identifier: str
    identity: MessageIdentity
    payload: bytes


def _parse_message(record: Record) -> _Message:
    try:
        if "kinesis" in record:
            data, identity = (
                record["kinesis"],
                MessageIdentity.from_kinesis(record["eventID"], record["eventSourceARN"]),
            )
            return _Message(record, data["sequenceNumber"], identity, base64.b64decode(data["data"]))
        group_id = (record.get("attributes") or {}).get("MessageGroupId")
        identity = MessageIdentity.from_sqs(record["messageId"], record.get("eventSourceARN"), group_id)
        return _Message(record, record["messageId"], identity, record["body"].encode())
    except (KeyError, TypeError, AttributeError) as error:
        raise TypeError(f'event["Records"] has an item that is from neither SQS nor Kinesis: {error!r}') from None


def batch_handler(
    idempotency: Idempotency,
    handler: RecordHandler,
    *,
    key: Callable[[Record], object] | None = None,
    report_batch_item_failures: bool = False,
) -> Callable[..., dict[str, Any]]:
    """Creates a Lambda handler that processes each message of an SQS or Kinesis batch at most once, in order.

    After a failure, the rest of its FIFO group or shard fails without running. Records last at least 29 days.

    Args:
        idempotency: Holds the records. It needs a durable store, whose client may be async only if `handler` is.
        handler: A `def` or an `async def` that receives one item of the event's `Records`.
        key: Returns a record's idempotency key, for producers that may send a message twice. The default is the id that
            AWS assigned.
        report_batch_item_failures: Return the failed messages instead of raising `BatchFailed`. Set it only if the
            event source has `ReportBatchItemFailures`, or Lambda deletes them.

    Returns:
        A function of the event and the context, which returns `batchItemFailures`.

    Raises:
        TypeError: `idempotency` has a `MemoryStore`, or `handler` is a generator or not callable.
    """
    if not isinstance(report_batch_item_failures, bool):
        raise TypeError(f"report_batch_item_failures must be True or False, not {report_batch_item_failures!r}")
    runner = idempotency._create_runner({"codec": None})
    if not isinstance(repository := runner.repository, DurableRepository):
        raise TypeError("idempotency must use a shared store, not a MemoryStore: any instance may get a redelivery")
    queue_scope = repository.scope.with_queue_retention()
    runner = runner._replace(
        repository=DurableRepository(repository.store, runner.scope, queue_scope),
        is_protected=is_policy_protected(handler),
    )
    asynchronous = inspect.iscoroutinefunction(handler)
    runner.validate_handler(handler, is_blocking=not asynchronous)
    run_message = _wrap_async_handler(handler) if asynchronous else _wrap_blocking_handler(handler)

    def create_request(message: _Message) -> Request:
        if key is None:
            return Request(encode_key(message.identity.record_key), message.payload)
        payload = extract_message_payload(message.payload)
        return Request(encode_key(key(message.record)), payload, legacy_payload=message.payload)

    def process_message(message: _Message, timeout_ms: int | None) -> tuple[str, Exception | None]:
        """Returns the final step of the message's execution, and its error."""
        try:
            request = create_request(message)
            with contextlib.nullcontext() if timeout_ms is None else deadline(timedelta(milliseconds=timeout_ms)):
                execution = runner.create_execution(request, message.payload)
                step = run_message(execution, message.record)
            error: Exception | None = execution.create_error(step)
        except Exception as raised:
            step, error = "failed", raised
        if error is not None:
            logger.error("%s: message %s failed", runner.scope, message.item_identifier, exc_info=error)
        return step, error

    def handle_batch(event: dict[str, Any], context: Any = None) -> dict[str, Any]:
        if not isinstance(event, dict) or not isinstance(event.get("Records"), list):
            raise TypeError(f'event (a {type(event).__name__}) has no "Records" list')
        messages, clock = [_parse_message(record) for record in event["Records"]], resolve_clock(None)
        batch = Batch([message.identity.ordering_group for message in messages])
        first_error: Exception | None = None
        for _ in messages:
            remaining_ms = max(0, int(context.get_remaining_time_in_millis())) if context else None
            if (dispatch := batch.poll_message(remaining_ms, read_clock_ms(clock))) is None:
                break
            index, timeout_ms = dispatch
            step, error = process_message(messages[index], timeout_ms)
            first_error = first_error or error
            batch.handle_result(step, read_clock_ms(clock))
        failed_ids = [messages[index].item_identifier for index in batch.list_failed_indexes()]
        if batch.should_raise(report_batch_item_failures):
            raise BatchFailed(runner.scope, "", failed_ids) from first_error
        failures = [{"itemIdentifier": identifier} for identifier in failed_ids]
        # In a tumbling window, Lambda treats a response with no state as a failure.
        return {"batchItemFailures": failures} | ({"state": event.get("state", {})} if "window" in event else {})

    return handle_batch


def _wrap_blocking_handler(handler: RecordHandler) -> RunMessage:
    def run_message(execution: Execution, record: Record) -> str:
        def call_and_discard_result() -> None:
            reject_awaitable(handler(record))

        return run_execution(execution, call_and_discard_result)

    return run_message


def _wrap_async_handler(handler: RecordHandler) -> RunMessage:
    import asyncio

    # One event loop serves every invocation, because a client stays bound to the first loop that uses it.
    loop = asyncio.new_event_loop()

    def run_message(execution: Execution, record: Record) -> str:
        async def call_and_discard_result() -> None:
            await await_result(handler(record))

        return loop.run_until_complete(
            asyncio.wait_for(arun_execution(execution, call_and_discard_result), remaining())
        )

    return run_message
