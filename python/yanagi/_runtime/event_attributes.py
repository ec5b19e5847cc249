"""Selects the fields of an event that are safe to export."""

from ..events import Event

_COPIED_FIELDS = ("kind", "policy", "origin", "request_id", "timeout", "delay", "cause", "previous", "state")


def to_attributes(event: Event) -> dict[str, str | int | float]:
    """Omits results, endpoints and error messages, any of which may contain credentials."""
    fields = {name: getattr(event, name) for name in _COPIED_FIELDS}
    if event.kind != "breaker":
        fields |= {"attempt": event.attempt, "elapsed": event.elapsed}
    if event.ending:
        fields |= {"reason": event.ending.reason, "retry_after": event.ending.retry_after}
    if event.kind != "attempt":
        status = getattr(event.result, "status_code", None) or getattr(event.result, "status", None)
        fields["status"] = status if isinstance(status, int) else None
        fields["error"] = None if event.error is None else type(event.error).__qualname__
    return {name: value for name, value in fields.items() if value is not None}
