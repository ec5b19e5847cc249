"""Logs events through the standard `logging` module.

    yanagi.listen(yanagi.logging.Listener())

A record contains an error's type and a response's status, but not their text, which may include credentials.
"""

import logging
from typing import Any

from ._runtime.event_attributes import to_attributes
from .events import Event

__all__ = ["Listener"]


class Listener:
    """Logs retries and rejections at INFO, failed calls and an opening breaker at WARNING, and the rest at DEBUG.

    Pass it to `yanagi.listen` or `Policy.listen`. Each record has the event's fields as a dict in its `yanagi`
    attribute.

    Args:
        logger: The logger to write to. The default is the one named "yanagi".
    """

    def __init__(self, logger: logging.Logger | None = None) -> None:
        self.logger = logger or logging.getLogger("yanagi")

    def __call__(self, event: Event) -> None:
        level = _select_level(event)
        if self.logger.isEnabledFor(level):
            fields = to_attributes(event)
            subject = " ".join(filter(None, [event.policy, event.origin]))
            request = f" [{event.request_id}]" if event.request_id else ""
            self.logger.log(
                level, "%s: %s%s", subject, _format_message(event, fields), request, extra={"yanagi": fields}
            )


def _select_level(event: Event) -> int:
    if event.kind == "breaker":
        return logging.WARNING if event.state == "open" else logging.INFO
    if event.ending and event.ending.reason not in ("success", "permanent", "cancelled"):
        return logging.WARNING if event.ending.attempts else logging.INFO
    return logging.INFO if event.kind == "wait" and event.attempt else logging.DEBUG


def _format_message(event: Event, fields: dict[str, Any]) -> str:
    failure = fields.get("error") or (f"status {fields['status']}" if "status" in fields else None)
    failure_suffix = f" after {failure}" if failure else ""
    if event.kind == "breaker":
        return f"breaker state changed from {event.previous} to {event.state}"
    if event.kind == "attempt":
        return f"starting attempt {event.attempt}"
    if event.kind == "wait":
        duration = "" if event.delay is None or event.cause == "queue" else f" {event.delay:g} s"
        return f"waiting{duration} ({event.cause}) before attempt {event.attempt + 1}{failure_suffix}"
    if event.attempt == 0:
        return f"rejected ({fields['reason']})"
    return f"ended ({fields['reason']}) on attempt {event.attempt}{failure_suffix}"
