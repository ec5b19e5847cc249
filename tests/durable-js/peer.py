"""The Python peer of python.test.js. Usage: `peer.py URL`. Replies to each input line `STEP SCOPE` with JSON."""

import io
import json
import sys

import psycopg
import redis

from yanagi.idempotency import Idempotency, WSGIMiddleware, batch_handler
from yanagi.stores import PostgresStore, RedisStore

URL = sys.argv[1]
STORE = (
    RedisStore(redis.Redis.from_url(URL))
    if URL.startswith("redis")
    else PostgresStore(psycopg.connect(URL, autocommit=True))
)
# Each is both a payload and a result. python.test.js has the same values in the same order.
VALUES = [
    {"\uffff": 1, "😀": [1.5, 1e-7, 1e21, -0.1], "10": None, "9": True, "é": '"\\\n\x1f\x7f\u2028'},
    [2**53 + 1, -(2**70), 2**53 - 1],
    "text",
    b"\x00\xff\n",
]


def run_records(once):
    """Return the keys whose handler ran. Every other key must replay its own value."""
    executed = []
    for key, value in enumerate(VALUES):
        result = once.run(key, lambda key=key, value=value: executed.append(key) or value, payload=value)
        assert result == value, (result, value)
    assert once.run("nothing é", lambda: executed.append("nothing")) is None
    return executed


def send_request(once):
    def handle_request(_environ, start_response):
        start_response("201 Created", [("X-From", "python caf\xe9"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
        return [b"\n\xff"]

    environ = {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": "/orders/caf\xc3\xa9 1",
        "QUERY_STRING": "a=%20b",
        "CONTENT_LENGTH": "3",
        "HTTP_AUTHORIZATION": "Bearer \xe9",
        "HTTP_IDEMPOTENCY_KEY": '"k 1"',
        "wsgi.input": io.BytesIO(b"tea"),
    }
    head = []
    body = b"".join(WSGIMiddleware(handle_request, once)(environ, lambda *args: head.extend(args)))
    return {"status": int(head[0][:3]), "headers": head[1], "body": list(body)}


def run_batch(once):
    executed = []
    kinesis_record = {"eventSourceARN": "arn", "eventID": "shard:1", "kinesis": {"sequenceNumber": "1", "data": "/wA="}}
    report = batch_handler(once, executed.append)({"Records": [{"messageId": "m", "body": "é"}, kinesis_record]})
    return {"run_count": len(executed), **report}


def create_unknown(once):
    try:
        once.run("python é", lambda: 1 / 0)
    except ZeroDivisionError:
        return None


def resolve_unknown(once):
    return [record.key for record in once.unknown() if once.resolve(record, "resolved")]


STEPS = {step.__name__: step for step in (run_records, send_request, run_batch, create_unknown, resolve_unknown)}

print("ready", flush=True)
for line in sys.stdin:
    step, scope = line.split()
    print(json.dumps(STEPS[step](Idempotency(scope, store=STORE))), flush=True)
