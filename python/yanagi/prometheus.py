"""A collector for `prometheus_client`.

```python
prometheus_client.REGISTRY.register(yanagi.prometheus.Collector())
```
"""

from collections.abc import Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ._runtime.health import validate_policies
from ._runtime.metrics import COUNTERS, GAUGES, Samples, read_samples
from ._runtime.policy import Policy

__all__ = ["Collector"]


class Collector(registry.Collector):
    """Reads the counters and gauges of policies at each scrape, so it adds no work to a call.

    Args:
        policies: The policies to export. The default is every policy in the process, including later ones.

    Raises:
        TypeError: An argument is not a `Policy`.
    """

    def __init__(self, *policies: Policy) -> None:
        self._policies = validate_policies(policies)

    def describe(self) -> Iterator[Metric]:
        """Returns the metrics without samples, so that a registry can reject duplicate names."""
        return _build_families({})

    def collect(self) -> Iterator[Metric]:
        """Returns the metrics with their current samples."""
        return _build_families(read_samples(self._policies))


def _build_families(samples: Samples) -> Iterator[Metric]:
    for metric in COUNTERS + GAUGES:
        family_class = CounterMetricFamily if metric in COUNTERS else GaugeMetricFamily
        label_names = ["policy", metric.label] if metric.label else ["policy"]
        family = family_class(metric.name.replace(".", "_"), metric.description, labels=label_names)
        for labels, value in samples.get(metric, {}).items():
            family.add_metric(labels, value)
        yield family
