"""The I/O loop of one exchange."""

from __future__ import annotations

from .._runtime.clocks import read_clock_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._core.fleet import Members, _ExchangeId
    from .._runtime.steps import Steps
    from ..events import Clock
    from ..stores import Store


def run_exchange(members: Members, exchange: _ExchangeId, store: Store, clock: Clock | None) -> Steps[None]:
    """Sends each request of `exchange`, and raises the store's errors. A custom `clock` is also the records' clock."""
    if store.is_clock_stale():
        yield store.synchronize_clock()
    while True:
        store_now_ms, now_ms = store.now(), read_clock_ms(clock)
        if (swap := members.poll_request(exchange, now_ms, store_now_ms if clock is None else now_ms)) is None:
            return
        key, expected, new, lifetime_ms = swap
        previous = yield store.swap(key, expected, new, None if lifetime_ms is None else store_now_ms + lifetime_ms)
        members.handle_reply(exchange, None if previous is None else bytes(previous), read_clock_ms(clock))
