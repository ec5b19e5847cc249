"""Clients that retry an order on any worker, with a new token each time."""

import contextlib
import dataclasses
import http.client
import itertools
import json
import random
import time

from kinds.process import HOST

ORDER_TIMEOUT_SECONDS = 120
RETRY_DELAY_SECONDS = 0.2
OTHER_CREDENTIALS = "Idempotency-Key was used with other credentials"
OUTCOME_UNKNOWN = "The outcome is unknown"
STORE_UNAVAILABLE = "The key could not be recorded"


@dataclasses.dataclass
class Order:
    user: str
    key: str
    path: str
    token_count: int = 0
    accepted_tokens: list = dataclasses.field(default_factory=list)
    receipts: list = dataclasses.field(default_factory=list)
    """The body of each 201 response."""
    suspect_processes: list = dataclasses.field(default_factory=list)
    """Each worker process that dropped a request for this order, or that had its claim left to roll back."""

    @property
    def id(self):
        return (self.user, self.key)


def send_request(worker, order, token):
    """Returns the status and the problem's title. The status is `None` if there is no response."""
    # Every user has the gateway's tokens, so only X-Forwarded-User tells two users apart.
    headers = {
        "authorization": f"Bearer gateway-{token}",
        "x-forwarded-user": order.user,
        "idempotency-key": order.key,
        "content-type": "application/json",
    }
    process = worker.process
    with contextlib.closing(http.client.HTTPConnection(HOST, worker.port, ORDER_TIMEOUT_SECONDS)) as connection:
        try:
            connection.request("POST", order.path, json.dumps({"order": order.key}), headers)
            response = connection.getresponse()
            body = response.read()
        except ConnectionRefusedError:
            return None, None
        except (ConnectionError, http.client.HTTPException):
            order.suspect_processes.append(process)
            return None, None
    if response.status == 201:
        # A worker may be killed between the head and the body.
        order.receipts.extend([json.loads(body)] if body else [])
        return (201 if body else None), None
    is_problem = body and response.headers["content-type"] == "application/problem+json"
    title = json.loads(body)["title"] if is_problem else None
    if title == STORE_UNAVAILABLE:
        order.suspect_processes.append(process)
    # A stored server error is the application's report that it lost the provider's reply.
    return response.status, OUTCOME_UNKNOWN if response.headers["idempotent-replayed"] else title


def place_order(workers, order):
    """Retries until the order succeeds or its outcome is unknown."""
    deadline, earlier_tokens, token = time.monotonic() + ORDER_TIMEOUT_SECONDS, None, 0
    while time.monotonic() < deadline:
        if earlier_tokens is None:
            token, order.token_count = order.token_count, order.token_count + 1
        status, title = send_request(random.choice(workers), order, token)
        if status == 201:
            order.accepted_tokens.append(token)
        if status == 201 or title == OUTCOME_UNKNOWN:
            return
        if title == OTHER_CREDENTIALS:
            # Without `caller`, only the token that the record has can replay it.
            earlier_tokens = earlier_tokens or itertools.cycle(order.accepted_tokens or range(order.token_count))
            token = next(earlier_tokens)
        else:
            time.sleep(RETRY_DELAY_SECONDS)
    raise TimeoutError(f"{order} did not end within {ORDER_TIMEOUT_SECONDS} s; last response: {status} {title}")
