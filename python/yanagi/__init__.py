"""Retries, budgets, circuit breakers, deadlines and idempotency on one Rust engine."""

from ._core import Ending, Report, Ticket
from ._core import __version__ as __version__

# The submodules are omitted, because a star import must not load their optional dependencies.
__all__ = [
    "Attempt",
    "Backoff",
    "Breaker",
    "Budget",
    "Call",
    "CircuitOpen",
    "Clock",
    "ConfigError",
    "CurrentAttempt",
    "DeadlineExceeded",
    "Ending",
    "Endpoint",
    "Event",
    "Idempotency",
    "MemoryStore",
    "Overloaded",
    "Policy",
    "RateLimited",
    "Reconnect",
    "Rejected",
    "Remediator",
    "Report",
    "SQLiteStore",
    "Step",
    "Ticket",
    "classify_error",
    "correct_cost",
    "current_attempt",
    "deadline",
    "detached",
    "ending",
    "get_health",
    "listen",
    "remaining",
    "request_id",
]

# The module of each name that is imported on first use.
_LAZY_NAMES = {
    "Attempt": "_runtime.attempts",
    "Backoff": "_runtime.components",
    "Breaker": "_runtime.components",
    "Budget": "_runtime.components",
    "Reconnect": "_runtime.components",
    "Call": "_runtime.step_loop",
    "CurrentAttempt": "_runtime.scopes",
    "current_attempt": "_runtime.scopes",
    "deadline": "_runtime.scopes",
    "detached": "_runtime.scopes",
    "remaining": "_runtime.scopes",
    "request_id": "_runtime.scopes",
    "classify_error": "_known_errors",
    "correct_cost": "_runtime.limits",
    "Endpoint": "_runtime.endpoints",
    "get_health": "_runtime.health",
    "Policy": "_runtime.policy",
    "listen": "_runtime.policy",
    "ending": "_runtime.endings",
    "CircuitOpen": "errors",
    "ConfigError": "errors",
    "DeadlineExceeded": "errors",
    "Overloaded": "errors",
    "RateLimited": "errors",
    "Rejected": "errors",
    "Remediator": "remediator",
    "Clock": "events",
    "Event": "events",
    "Step": "events",
    "Idempotency": "idempotency",
    "MemoryStore": "idempotency",
    "SQLiteStore": "stores",
}
_SUBMODULES = {
    "idempotency",
    "recovery",
    "settings",
    "stores",
    "aiohttp",
    "asgi",
    "aws",
    "botocore",
    "django",
    "remediator",
    "sqlalchemy",
    "grpc",
    "httpx",
    "httpx2",
    "logging",
    "opentelemetry",
    "prometheus",
    "requests",
    "testing",
    "wsgi",
}

TYPE_CHECKING = False  # Importing `typing` would take longer than importing all of yanagi.
if TYPE_CHECKING:
    from . import aiohttp as aiohttp
    from . import asgi as asgi
    from . import aws as aws
    from . import botocore as botocore
    from . import django as django
    from . import grpc as grpc
    from . import httpx as httpx
    from . import httpx2 as httpx2
    from . import idempotency as idempotency
    from . import logging as logging
    from . import opentelemetry as opentelemetry
    from . import prometheus as prometheus
    from . import recovery as recovery
    from . import remediator as remediator
    from . import requests as requests
    from . import settings as settings
    from . import sqlalchemy as sqlalchemy
    from . import stores as stores
    from . import testing as testing
    from . import wsgi as wsgi
    from ._known_errors import classify_error
    from ._runtime.attempts import Attempt
    from ._runtime.components import Backoff, Breaker, Budget, Reconnect
    from ._runtime.endings import ending
    from ._runtime.endpoints import Endpoint
    from ._runtime.health import get_health
    from ._runtime.limits import correct_cost
    from ._runtime.policy import Policy, listen
    from ._runtime.scopes import CurrentAttempt, current_attempt, deadline, detached, remaining, request_id
    from ._runtime.step_loop import Call
    from .errors import CircuitOpen, ConfigError, DeadlineExceeded, Overloaded, RateLimited, Rejected
    from .events import Clock, Event, Step
    from .idempotency import Idempotency, MemoryStore
    from .remediator import Remediator
    from .stores import SQLiteStore
else:

    def __getattr__(name):
        from importlib import import_module

        if name in _SUBMODULES:
            return import_module(f"yanagi.{name}")
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'yanagi' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"yanagi.{_LAZY_NAMES[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *_LAZY_NAMES, *_SUBMODULES})
