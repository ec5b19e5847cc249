"""Reads the status of a grpcio error, without importing grpcio."""

from typing import Any

from .._core import Report
from .._core.grpc import PUSHBACK, classify_status


def classify_rpc_error(error: Any, last: bool = False) -> Report | None:
    """Returns the report for a `grpc.RpcError`, or None if it has no status. `last` forbids a retry."""
    try:
        code, details, trailers = error.code().name, error.details(), error.trailing_metadata()
    except AttributeError:  # The base class has no methods.
        return None
    pushback = next((value for key, value in trailers or () if key == PUSHBACK), None)
    return classify_status(code, details or "", pushback, last)
