"""Runs an operation at most once for each key."""

from ._asgi import ASGIMiddleware
from ._batch import batch_handler
from ._errors import (
    BatchFailed,
    FunctionMismatch,
    IdempotencyError,
    InFlight,
    LeaseLost,
    OutcomeUnknown,
    PayloadMismatch,
    ResultLost,
    StoreFull,
    StoreUnavailable,
)
from ._idempotency import Idempotency
from ._memory_store import Claim, MemoryStore
from ._middleware import Response
from ._options import Happened
from ._repository import UnknownRecord
from ._results import Codec
from ._run import Run, current_run
from ._wsgi import WSGIMiddleware

__all__ = [
    "ASGIMiddleware",
    "BatchFailed",
    "Claim",
    "Codec",
    "FunctionMismatch",
    "Happened",
    "Idempotency",
    "IdempotencyError",
    "InFlight",
    "LeaseLost",
    "MemoryStore",
    "OutcomeUnknown",
    "PayloadMismatch",
    "Response",
    "ResultLost",
    "Run",
    "StoreFull",
    "StoreUnavailable",
    "UnknownRecord",
    "WSGIMiddleware",
    "batch_handler",
    "current_run",
]
