"""Records events as OpenTelemetry metrics and span events, and observes the state of policies as gauges.

```python
yanagi.listen(yanagi.opentelemetry.Listener())
yanagi.opentelemetry.register_gauges()
```
"""

import functools
from collections.abc import Iterator

from opentelemetry import metrics, trace

from ._core import MAX_ORIGIN_LABELS, __version__
from ._runtime.event_attributes import to_attributes
from ._runtime.health import validate_policies
from ._runtime.metrics import GAUGES, Metric, read_samples
from ._runtime.policy import Policy
from .events import Event

__all__ = ["Listener", "register_gauges"]

_DURATION_BOUNDARIES_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
# The fields whose cardinality is low enough for metric attributes.
_LABELS = ("policy", "origin", "cause", "reason", "state")


class Listener:
    """Records events as metrics, and as events of the current span. Pass it to `yanagi.listen` or `Policy.listen`.

    It exports an error's type and a URL's origin, but never an error's text or a URL's path.

    Args:
        meter_provider: The provider of the meter. The default is the global one.
    """

    def __init__(self, meter_provider: metrics.MeterProvider | None = None) -> None:
        meter = metrics.get_meter("yanagi", __version__, meter_provider)
        self._origins: set[str] = set()
        self._counters = {
            "attempt": meter.create_counter("yanagi.attempts", "{attempt}", "Attempts started, hedges included"),
            "wait": meter.create_counter("yanagi.waits", "{wait}", "Waits before an attempt"),
            "end": meter.create_counter("yanagi.calls", "{call}", "Calls ended"),
            "breaker": meter.create_counter("yanagi.breaker.changes", "{change}", "Changes of a breaker's state"),
        }
        self._duration = meter.create_histogram(
            "yanagi.call.duration",
            "s",
            "The time of whole calls",
            explicit_bucket_boundaries_advisory=_DURATION_BOUNDARIES_SECONDS,
        )

    def __call__(self, event: Event) -> None:
        fields = to_attributes(event)
        labels = {f"yanagi.{name}": fields[name] for name in _LABELS if name in fields}
        if event.origin and event.origin not in self._origins:
            if len(self._origins) < MAX_ORIGIN_LABELS:
                self._origins.add(event.origin)
            else:
                labels["yanagi.origin"] = "other"
        self._counters[event.kind].add(1, labels)
        if event.kind == "end":
            self._duration.record(event.elapsed, labels)
        # A span holds a limited number of events, so a successful first attempt adds none.
        is_first_attempt_success = event.attempt == 1 and (event.kind == "attempt" or fields.get("reason") == "success")
        if not is_first_attempt_success and (span := trace.get_current_span()).is_recording():
            attributes = {f"yanagi.{name}": value for name, value in fields.items() if name != "kind"}
            span.add_event(f"yanagi.{event.kind}", attributes)


def register_gauges(*policies: Policy, meter_provider: metrics.MeterProvider | None = None) -> None:
    """Registers gauges for breaker state, health, budget tokens, permits and queue depth.

    They are read when metrics are collected, so they add no work to a call. Call this once for each provider: the
    OpenTelemetry SDK ignores a second registration of an instrument.

    Args:
        policies: The policies to observe. The default is every policy in the process, including later ones.
        meter_provider: The default is the global provider.

    Raises:
        TypeError: An argument is not a `Policy`.
    """
    selected = validate_policies(policies)
    meter = metrics.get_meter("yanagi", __version__, meter_provider)

    def observe_gauge(gauge: Metric, _options: metrics.CallbackOptions) -> Iterator[metrics.Observation]:
        for labels, value in read_samples(selected)[gauge].items():
            names = ("yanagi.policy", f"yanagi.{gauge.label}")
            yield metrics.Observation(value, dict(zip(names, labels, strict=False)))

    for gauge in GAUGES:
        callback = functools.partial(observe_gauge, gauge)
        meter.create_observable_gauge(gauge.name, [callback], gauge.unit, gauge.description)
