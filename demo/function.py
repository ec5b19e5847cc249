"""The Python client. It takes the same arguments and input as device.c."""

import contextlib
import sys

import httpx

import yanagi
from yanagi.events import Event


def print_event(event: Event) -> None:
    if event.ending:
        print("end", event.ending.reason, flush=True)
    elif event.delay is not None:
        print("wait", round(event.delay * 1000), flush=True)
    else:
        print(event.kind, event.state or event.attempt, flush=True)


policy = yanagi.Policy.load(sys.argv[1], seed=int(sys.argv[2]))
policy.listen(print_event)
print(policy.fingerprint, flush=True)

with httpx.Client(transport=yanagi.httpx.Transport(policy)) as client:
    for line in sys.stdin:
        method, url, *keys = line.split()
        with contextlib.suppress(httpx.TransportError, yanagi.Rejected):
            client.request(method, url, headers=[("Idempotency-Key", key) for key in keys])
