import asyncio
import base64
import json
import time
from types import SimpleNamespace

import pytest

import yanagi
from yanagi import Idempotency, MemoryStore, SQLiteStore
from yanagi.idempotency import BatchFailed, PayloadMismatch, batch_handler


@pytest.fixture
def once(tmp_path):
    return Idempotency("orders", store=SQLiteStore(tmp_path / "db"), release_on=ConnectionError)


def create_sqs_event(*names, fifo=False, receipt="first"):
    def create_record(name):
        attributes = {"MessageGroupId": name[0]} if fifo else {}
        return {"messageId": name, "body": name, "receiptHandle": receipt, "attributes": attributes}

    return {"Records": [create_record(name) for name in names]}


def get_failed_ids(response):
    return [failure["itemIdentifier"] for failure in response["batchItemFailures"]]


def create_context(*remaining_ms):
    return SimpleNamespace(get_remaining_time_in_millis=iter(remaining_ms).__next__)


@pytest.fixture(params=["def", "async def"])
def consumer(request, once):
    state = SimpleNamespace(processed=[], failing_ids=set())

    def handle_record(record):
        name = record.get("body") or base64.b64decode(record["kinesis"]["data"]).decode()
        if name in state.failing_ids:
            raise ConnectionError
        state.processed.append(name)
        return object()

    async def ahandle_record(record):
        return handle_record(record)

    state.handle_batch = batch_handler(
        once, handle_record if request.param == "def" else ahandle_record, report_batch_item_failures=True
    )
    return state


def test_failure_blocks_only_its_own_fifo_group(consumer):
    consumer.failing_ids = {"A1"}
    assert get_failed_ids(consumer.handle_batch(create_sqs_event("A1", "B1", "A2", "B2", fifo=True))) == ["A1", "A2"]
    consumer.failing_ids = set()
    assert (
        get_failed_ids(consumer.handle_batch(create_sqs_event("A1", "B1", "A2", "B2", fifo=True, receipt="second")))
        == []
    )
    assert consumer.processed == ["B1", "B2", "A1", "A2"]


def test_standard_queue_reports_only_failed_messages(consumer):
    consumer.failing_ids = {"A1"}
    assert get_failed_ids(consumer.handle_batch(create_sqs_event("A1", "A2"), create_context(60_000, 60_000))) == ["A1"]


@pytest.mark.parametrize(("queue", "expected_ids"), [("orders", ["A1"]), ("orders.fifo", ["A1", "A2"])])
def test_message_group_is_ordered_only_on_fifo_queue(consumer, queue, expected_ids):
    event, consumer.failing_ids = create_sqs_event("A1", "A2", fifo=True), {"A1"}
    for record in event["Records"]:
        record["eventSourceARN"] = f"arn:aws:sqs:us-east-1:123456789012:{queue}"
    assert get_failed_ids(consumer.handle_batch(event)) == expected_ids


def test_tumbling_window_state_is_returned_unchanged(consumer):
    event = {"Records": [], "window": {}, "state": {"seen": 3}}
    assert consumer.handle_batch(event) == {"batchItemFailures": [], "state": {"seen": 3}}


def test_failure_blocks_rest_of_kinesis_shard(consumer):
    def create_record(number):
        data = {"sequenceNumber": number, "data": base64.b64encode(number.encode()).decode()}
        return {"eventID": f"shardId-000000000006:{number}", "eventSourceARN": "stream/orders", "kinesis": data}

    event = {"Records": [create_record(number) for number in "123"]}
    consumer.failing_ids = {"2"}
    assert get_failed_ids(consumer.handle_batch(event)) == ["2", "3"]
    consumer.failing_ids = set()
    assert get_failed_ids(consumer.handle_batch(event)) == []
    assert consumer.processed == ["1", "2", "3"]


def test_record_ttl_exceeds_queue_retention(consumer, once):
    consumer.handle_batch(create_sqs_event("A1"))
    once.store.now = lambda: int(time.time() + 28.5 * 86_400) * 1000
    assert get_failed_ids(consumer.handle_batch(create_sqs_event("A1"))) == []
    assert consumer.processed == ["A1"]


def test_message_is_skipped_if_remaining_time_is_insufficient(consumer, once):
    assert get_failed_ids(
        consumer.handle_batch(create_sqs_event("A1", "A2", "A3"), create_context(60_000, 400, -1))
    ) == ["A2", "A3"]
    assert consumer.processed == ["A1"] and once.unknown() == []


def test_handler_runs_under_deadline_that_cancels_async_handler(once):
    timeouts = []
    batch_handler(once, lambda record: timeouts.append(yanagi.remaining()))(
        create_sqs_event("A1"), create_context(600_500)
    )
    assert 500 < timeouts[0] <= 600

    async def wait_forever(record):
        await asyncio.Event().wait()

    assert get_failed_ids(
        batch_handler(once, wait_forever, report_batch_item_failures=True)(create_sqs_event("A2"), create_context(550))
    ) == ["A2"]


def test_key_function_deduplicates_and_its_error_fails_one_message(once):
    processed, event = [], create_sqs_event("1", "2", "3")
    for record, body in zip(event["Records"], ["7", "7", "poison"], strict=True):
        record["body"] = body
    assert get_failed_ids(
        batch_handler(once, processed.append, key=lambda record: int(record["body"]), report_batch_item_failures=True)(
            event
        )
    ) == ["3"]
    assert len(processed) == 1


def test_memory_store_and_malformed_events_raise_type_error(once):
    with pytest.raises(TypeError, match="shared store"):
        batch_handler(Idempotency("orders", store=MemoryStore(1)), print)
    with pytest.raises(TypeError, match='no "Records"'):
        batch_handler(once, pytest.fail)({})
    with pytest.raises(TypeError, match="neither SQS nor Kinesis"):
        batch_handler(once, pytest.fail)({"Records": [*create_sqs_event("A1")["Records"], {"s3": {}}]})


def test_message_whose_record_has_lost_result_is_acknowledged(consumer, once):
    once.run("A1", object, payload=b"A1")
    assert get_failed_ids(consumer.handle_batch(create_sqs_event("A1", "A2", fifo=True))) == []
    assert consumer.processed == ["A2"]


def test_required_time_follows_longest_message_duration(once, yanagi_clock):
    handle_batch = batch_handler(once, lambda record: yanagi_clock.sleep(10), report_batch_item_failures=True)
    context = create_context(60_000, 15_501, 15_500)
    assert get_failed_ids(handle_batch(create_sqs_event("A1", "A2", "A3"), context)) == ["A3"]


def test_failure_raises_unless_item_failures_are_reported(once):
    processed, failing_ids = [], {"A2"}

    def handle_record(record):
        if record["body"] in failing_ids:
            raise ConnectionError
        processed.append(record["body"])

    handle_batch, event = batch_handler(once, handle_record), create_sqs_event("A1", "A2", "A3")
    with pytest.raises(BatchFailed, match="report_batch_item_failures") as raised:
        handle_batch(event)
    assert raised.value.item_identifiers == ["A2"] and isinstance(raised.value.__cause__, ConnectionError)
    failing_ids.clear()
    assert handle_batch(event) == {"batchItemFailures": []}
    assert processed == ["A1", "A3", "A2"]


def create_sns_event(message_id, message):
    envelope = {"Type": "Notification", "MessageId": message_id, "TopicArn": "arn", "Message": message}
    return {"Records": [{"messageId": message_id, "body": json.dumps(envelope | {"Timestamp": message_id})}]}


def test_order_published_twice_through_sns_is_duplicate(once):
    processed = []
    handle_batch = batch_handler(once, processed.append, key=lambda record: "order-1")
    for message_id in "12":
        assert handle_batch(create_sns_event(message_id, '{"cents": 5}')) == {"batchItemFailures": []}
    with pytest.raises(BatchFailed) as raised:
        handle_batch(create_sns_event("3", '{"cents": 6}'))
    assert isinstance(raised.value.__cause__, PayloadMismatch) and len(processed) == 1


def test_record_that_fingerprints_whole_envelope_is_replayed(once):
    event = create_sns_event("1", "order")
    once.run("order-1", lambda: None, payload=event["Records"][0]["body"].encode())
    assert batch_handler(once, pytest.fail, key=lambda record: "order-1")(event) == {"batchItemFailures": []}
