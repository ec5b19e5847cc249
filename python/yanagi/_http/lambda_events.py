"""The HTTP event and result formats of API Gateway, function URLs and Application Load Balancers."""

from __future__ import annotations

from .server import get_marker_headers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._core.http import Reply


def get_http_method(event: object) -> str | None:
    """Returns None unless `event` expects an HTTP response."""
    # The events of authorizers and Bedrock agents have a method, but their results have other formats.
    if not isinstance(event, dict) or event.get("type") == "REQUEST" or "actionGroup" in event:
        return None
    method = event.get("httpMethod") or _get_dict(_get_dict(event, "requestContext"), "http").get("method")
    return method if isinstance(method, str) else None


def read_headers(event_or_result: Any) -> dict[str, str]:
    """Returns the headers by lowercase name, with repeated values joined."""
    headers = _get_dict(event_or_result, "headers") | _get_dict(event_or_result, "multiValueHeaders")
    return {
        name.lower(): ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in headers.items()
        if value is not None
    }


def get_status(result: object) -> int | None:
    status = result.get("statusCode") if isinstance(result, dict) else None
    return status if isinstance(status, int) and 100 <= status <= 999 else None


def amend_result(event: Any, result: Any, reply: Reply | None) -> Any:
    """Returns a copy of `result` with the middleware's marker, and the status and headers of `reply`."""
    headers = get_marker_headers(read_headers(result))
    if reply:
        result, headers = {**result, "statusCode": reply.status}, reply.headers + headers
    # A load balancer that sends `multiValueHeaders` ignores `headers` in the result.
    if "elb" in _get_dict(event, "requestContext") and event.get("multiValueHeaders") is not None:
        added_headers = {name: [value] for name, value in headers}
        return result | {"multiValueHeaders": _get_dict(result, "multiValueHeaders") | added_headers}
    return result | {"headers": _get_dict(result, "headers") | dict(headers)}


def build_result(event: Any, reply: Reply) -> Any:
    return amend_result(event, {"body": reply.body, "isBase64Encoded": False}, reply)


def _get_dict(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}
