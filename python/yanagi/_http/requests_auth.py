"""Runs a session's `auth` again for each retry, because a signature may be valid only once."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

from requests import PreparedRequest, Request
from requests.auth import HTTPBasicAuth
from requests.hooks import default_hooks

from .._core.http import IDEMPOTENCY_KEY

# For each signed request: its auth, and its copies from before and after it was signed.
# They are not attributes, because a pickled response includes its request.
_signings: weakref.WeakKeyDictionary[PreparedRequest, tuple[Any, PreparedRequest, PreparedRequest]]
_signings = weakref.WeakKeyDictionary()


def record_signing(
    request: Request, session_auth: Any, prepare: Callable[[Request], PreparedRequest]
) -> PreparedRequest:
    """Returns `prepare(request)`, and records what `sign_again` needs."""
    auth = request.auth or session_auth
    if not callable(auth) or type(auth) is HTTPBasicAuth:
        return prepare(request)
    unsigned: list[PreparedRequest] = []

    def sign(prepared: PreparedRequest) -> Any:
        unsigned.append(prepared.copy())
        return auth(prepared)

    request = copy.copy(request)
    request.auth = sign
    prepared = prepare(request)
    _signings[prepared] = auth, unsigned[0], prepared.copy()
    return prepared


def sign_again(request: PreparedRequest) -> PreparedRequest:
    """Returns `request` itself if it has no recorded auth, or if the caller has modified it since it was signed."""
    if (signing := _signings.get(request)) is None:
        return request
    auth, unsigned, signed = signing
    if (request.url, request.headers, request.body) != (signed.url, signed.headers, signed.body):
        return request
    # The auth may generate a key, and a retry with another key would repeat the effect.
    key_header = {IDEMPOTENCY_KEY: key} if (key := request.headers.get(IDEMPOTENCY_KEY)) else {}
    retry = unsigned.copy()
    retry.hooks = default_hooks()  # The session runs the hooks of `request`.
    retry.headers.update(key_header)
    retry.prepare_auth(auth)
    retry.headers.update(key_header)
    return retry
