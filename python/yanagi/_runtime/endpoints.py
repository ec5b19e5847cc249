"""The endpoints among which a policy distributes attempts."""

from __future__ import annotations

import operator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Endpoint:
    """A destination for attempts, for the `endpoints` keyword of `Policy`.

    Args:
        address: A base URL for the HTTP clients, or any object that your own code reads from
            `current_attempt().endpoint`.
        weight: Its share of the traffic among endpoints of its priority, from 1 to 65535. The default is 1.
        priority: From 0, the default, to 255. It receives traffic only when no endpoint with a lower number can.
        zone: Its failure domain. A retry or a hedge goes to another zone if there is one.
        read_only: It serves only calls with `read_only=True`, and GET, HEAD, OPTIONS and QUERY requests.

    Raises:
        TypeError: An argument has another type.
        ValueError: `weight` or `priority` is out of range.
    """

    __slots__ = ("_fields",)

    def __init__(
        self,
        address: Any,
        weight: int | None = None,
        priority: int | None = None,
        zone: str | None = None,
        read_only: bool = False,
    ) -> None:
        _validate_range("weight", weight, 1, 65535)
        _validate_range("priority", priority, 0, 255)
        if not isinstance(zone, str | None):
            raise TypeError(f"zone: expected a string or None, not {zone!r}")
        if not isinstance(read_only, bool):
            raise TypeError(f"read_only: expected a bool, not {read_only!r}")
        self._fields = address, weight, priority, zone, read_only

    @property
    def address(self) -> Any:
        """The base URL or other object that identifies the destination."""
        return self._fields[0]

    @property
    def weight(self) -> int | None:
        """Its share of the traffic, or None for the default of 1."""
        return self._fields[1]

    @property
    def priority(self) -> int | None:
        """Its priority, where lower numbers are preferred, or None for the default of 0."""
        return self._fields[2]

    @property
    def zone(self) -> str | None:
        """Its failure domain, or None."""
        return self._fields[3]

    @property
    def read_only(self) -> bool:
        """Whether it serves only calls that read."""
        return self._fields[4]

    def __reduce__(self) -> tuple[Any, ...]:
        return Endpoint, self._fields


def _validate_range(parameter: str, value: int | None, minimum: int, maximum: int) -> None:
    if value is not None and not minimum <= operator.index(value) <= maximum:
        raise ValueError(f"{parameter}: {value} is outside the range {minimum} to {maximum}")


def pop_endpoints(sections: Any) -> tuple[Endpoint, ...] | None:
    """Removes the `endpoints` keyword if it is a list of endpoints, and leaves it if it is the document's section."""
    if not isinstance(sections.get("endpoints"), (list, tuple, set, frozenset)):
        return None
    items = sections.pop("endpoints")
    if any(item is None for item in items):
        raise TypeError("endpoints: None is not an address")
    return tuple(item if isinstance(item, Endpoint) else Endpoint(item) for item in items)


def to_native_endpoints(endpoints: tuple[Endpoint, ...]) -> list[tuple[int | None, int | None, int, bool]]:
    """The core identifies a zone by a number: here, the index of its first endpoint."""
    zones = [endpoint.zone for endpoint in endpoints]
    return [(item.weight, item.priority, zones.index(item.zone), item.read_only) for item in endpoints]
