"""An adapter that sends each request of a `requests.Session` under a policy.

```python
session = yanagi.requests.Session(policy)
```
"""

import weakref
from typing import TYPE_CHECKING, Any, TypedDict

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.exceptions import ChunkedEncodingError, ContentDecodingError
from urllib3.exceptions import EmptyPoolError, ProtocolError, ReadTimeoutError

from ._http.client import ClientConfig, ClientRequest, RequestCost, RequestLimitKey
from ._http.requests_auth import record_signing, sign_again
from ._http.transfer import CHUNK_SIZE, Transfer
from ._http.urllib3_connections import enforce_deadline
from ._known_errors import classify_error
from ._runtime.active_call import Permit
from ._runtime.policy import Policy

__all__ = ["Adapter", "Session", "classify"]

if TYPE_CHECKING:
    from typing_extensions import Unpack

classify = classify_error


class _PoolOptions(TypedDict, total=False):
    pool_connections: int
    pool_maxsize: int
    pool_block: bool


class Session(requests.Session):
    """A session with an `Adapter` mounted for http and https. It signs each attempt with the request's `auth`.

    A request returns its last response or raises its last error, or raises `yanagi.Rejected` if nothing was sent. POST
    and PATCH are retried only if they cannot have taken effect, or if they have an `Idempotency-Key`.

    Args:
        policy: The policy, which tracks each origin's health separately. The default is a new `Policy()`.
        cost: What each attempt is charged against `rate.cost_limit`, or a function of the request that returns it.
        limit_key: Identifies a tenant that has its own limits, or is a function of the request that returns that.

    Raises:
        ValueError: An endpoint of `policy` is not a base URL.
    """

    def __init__(
        self, policy: Policy | None = None, *, cost: RequestCost = None, limit_key: RequestLimitKey = None
    ) -> None:
        super().__init__()
        adapter = Adapter(policy, cost=cost, limit_key=limit_key)
        self.policy = adapter.policy
        for scheme in ("http://", "https://"):
            self.mount(scheme, adapter)

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """Also keeps the request's `auth`, so that each retry is signed again."""
        return record_signing(request, self.auth, super().prepare_request)


class Adapter(HTTPAdapter):
    """An adapter that sends each request under a policy. Unlike `Session`, it does not run `auth` again for a retry.

    Args:
        policy: The policy, which tracks each origin's health separately. The default is a new `Policy()`.
        cost: What each attempt is charged against `rate.cost_limit`, or a function of the request that returns it.
        limit_key: Identifies a tenant that has its own limits, or is a function of the request that returns that.

    Keyword Args:
        pool_connections: The number of connection pools to cache, as for `HTTPAdapter`.
        pool_maxsize: The maximum number of connections that each pool keeps.
        pool_block: Whether a request waits for a free connection when its pool is full.

    Raises:
        TypeError: `max_retries` is given, which would multiply the policy's attempts.
        ValueError: An endpoint of `policy` is not a base URL.
    """

    __attrs__ = [*HTTPAdapter.__attrs__, "_client", "policy"]  # noqa: RUF012

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        cost: RequestCost = None,
        limit_key: RequestLimitKey = None,
        **options: "Unpack[_PoolOptions]",
    ) -> None:
        if "max_retries" in options:
            raise TypeError("max_retries would multiply the policy's attempts; set retry.max_attempts instead")
        super().__init__(**options)
        self._client = ClientConfig(policy, _normalize_url, "status_code", cost, limit_key)
        self.policy = self._client.policy

    def send(
        self,
        request: Any,
        stream: bool = False,
        timeout: Any = None,
        verify: Any = True,
        cert: Any = None,
        proxies: Any = None,
    ) -> requests.Response:
        """Takes the arguments of `HTTPAdapter.send`, and returns the last attempt's response."""
        seekable = isinstance(request._body_position, int) and hasattr(request.body, "seek")
        replayable = seekable or isinstance(request.body, bytes | bytearray | str | None)
        has_long_body = seekable or not replayable or len(request.body or "") > CHUNK_SIZE
        headers, read_timeout = [*request.headers.items()], _get_read_timeout(timeout)
        outgoing = ClientRequest(
            self._client, request, request.method, request.url, headers, replayable, read_timeout, has_long_body
        )

        def send_request(transfer: Transfer) -> requests.Response:
            if seekable:
                requests.utils.rewind_body(request)
            signed = sign_again(request) if outgoing.attempt_count > 1 else request
            try:
                attempt_request = _build_attempt_request(outgoing, signed, transfer)
                response = HTTPAdapter.send(self, attempt_request, stream, timeout, verify, cert, proxies)
                return response if stream else _read_body(response)
            except EmptyPoolError as error:
                raise requests.ConnectTimeout(error, request=request) from error
            except requests.ConnectionError as error:
                if _is_timeout(error):
                    raise _TransferTimeout(*error.args, request=request) from error
                raise

        return outgoing.run_attempts(send_request, requests.Response.close, _release_on_close if stream else None)

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        """Returns the pool of `HTTPAdapter`, with connections that enforce the attempt's deadline."""
        pool = super().get_connection_with_tls_context(request, verify, proxies, cert)
        enforce_deadline(pool)
        return pool


def _normalize_url(url: str) -> str:
    return str(requests.Request("GET", url).prepare().url)


def _build_attempt_request(
    outgoing: ClientRequest, original: requests.PreparedRequest, transfer: Transfer
) -> requests.PreparedRequest:
    """Modifies a copy, because the session builds redirects from `original` and would leak headers to other hosts."""
    url, headers = outgoing.get_attempt_target(transfer, original.url)
    if not url and not headers:
        return original
    request = original.copy()
    request.url = url or original.url
    request.headers.update(headers)
    return request


def _get_read_timeout(timeout: object) -> object:
    if isinstance(timeout, urllib3.Timeout):
        return timeout.total or timeout.read_timeout
    return timeout[-1] if isinstance(timeout, tuple) and timeout else timeout


def _release_on_close(response: requests.Response, permit: Permit) -> None:
    """urllib3 and requests call `release_conn` when the body ends, fails or is closed."""
    if not isinstance(response.raw, urllib3.HTTPResponse):
        return permit.release()
    # A reference cycle would keep the permit of a discarded response until the next garbage collection.
    get_release_connection = weakref.WeakMethod(response.raw.release_conn)

    def release_connection() -> None:
        try:
            if release := get_release_connection():
                release()
        finally:
            permit.release()

    response.raw.release_conn = release_connection  # type: ignore[method-assign]


def _read_body(response: requests.Response) -> requests.Response:
    try:
        _ = response.content
    except BaseException as error:
        response.close()
        # requests follows a redirect whose body it cannot read.
        if not (response.is_redirect and isinstance(error, ChunkedEncodingError | ContentDecodingError)):
            raise
    return response


def _is_timeout(error: requests.ConnectionError) -> bool:
    """requests raises `ConnectionError` for a timeout while it sends the request or reads the response body."""
    cause = error.args[0] if error.args else None
    while_sending = isinstance(cause, ProtocolError) and isinstance(cause.args[-1], TimeoutError)
    return while_sending or isinstance(cause, ReadTimeoutError)


class _TransferTimeout(requests.ReadTimeout, requests.ConnectionError):
    pass
