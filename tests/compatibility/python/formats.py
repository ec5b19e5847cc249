"""Writes each stored format through the public interface. The generator and the tests share these functions."""

import asyncio
import contextlib
import dataclasses
import datetime
import decimal
import enum
import io
import json
import pathlib
import subprocess
import sys
import urllib.parse
import uuid

import yanagi
from yanagi.idempotency import ASGIMiddleware, WSGIMiddleware, batch_handler
from yanagi.remediator import Instance, Remediator
from yanagi.stores import Store
from yanagi.testing import VirtualClock

SCOPE = "charge-柳"
# 2100-01-01: records written at this time have not expired on any real clock.
WRITE_TIME_MS = 4_102_444_800_000
# 2020-01-01: a lease taken at this time has expired on any real clock.
PAST_TIME_MS = 1_577_836_800_000
# The first records of cases.json cover every state and body kind.
STATE_CASE_COUNT = 8
RECONNECT_DOCUMENT = {"retry": {"base": "1s", "cap": "1h", "jitter": "decorrelated"}}


def read_json(path):
    def decode_tag(value):
        if "$hex" in value:
            return bytes.fromhex(value["$hex"])
        return int(value["$bigint"]) if "$bigint" in value else value

    return json.loads(path.read_bytes(), object_hook=decode_tag)


class DictStore(Store):
    """`rows` maps a record id in hex to `[value in hex, expiry]`, as in the fixture files."""

    def __init__(self, rows=()):
        self.rows = dict(rows)

    def swap(self, key, expected, new, expires):
        found = bytes.fromhex(self.rows[key.hex()][0]) if key.hex() in self.rows else None
        if found == expected and new is not None:
            self.rows[key.hex()] = [new.hex(), expires]
        elif found == expected:
            self.rows.pop(key.hex(), None)
        return found

    def unfinished(self, cursor):
        rows = self.rows.items()
        return [(bytes.fromhex(key), bytes.fromhex(value)) for key, (value, expires) in rows if expires is None], None


class FixedTimeStore(Store):
    """Forwards to `store` at `now_ms`. While `drops_writes` is set it discards writes, as if the process had died."""

    def __init__(self, store, now_ms=WRITE_TIME_MS):
        self.store, self.now_ms, self.drops_writes = store, now_ms, False

    def swap(self, key, expected, new, expires):
        return expected if self.drops_writes else self.store.swap(key, expected, new, expires)

    def unfinished(self, cursor):
        return self.store.unfinished(cursor)

    def now(self):
        return self.now_ms


def capture_rows(write, *arguments):
    store = DictStore()
    write(store, *arguments)
    return store.rows


def write_records(store, cases):
    for case in cases:
        write_record(FixedTimeStore(store, PAST_TIME_MS if case["state"] == "lapsed" else WRITE_TIME_MS), case)


def write_record(store, case):
    def handle():
        store.drops_writes = case["state"] in ("running", "lapsed")
        if case["state"] in ("unknown", "resolved"):
            raise ConnectionError
        return decimal.Decimal(1) if case["state"] == "lost" else case.get("result")

    once = yanagi.Idempotency(SCOPE, store=store)
    with contextlib.suppress(ConnectionError):
        once.run(case["key"], handle, payload=case["payload"])
    if case["state"] == "resolved":
        once.resolve(case["key"], case["result"])


@dataclasses.dataclass
class Order:
    sku: str
    cents: int


class OrderModel:
    """Has the method by which a pydantic model is recognized."""

    def model_dump(self):
        return {"sku": "tea", "placed": datetime.date(2024, 2, 29)}


class Color(enum.Enum):
    RED = "red"


def call_with_python_types(store, compute_result):
    """Uses each key type, payload type and signature that only Python has. Returns the results by case name."""
    once, results = yanagi.Idempotency(SCOPE, store=FixedTimeStore(store)), {}
    keys = {"uuid": uuid.UUID(int=7), "bytes": b"\xff\x00", "tuple": ("tenant", 7, uuid.UUID(int=1), b"\xff")}
    for name, key in keys.items():
        results[f"{name}-key"] = once.run(key, lambda name=name: compute_result(f"{name}-key"))
    payloads = {
        "dataclass": Order("tea", 500),
        "model": OrderModel(),
        "enum": Color.RED,
        "set": {10, 9, "a", "😀", "\uffff"},
        "tuple": (1, (2, 3)),
        "dates": [datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.timezone.utc), datetime.time(1, 2)],
        "text-types": [decimal.Decimal("1.50"), uuid.UUID(int=7), datetime.timedelta(1), pathlib.PurePosixPath("/a")],
        "nested-bytes": {"data": b"\x00\xff"},
        "bytearray": bytearray(b"\x00\xff"),
    }
    for name, payload in payloads.items():
        results[name] = once.run(name, lambda name=name: compute_result(name), payload=payload)

    def protect_as(name, **options):
        return once.protect(key=lambda *args, **kwargs: name, **options)

    @protect_as("no-arguments")
    def take_no_arguments():
        return compute_result("no-arguments")

    @protect_as("one-argument")
    def take_one_argument(order):
        return compute_result("one-argument")

    @protect_as("defaults")
    def take_defaults(sku, cents=500, *, currency="EUR"):
        return compute_result("defaults")

    @protect_as("variadic")
    def take_variadic(first, *rest, **options):
        return compute_result("variadic")

    @protect_as("selected-payload", payload=lambda order, trace_id: order)
    def take_trace_id(order, trace_id):
        return compute_result("selected-payload")

    @protect_as("async")
    async def take_arguments_async(sku, cents):
        return compute_result("async")

    class Shop:
        @protect_as("method")
        def take_order(self, order):
            return compute_result("method")

    return results | {
        "no-arguments": take_no_arguments(),
        "one-argument": take_one_argument(order={"id": 1}),
        "defaults": take_defaults("tea"),
        "variadic": take_variadic(1, 2, 3, b=4, a=5),
        "selected-payload": take_trace_id({"id": 1}, uuid.uuid4()),
        "async": asyncio.run(take_arguments_async("tea", cents=5)),
        "method": Shop().take_order({"id": 1}),
    }


def create_middleware(middleware_class, app, store, case):
    options = {"caller": lambda request: case["caller"]} if "caller" in case else {}
    return middleware_class(app, yanagi.Idempotency(SCOPE, store=FixedTimeStore(store)), **options)


def send_wsgi_request(store, case):
    """Returns the response as `(status, headers, body in hex)`."""
    response, body, heads = case["response"], bytes.fromhex(case["body"]), []

    def run_app(environ, start_response):
        start_response(f"{response['status']} Status", [tuple(header) for header in response["headers"]])
        return [bytes.fromhex(response["body"])]

    path, _, query = case["target"].partition("?")
    environ = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in case["headers"].items()} | {
        "REQUEST_METHOD": case["method"],
        "SCRIPT_NAME": "",
        "PATH_INFO": urllib.parse.unquote(path, "latin-1"),
        "QUERY_STRING": query,
        "CONTENT_LENGTH": str(len(body)),
        "wsgi.input": io.BytesIO(body),
    }
    middleware = create_middleware(WSGIMiddleware, run_app, store, case)
    chunks = middleware(environ, lambda status, headers, exc_info=None: heads.append((status, headers)))
    content = b"".join(chunks)
    if hasattr(chunks, "close"):
        chunks.close()
    [(status, headers)] = heads
    return int(status[:3]), [list(header) for header in headers], content.hex()


def send_asgi_request(store, case):
    """Returns the response as `(status, headers, body in hex)`."""
    response, sent = case["response"], []
    incoming = [{"type": "http.request", "body": bytes.fromhex(case["body"])}]

    def encode_headers(headers):
        return [(name.encode(), value.encode("latin-1")) for name, value in headers]

    async def run_app(scope, receive, send):
        headers = encode_headers(response["headers"])
        await send({"type": "http.response.start", "status": response["status"], "headers": headers})
        await send({"type": "http.response.body", "body": bytes.fromhex(response["body"])})

    async def receive_message():
        return incoming.pop() if incoming else await asyncio.Future()

    async def send_message(message):
        sent.append(message)

    path, _, query = case["target"].partition("?")
    scope = {
        "type": "http",
        "method": case["method"],
        "path": urllib.parse.unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": encode_headers(case["headers"].items()),
    }
    asyncio.run(create_middleware(ASGIMiddleware, run_app, store, case)(scope, receive_message, send_message))
    headers = [[name.decode(), value.decode("latin-1")] for name, value in sent[0]["headers"]]
    return sent[0]["status"], headers, b"".join(message.get("body", b"") for message in sent[1:]).hex()


MIDDLEWARE = {"asgi": send_asgi_request, "wsgi": send_wsgi_request}


def process_batch(store, case):
    """Returns the ids of the failed messages, and the records that reached the handler."""
    handled = []

    def handle_record(record):
        handled.append(record)
        if record.get("body") == "fail":
            raise ConnectionError

    options = {"key": lambda record: record[case["key_field"]]} if "key_field" in case else {}
    once = yanagi.Idempotency(SCOPE, store=FixedTimeStore(store))
    handle_batch = batch_handler(once, handle_record, report_batch_item_failures=True, **options)
    failures = handle_batch({"Records": case["records"]})["batchItemFailures"]
    return [failure["itemIdentifier"] for failure in failures], handled


def write_policy_snapshot(case):
    clock, outcomes = VirtualClock(), list(case["outcomes"])
    policy = yanagi.Policy(case["document"], clock=clock, seed=7)
    while outcomes:
        call = yanagi.Call(policy)
        step = call.start(idempotent=True)
        while step.kind != "end":
            if step.kind == "attempt":
                step = call.report(step.attempt, outcomes.pop(0))
            else:
                clock.advance(step.delay)
                step = call.resume()
    if case.get("force_open"):
        policy.open()
    clock.advance(case["advance_ms"] / 1000)
    snapshot = policy.snapshot().hex()
    return {"snapshot": snapshot, "restored": restore_policy_snapshot(case, snapshot)}


def restore_policy_snapshot(case, snapshot):
    """Returns the state and a second snapshot, which exposes every field that was read."""
    policy = yanagi.Policy(case["document"], clock=VirtualClock(), seed=99)
    policy.restore(bytes.fromhex(snapshot), "0ms")
    return [policy.state, policy.snapshot().hex()]


def write_reconnect_snapshot():
    reconnect = yanagi.Reconnect(RECONNECT_DOCUMENT, clock=VirtualClock(), seed=7)
    for _ in range(3):
        reconnect.disconnected()
    snapshot = reconnect.snapshot().hex()
    return {"snapshot": snapshot, "next_delays_ms": [round(reconnect.disconnected() * 1000) for _ in range(3)]}


def run_scenario(path):
    """Runs the `no-retry` peer, whose results depend on the scenario file and not on the defaults."""
    command = [sys.executable, "-m", "yanagi.cli", "simulate", "-s", path, "--against", "no-retry", "--seeds", "1"]
    [scenario] = json.loads(subprocess.check_output([*command, "--json"]))["scenarios"]
    return scenario


# The primary and two replicas. Each step has a time in minutes, changes to the instances, and new alarms.
REMEDIATOR_STEPS = [
    {"minute": 0, "alarms": ["primary", "replica-柳", "replica-2"], "turn": False},
    {"minute": 0, "restart_fails": True, "escalation_fails": True},
    {"minute": 4},
    {"minute": 5, "changes": {"replica-柳": {"started": 5}}},
    {"minute": 16},
    {"minute": 25},
    {"minute": 26, "changes": {"replica-柳": {"alarm": "clear"}, "primary": {"alarm": "clear"}}},
    {"minute": 45},
    {"minute": 46, "changes": {"primary": {"alarm": "firing"}}, "alarms": ["primary"]},
]


def run_remediator_step(rows, step_index):
    """Runs one of REMEDIATOR_STEPS on the stored `rows`. Returns the new rows and everything observable."""
    step, restarts, escalations, changes = REMEDIATOR_STEPS[step_index], [], [], []
    instances = {name: {"alarm": "firing", "started": -60} for name in ("primary", "replica-柳", "replica-2")}
    for earlier_step in REMEDIATOR_STEPS[: step_index + 1]:
        for name, fields in earlier_step.get("changes", {}).items():
            instances[name] |= fields

    def observe_instances():
        for name, fields in instances.items():
            seconds = WRITE_TIME_MS // 1000 + fields["started"] * 60
            started = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)
            yield Instance(name=name, writer=name == "primary", health="up", alarm=fields["alarm"], started=started)

    def restart_instance(name):
        restarts.append(name)
        if step.get("restart_fails"):
            raise ConnectionError

    def record_escalation(escalation):
        escalations.append([escalation.instance, escalation.reason])
        if step.get("escalation_fails"):
            raise ConnectionError

    store = DictStore(rows)
    remediator = Remediator(
        "orders",
        store=FixedTimeStore(store, WRITE_TIME_MS + step["minute"] * 60_000),
        observe=observe_instances,
        restart=restart_instance,
        escalate=record_escalation,
    )
    episodes = remediator.episodes()
    for name in step.get("alarms", []):
        remediator.alarm(name)
    with contextlib.suppress(ConnectionError):
        changes = [list(change) for change in remediator.turn()] if step.get("turn", True) else []
    observed = {"episodes_before": episodes, "changes": changes, "restarts": restarts, "escalations": escalations}
    return {"rows": store.rows, **observed}
