"""botocore's retry handler as a contender. It returns its delays and reads no clock, so it runs unmodified."""

import random
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.endpoint import DEFAULT_TIMEOUT
from botocore.exceptions import ReadTimeoutError
from botocore.hooks import HierarchicalEmitter
from botocore.model import ServiceId
from botocore.retries.standard import register_retry_handler

from .._core.cli import Contender

DESCRIPTION = f"botocore {version('botocore')}, in its standard retry mode"
_QUOTA_COST_KEY = "retry_quota_capacity"
_OK_RESPONSE = AWSResponse("", 200, {}, None)
_OPERATION = SimpleNamespace(name="Call", error_shapes=[], service_model=SimpleNamespace(service_name="service"))


def create_contender() -> Contender:
    return Contender.from_python_strategy(_BotocoreStrategy, DEFAULT_TIMEOUT * 1000)


class _BotocoreStrategy:
    """botocore's retry event hooks, registered on a stub client that does no network I/O."""

    def __init__(self, seed: int) -> None:
        # botocore takes its jitter from the global `random` generator.
        random.seed(seed)
        self._events = HierarchicalEmitter()
        model = SimpleNamespace(service_id=ServiceId("service"))
        register_retry_handler(SimpleNamespace(meta=SimpleNamespace(events=self._events, service_model=model)))

    def record_success(self, cost: float) -> None:
        self._events.emit("after-call.service", context=_create_context(cost), http_response=_OK_RESPONSE)

    def record_failure(
        self, attempts: int, status: int | None, hint_ms: int | None, cost: float
    ) -> tuple[int | None, float]:
        headers = {} if hint_ms is None else {"x-amz-retry-after": str(hint_ms)}
        context = _create_context(cost)
        [(_, delay)] = self._events.emit(
            "needs-retry.service",
            response=(AWSResponse("", status, headers, None), {}) if status else None,
            caught_exception=None if status else ReadTimeoutError(endpoint_url=""),
            attempts=attempts,
            operation=_OPERATION,
            request_dict={"context": context},
        )
        return None if delay is None else round(delay * 1000), context.get(_QUOTA_COST_KEY, 0)


def _create_context(cost: float) -> dict[str, Any]:
    return {_QUOTA_COST_KEY: cost} if cost else {}
