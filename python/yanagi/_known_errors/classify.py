"""Reads an error's status or code, and asks the core for its report."""

from __future__ import annotations

import time

from .._core import http
from .earlier_requests import was_redirected_after_write, was_retried
from .kinds import find_class_kind, list_causes
from .tracebacks import identify_frame, list_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._core import Report


def classify_error(result_or_error: object) -> Report | None:
    """Classifies the result of a function that makes one request. Pass it as `classify=`.

    It knows the errors of the standard library, httpx, httpx2, requests, aiohttp, botocore, grpc, redis, psycopg,
    pymysql and the OpenAI and Anthropic SDKs, and any error that was raised `from` one of them.

    Args:
        result_or_error: An error, or the function's result. The response of an HTTP client is classified by its
            status and headers.

    Returns:
        The report, or None for any other result and for an unknown error, which is then not retried.
    """
    return classify_with_aws_status(result_or_error, _resolve_aws_status)


def classify_with_aws_status(result_or_error: object, resolve_aws_status: Callable[[Any], int]) -> Report | None:
    """`resolve_aws_status` returns the HTTP status to classify for a botocore `ClientError`."""
    source: Any = result_or_error
    errors: list[BaseException] = []
    if isinstance(source, BaseException):
        errors, kinds = list_causes(source)
        if (index := http.select_cause(kinds)) is None:
            return None
        source, kind = errors[index], str(kinds[index])
    elif (kind := str(find_class_kind(type(source)))) != "http":  # type: ignore[arg-type]
        return None
    response = getattr(source, "response", source) if kind in ("http", "aws") else None
    if kind == "http":
        report = None if response is None else _classify_http_response(response)
    elif kind == "aws":
        report = _classify_aws_error(source, resolve_aws_status(source))
    elif kind == "grpc":
        from .._grpc.status import classify_rpc_error

        report = classify_rpc_error(source)
    else:
        report = http.classify_error_kind(kind) or _classify_sql_error(source, kind)
    if report is None or report.outcome == "success":
        return report
    is_spent = was_retried(errors, response)
    if is_spent or was_redirected_after_write(errors, response):
        return http.classify_after_earlier_request(report, is_spent)
    return report


def classify_response(
    status: int, headers: Any, classify: Callable[[int, list[Any], int], Report] = http.classify_by_default_policy
) -> Report:
    """`headers` is a mapping, whose names may have any case."""
    values = {name.lower(): value for name, value in headers.items()} if http.needs_response_headers(status) else {}
    return classify(status, [*map(values.get, http.RESPONSE_HEADERS)], time.time_ns() // 1_000_000)


def _classify_http_response(response: Any) -> Report:
    status = getattr(response, "status_code", None) or getattr(response, "status", None) or 0
    return classify_response(status, response.headers or {})


def _resolve_aws_status(error: Any) -> int:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return http.resolve_aws_status(error.response.get("Error", {}).get("Code") or "", status)


def _classify_aws_error(error: Any, status: int) -> Report:
    headers = error.response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return classify_response(status, {"retry-after-ms": headers.get("x-amz-retry-after")} | headers)


def _classify_sql_error(error: BaseException, dialect: str) -> Report | None:
    from .._database.drivers import get_error_code, parse_connect_error  # It imports asyncio.

    frames = map(identify_frame, list_frames(error))
    if any(function == "connect" and http.find_error_kind(package, "Error") for package, function in frames):
        return http.classify_sql_error(dialect, *parse_connect_error(error), True)
    # A PostgreSQL driver has no code for a lost connection.
    code = get_error_code(error)
    return http.classify_sql_error(dialect, code, not code and type(error).__name__ == "OperationalError", False)
