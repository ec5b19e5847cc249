"""Clients that send each httpx request under a policy.

```python
client = yanagi.httpx.Client(policy, base_url="https://stock.example.com")
```
"""

import httpx

from ._http.httpx_clients import AsyncClientMixin, AsyncTransportMixin, ClientMixin, TransportMixin
from ._http.httpx_library import Library
from ._known_errors import classify_error

__all__ = ["AsyncClient", "AsyncTransport", "AttemptTimeout", "Client", "Transport", "classify"]

classify = classify_error


class AttemptTimeout(httpx.ReadTimeout, TimeoutError):
    """An async attempt was cancelled because its timeout expired."""


_LIBRARY = Library(httpx, AttemptTimeout)


class Client(ClientMixin, httpx.Client):
    """An `httpx.Client` that sends each request under a policy, through any proxy or mounted transport.

    A request returns its last response or raises its last error, or raises `yanagi.Rejected` if nothing was sent. POST
    and PATCH are retried only if they cannot have taken effect, or if they have an `Idempotency-Key`.

    Args:
        policy: The policy, which tracks each origin's health separately. The default is a new `Policy()`.
        cost: What each attempt is charged against `rate.cost_limit`, or a function of the request that returns it.
        limit_key: Identifies a tenant that has its own limits, or is a function of the request that returns that.
        **options: Any option of `httpx.Client`. A custom `auth` runs again for each retry.

    Raises:
        TypeError: An option mixes the classes of httpx and httpx2.
        ValueError: An endpoint of `policy` is not a base URL.
    """

    _library = _LIBRARY


class AsyncClient(AsyncClientMixin, httpx.AsyncClient):
    """An `httpx.AsyncClient` that sends each request under a policy, on asyncio. It supports hedging.

    A request returns its last response or raises its last error, or raises `yanagi.Rejected` if nothing was sent. POST
    and PATCH are retried only if they cannot have taken effect, or if they have an `Idempotency-Key`.

    Args:
        policy: The policy, which tracks each origin's health separately. The default is a new `Policy()`.
        cost: What each attempt is charged against `rate.cost_limit`, or a function of the request that returns it.
        limit_key: Identifies a tenant that has its own limits, or is a function of the request that returns that.
        **options: Any option of `httpx.AsyncClient`. A custom `auth` runs again for each retry.

    Raises:
        TypeError: An option mixes the classes of httpx and httpx2.
        ValueError: An endpoint of `policy` is not a base URL.
    """

    _library = _LIBRARY


class Transport(TransportMixin, httpx.BaseTransport):
    """A transport for an `httpx.Client` that another library constructs. Otherwise prefer `Client`.

    It cannot see that client's `verify`, `limits`, `proxy` or `auth`, so set those on the inner `transport`.

    Args:
        policy: The policy, which tracks each origin's health separately. The default is a new `Policy()`.
        transport: The transport that sends each attempt. The default is httpx's, with the proxy variables applied.
        cost: What each attempt is charged against `rate.cost_limit`, or a function of the request that returns it.
        limit_key: Identifies a tenant that has its own limits, or is a function of the request that returns that.

    Raises:
        TypeError: `transport` mixes the classes of httpx and httpx2.
        ValueError: An endpoint of `policy` is not a base URL.
    """

    _library = _LIBRARY


class AsyncTransport(AsyncTransportMixin, httpx.AsyncBaseTransport):
    """A transport for an `httpx.AsyncClient` that another library constructs. Otherwise prefer `AsyncClient`.

    It cannot see that client's `verify`, `limits`, `proxy` or `auth`, so set those on the inner `transport`.

    Args:
        policy: The policy, which tracks each origin's health separately. The default is a new `Policy()`.
        transport: The transport that sends each attempt. The default is httpx's, with the proxy variables applied.
        cost: What each attempt is charged against `rate.cost_limit`, or a function of the request that returns it.
        limit_key: Identifies a tenant that has its own limits, or is a function of the request that returns that.

    Raises:
        TypeError: `transport` mixes the classes of httpx and httpx2.
        ValueError: An endpoint of `policy` is not a base URL.
    """

    _library = _LIBRARY
