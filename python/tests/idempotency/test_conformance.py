"""Replays tests/conformance/idempotency through the public interface. Its README.md describes the format."""

import asyncio
import contextlib
import io
import json
import operator
import threading
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults

import pytest

import yanagi
from yanagi.idempotency import (
    ASGIMiddleware,
    BatchFailed,
    FunctionMismatch,
    Happened,
    Idempotency,
    InFlight,
    LeaseLost,
    OutcomeUnknown,
    PayloadMismatch,
    ResultLost,
    StoreUnavailable,
    WSGIMiddleware,
    batch_handler,
    current_run,
)
from yanagi.stores import Store

SCENARIO_DIRECTORY = Path(__file__).parents[3] / "tests/conformance/idempotency"
RECORD_STATUSES = {1: "running", 2: "done", 3: "unknown"}
EFFECTS = ["unrecorded", "not_observed", "observed"]


def parametrize_scenarios(name):
    scenarios = json.loads((SCENARIO_DIRECTORY / f"{name}.json").read_text())
    assert scenarios
    return pytest.mark.parametrize("scenario", scenarios, ids=[scenario["name"] for scenario in scenarios])


def select_fields(actual, expected):
    return {name: actual[name] for name in expected}


class HandlerError(Exception):
    pass


class ListedError(HandlerError):
    pass


class RefusedError(HandlerError):
    pass


class FaultyStore(Store):
    """A map in memory that applies one of `faults` to each swap."""

    unfinished = None

    def __init__(self):
        self.values, self._lock = {}, threading.Lock()
        self.start_call([])

    def start_call(self, faults):
        self.faults, self.swap_count, self.call_ended = list(faults), 0, threading.Event()

    def swap(self, *arguments):
        fault = self.pop_fault()
        if fault == "late":
            self.call_ended.wait()
        return self.apply_fault(fault, *arguments)

    def pop_fault(self):
        return self.faults.pop(0) if self.faults else "ok"

    def apply_fault(self, fault, key, expected, new, _expires):
        with self._lock:
            for _ in range({"fail": 0, "dropped": 0, "twice": 2}.get(fault, 1)):
                if (found := self.values.get(key)) == expected:
                    self.values[key] = new
            self.swap_count += 1
        if fault in ("fail", "lost_reply"):
            raise ConnectionError(fault)
        return expected if fault == "dropped" else found

    def update_value(self, start, end, transform):
        with self._lock:
            [(key, value)] = self.values.items()
            self.values[key] = value[:start] + transform(value[start:end]) + value[end:]


class AsyncFaultyStore(FaultyStore):
    asynchronous = True

    async def swap(self, *arguments):
        fault = self.pop_fault()
        if fault == "late":
            await asyncio.to_thread(self.call_ended.wait)
        return self.apply_fault(fault, *arguments)


@yanagi.Policy(breaker=False).protect(classify=lambda error: "ambiguous")
def call_with_unknown_outcome():
    raise ConnectionError


def protect_call(name, function):
    """Protects `function`, whose last statement must be `end_call(name)`."""
    policy = yanagi.Policy(retry={"max_attempts": 1})
    if name == "write_rejected":
        policy.open()
    return policy.protect(on=RefusedError, idempotent=name == "read_succeeded")(function)


def end_call(name):
    if error_class := {"write_refused": RefusedError, "write_unlisted": HandlerError}.get(name):
        raise error_class


def make_nested_call(name):
    if name == "nested_unknown":
        with pytest.raises(ConnectionError):
            call_with_unknown_outcome()
    else:
        with contextlib.suppress(HandlerError, yanagi.CircuitOpen):
            protect_call(name, lambda: end_call(name))()


def perform_actions(actions, store):
    """Yields whenever the handler must sleep."""
    for action in actions:
        match action:
            case "begin_effect":
                current_run().begin_effect()
            case "take_over":
                store.update_value(11, 12, lambda token: bytes([token[0] ^ 0xFF]))
            case "wait_for_lease_loss":
                with contextlib.suppress(LeaseLost):
                    while True:
                        current_run().begin_effect()
                        yield
            case "raise" | "raise_listed":
                raise HandlerError if action == "raise" else ListedError
            case _:
                make_nested_call(action)


def create_idempotency(call, index, store):
    def look_up_outcome(run):
        if call["lookup"] == "raise_listed":
            raise ListedError
        return Happened(index) if call["lookup"] == "happened" else call["lookup"]

    options = dict(call.get("options", {}))
    if "lease_ms" in options:
        options["lease"] = f"{options.pop('lease_ms')}ms"
    if "lookup" in call:
        options["on_unknown"] = look_up_outcome
    return Idempotency("conformance", store=store, release_on=ListedError, **options)


def rename_function(function, name):
    function.__qualname__ = name
    return function


async def replay_call(call, index, store, use_asyncio):
    once, actual = create_idempotency(call, index, store), {"handler_ran": False}

    def run_handler():
        actual["handler_ran"] = True
        for _ in perform_actions(call.get("handler", []), store):
            threading.Event().wait(0.005)
        end_call(call.get("protected"))
        return index

    async def arun_handler():
        actual["handler_ran"] = True
        for _ in perform_actions(call.get("handler", []), store):
            await asyncio.sleep(0.005)
        end_call(call.get("protected"))
        return index

    async def call_method(name, *arguments, **options):
        result = getattr(once, f"a{name}" if use_asyncio else name)("key", *arguments, **options)
        return await result if use_asyncio else result

    async def call_function(handler, payload):
        async def other_function():
            pass

        for name in call.get("functions", []):
            once.protect(key=str)(rename_function(other_function, name))
        result = once.protect(key=lambda: "key", payload=lambda: payload)(rename_function(handler, call["function"]))()
        return await result if use_asyncio else result

    if "resolve" in call:
        resolved = await (call_method("resolve", index) if call["resolve"] == "complete" else call_method("release"))
        return actual | {"outcome": "succeeded" if resolved else "not_unknown"}
    try:
        with yanagi.deadline(timedelta(milliseconds=call.get("deadline_ms", 3_600_000))):
            handler = arun_handler if use_asyncio else run_handler
            handler = protect_call(call["protected"], handler) if "protected" in call else handler
            payload = call.get("payload", "").encode()
            if call.get("function"):
                result = await call_function(handler, payload)
            else:
                result = await call_method("run", handler, payload=payload)
    except StoreUnavailable as error:
        return actual | {"outcome": "timed_out" if isinstance(error.__cause__, TimeoutError) else "store_failed"}
    except (HandlerError, yanagi.CircuitOpen):
        return actual | {"outcome": "failed"}
    except FunctionMismatch:
        return actual | {"outcome": "other_function"}
    except (InFlight, PayloadMismatch, OutcomeUnknown) as error:
        outcomes = {InFlight: "in_flight", PayloadMismatch: "mismatch", OutcomeUnknown: "unknown"}
        return actual | {"outcome": outcomes[type(error)]}
    return actual | {"outcome": "succeeded" if result == index else "replay", "result": result}


@pytest.mark.parametrize("mode", ["blocking", "asyncio", "asyncio store"])
@parametrize_scenarios("execution")
async def test_execution_matches_scenario(scenario, mode, caplog):
    store = AsyncFaultyStore() if mode == "asyncio store" else FaultyStore()
    for index, call in enumerate(scenario["calls"]):
        expected = call["expect"]
        caplog.clear()
        store.start_call(call.get("faults", []))
        if call.get("expire_lease"):
            store.update_value(3, 11, lambda _: bytes(8))
        try:
            actual = await replay_call(call, index, store, use_asyncio=mode != "blocking")
        finally:
            store.call_ended.set()
        while store.swap_count < expected.get("swap_count", 0):
            await asyncio.sleep(0.002)
        value = next(iter(store.values.values()), None)
        actual |= {"swap_count": store.swap_count, "record": RECORD_STATUSES[value[1]] if value else "absent"}
        actual |= {"effect": value and EFFECTS[value[67]], "warns": "marks_effect" in caplog.text}
        assert select_fields(actual, expected) == expected, f"call {index}"


def run_application(request, actual):
    """Returns the status, the headers and the chunks that the scenario's application sends."""
    response, run = request.get("response", {}), current_run(None)
    actual |= {"handler_ran": True, "key": run and run.key}
    if response.get("begin_effect"):
        run.begin_effect()
    for name in response.get("calls", []):
        make_nested_call(name)
    if response.get("raise"):
        raise HandlerError
    chunks = [b"x" * chunk if isinstance(chunk, int) else chunk.encode() for chunk in response.get("chunks", [])]
    return response.get("status", 200), [tuple(header) for header in response.get("headers", [])], chunks


async def send_asgi_request(once, options, caller_header, request, actual):
    async def asgi_app(scope, receive, send):
        status, headers, chunks = run_application(request, actual)
        headers = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    async def receive_message():
        return {"type": "http.request", "body": body}

    async def send_message(message):
        messages.append(message)

    def get_caller(scope):
        return dict(scope["headers"]).get(caller_header.lower().encode(), b"")

    messages, body = [], request.get("body", "").encode()
    headers = [*request.get("headers", []), ("content-length", str(len(body)))]
    path, _, query = request.get("target", "/").partition("?")
    scope = {
        "type": "http",
        "method": request.get("method", "POST"),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": [(name.lower().encode(), value.encode("latin-1")) for name, value in headers],
    }
    await ASGIMiddleware(asgi_app, once, caller=caller_header and get_caller, **options)(
        scope, receive_message, send_message
    )
    headers = [(name.decode(), value.decode("latin-1")) for name, value in messages[0]["headers"]]
    return messages[0]["status"], headers, b"".join(message.get("body", b"") for message in messages[1:])


def to_environ_name(header):
    return "HTTP_" + header.upper().replace("-", "_")


async def send_wsgi_request(once, options, caller_header, request, actual):
    def wsgi_app(environ, start_response):
        status, headers, chunks = run_application(request, actual)
        start_response(f"{status} Reason", headers)
        return chunks

    def get_caller(environ):
        return environ.get(to_environ_name(caller_header), "")

    heads, body = [], request.get("body", "").encode()
    path, _, query = request.get("target", "/").partition("?")
    environ = {"REQUEST_METHOD": request.get("method", "POST"), "PATH_INFO": path, "QUERY_STRING": query}
    environ |= {"CONTENT_LENGTH": str(len(body)), "wsgi.input": io.BytesIO(body)}
    for name, value in request.get("headers", []):
        name = to_environ_name(name)
        separator = "; " if name == "HTTP_COOKIE" else ","
        environ[name] = environ[name] + separator + value if name in environ else value
    setup_testing_defaults(environ)
    middleware = WSGIMiddleware(wsgi_app, once, caller=caller_header and get_caller, **options)
    chunks = middleware(environ, lambda status, headers, *_: heads.append((int(status[:3]), headers)))
    body = b"".join(chunks)
    getattr(chunks, "close", list)()
    return *heads[-1], body


@pytest.mark.parametrize(
    ("send_request", "store_class"),
    [(send_asgi_request, FaultyStore), (send_asgi_request, AsyncFaultyStore), (send_wsgi_request, FaultyStore)],
)
@parametrize_scenarios("middleware")
async def test_middleware_matches_scenario(scenario, send_request, store_class):
    store, options = store_class(), dict(scenario.get("options", {}))
    once = Idempotency("conformance", store=store, marks_effect=options.pop("marks_effect", False))
    caller_header = options.pop("caller_header", None)
    for index, request in enumerate(scenario["requests"]):
        actual, expected = {"handler_ran": False}, request["expect"]
        store.start_call(["fail"] * 10 if request.get("store_fails") else [])
        with contextlib.suppress(HandlerError):
            status, headers, body = await send_request(once, options, caller_header, request, actual)
            actual |= {"status": status, "body": body.decode()}
            if "title" in expected:
                actual["title"] = json.loads(body)["title"]
            actual["headers"] = {
                name: ", ".join(value for other, value in headers if other.lower() == name.lower()) or None
                for name in expected.get("headers", {})
            }
        assert select_fields(actual, expected) == expected, f"request {index}"


def complete_record(record):
    if "kinesis" in record:
        return record | {"kinesis": {"data": "", **record["kinesis"]}}
    return {"body": "", **record}


@pytest.mark.parametrize("mode", ["blocking", "asyncio", "asyncio store"])
@parametrize_scenarios("batch")
def test_batch_handler_matches_scenario(scenario, mode):
    def handle_record(record):
        index = next(index for index, other in enumerate(records) if other is record)
        handled_indexes.append(index)
        if index in delivery.get("raise", []):
            raise HandlerError
        if index in delivery.get("raise_listed", []):
            raise ListedError

    async def ahandle_record(record):
        handle_record(record)

    def get_remaining_ms():
        return delivery["remaining_ms"][min(len(handled_indexes), len(delivery["remaining_ms"]) - 1)]

    store = AsyncFaultyStore() if mode == "asyncio store" else FaultyStore()
    once = Idempotency("conformance", store=store, release_on=ListedError)
    for message_id in scenario.get("lost_results", []):
        asyncio.run(once.arun(message_id, object))
        with pytest.raises(ResultLost):
            asyncio.run(once.arun(message_id, pytest.fail))
    for delivery in scenario["deliveries"]:
        handle_batch = batch_handler(
            once,
            handle_record if mode == "blocking" else ahandle_record,
            key=operator.itemgetter(delivery["key_member"]) if "key_member" in delivery else None,
            report_batch_item_failures=delivery.get("report_failures", True),
        )
        records, handled_indexes = [complete_record(record) for record in delivery["records"]], []
        context = SimpleNamespace(get_remaining_time_in_millis=get_remaining_ms) if "remaining_ms" in delivery else None
        try:
            failures, has_raised = handle_batch({"Records": records}, context)["batchItemFailures"], False
        except BatchFailed as error:
            failures, has_raised = [{"itemIdentifier": identifier} for identifier in error.item_identifiers], True
        assert has_raised == delivery["expect"].get("raised", False)
        item_ids = [record.get("messageId") or record["kinesis"]["sequenceNumber"] for record in records]
        assert handled_indexes == delivery["expect"]["ran"]
        if "failed" in delivery["expect"] or not has_raised:
            assert failures == [{"itemIdentifier": item_ids[index]} for index in delivery["expect"]["failed"]]
