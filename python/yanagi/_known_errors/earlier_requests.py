"""Detects the requests that a client sent before the one that failed: redirects, and its own retries.

No client records these on a connection error, so they are read from the local variables of its frames. If a listed
function lacks its variable, an earlier request is assumed.
"""

from __future__ import annotations

from .._core.http import SDK_RETRY_COUNT, is_redirect_after_write, is_sdk_retry
from .tracebacks import identify_frame, list_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # By package and function: a predicate on the function's local variables.
    _Predicates = dict[tuple[str, str], Callable[[Any], bool]]


def _has_redirect_after_write(history: Any) -> bool:
    return any(
        is_redirect_after_write(response.status, response.method)
        if hasattr(response, "method")
        else is_redirect_after_write(response.status_code, response.request.method)
        for response in history
    )


_REDIRECTS: _Predicates = {
    ("httpx", "_send_handling_redirects"): lambda names: _has_redirect_after_write(names["history"]),
    ("httpx2", "_send_handling_redirects"): lambda names: _has_redirect_after_write(names["history"]),
    ("requests", "resolve_redirects"): lambda names: _has_redirect_after_write([*names["hist"], names["resp"]]),
    ("aiohttp", "_request"): lambda names: _has_redirect_after_write(names["history"]),
    ("urllib", "http_error_302"): lambda names: is_redirect_after_write(names["code"], names["req"].get_method()),
}
_RETRIES: _Predicates = {
    ("botocore", "_send_request"): lambda names: names["attempts"] > 1,
    ("aiobotocore", "_send_request"): lambda names: names["attempts"] > 1,
    ("urllib3", "urlopen"): lambda names: bool(getattr(names.get("retries"), "history", None)),
    ("redis", "call_with_retry"): lambda names: names["failures"] > 1,
}


def was_redirected_after_write(errors: list[BaseException], response: object) -> bool:
    """Whether a request that may write was answered with a redirect, before `errors` or `response` occurred."""
    return _has_redirect_after_write(getattr(response, "history", ())) or _matches_frame(errors, _REDIRECTS)


def was_retried(errors: list[BaseException], response: Any) -> bool:
    """Whether the client has retried by itself. `response` is None, a client's response, or botocore's dict."""
    if isinstance(response, dict):
        return bool(response.get("ResponseMetadata", {}).get("RetryAttempts"))
    if getattr(getattr(getattr(response, "raw", None), "retries", None), "history", None):
        return True
    for source in (response, *errors):
        # httpx's `request` property raises if it is unset.
        fields = getattr(source, "__dict__", {})
        headers = getattr(fields.get("_request") or fields.get("request"), "headers", None)
        if headers and is_sdk_retry(str(headers.get(SDK_RETRY_COUNT))):
            return True
    return _matches_frame(errors, _RETRIES)


def _matches_frame(errors: list[BaseException], predicates: _Predicates) -> bool:
    for error in errors:
        for frame in list_frames(error):
            try:
                if (predicate := predicates.get(identify_frame(frame))) and predicate(frame.f_locals):
                    return True
            except KeyError:
                return True
    return False
