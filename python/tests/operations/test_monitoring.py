"""Health checks, the Prometheus collector and the OpenTelemetry gauges."""

import gc
import json
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import yanagi

ROOT = Path(__file__).parents[3]
HEALTH = json.loads((ROOT / "tests/conformance/operations/health.json").read_text())
MANUAL = (ROOT / "docs/reference/telemetry.md").read_text()


def scrape_samples(*policies):
    registry = CollectorRegistry()
    registry.register(yanagi.prometheus.Collector(*policies))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = [sample for family in families for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(values) == len(samples)
    return values


def create_busy_policy():
    """One call has failed twice, one holds the only permit and two are queued."""
    policy = yanagi.Policy(name="stock", retry={"max_attempts": 2}, budget={"per_second": 0}, concurrency={"max": 1})
    with pytest.raises(ZeroDivisionError):
        policy.protect(on=ZeroDivisionError)(lambda: 1 / 0)()
    for _ in range(3):
        yanagi.Call(policy).start()
    return policy


@pytest.mark.parametrize("name", HEALTH["scenarios"])
def test_health_scenario(name, yanagi_clock):
    policy = yanagi.Policy(HEALTH["policy"])
    for action, *arguments in HEALTH["scenarios"][name]:
        if action == "call":
            outcome, *origin = arguments
            call = yanagi.Call(policy.for_origin(*origin) if origin else policy)
            assert call.start().kind == "attempt"
            if outcome:
                call.report(1, outcome)
        elif action == "advance":
            yanagi_clock.sleep(arguments[0] / 1000)
        elif action == "expect":
            health = yanagi.get_health(policy)
            assert [health["healthy"], *health["policies"][0]["unhealthy_origins"]] == arguments
        else:
            getattr(policy, action)()


def test_health_defaults_to_every_live_policy():
    policy = yanagi.Policy(name="health-default")
    policy.open()
    health = json.loads(json.dumps(yanagi.get_health()))
    assert health["healthy"] is False
    assert {"name": "health-default", "healthy": False, "state": "open", "unhealthy_origins": []} in health["policies"]
    del policy
    gc.collect()
    assert "health-default" not in [entry["name"] for entry in yanagi.get_health()["policies"]]


def test_other_arguments_are_rejected():
    for function in (yanagi.get_health, yanagi.prometheus.Collector, yanagi.opentelemetry.register_gauges):
        with pytest.raises(TypeError, match=r"policies\[1\]: expected a yanagi.Policy, not 'stock'"):
            function(yanagi.Policy(), "stock")


def test_prometheus_exports_documented_counters_and_gauges(yanagi_clock):
    samples = scrape_samples(create_busy_policy())
    assert {key: value for key, value in samples.items() if value} == {
        ("yanagi_calls_total", "stock", "attempts"): 1,
        ("yanagi_attempts_total", "stock"): 3,
        ("yanagi_retries_total", "stock"): 1,
        ("yanagi_breaker_state", "stock", "closed"): 1,
        ("yanagi_healthy", "stock"): 1,
        ("yanagi_budget_tokens", "stock"): 299,
        ("yanagi_permits_used", "stock"): 1,
        ("yanagi_permits_limit", "stock"): 1,
        ("yanagi_queue_depth", "stock"): 2,
    }
    assert samples["yanagi_calls_total", "stock", "circuit_open"] == 0
    assert all(f"`{name}`" in MANUAL for name, *_ in samples)


def test_prometheus_combines_policies_with_one_name_and_omits_disabled_features():
    policies = [yanagi.Policy(name="a", budget=False) for _ in range(2)]
    for policy in policies:
        policy.protect(on=OSError)(lambda: 1)()
    policies[0].open()
    samples = scrape_samples(*policies, policies[0])
    assert samples["yanagi_calls_total", "a", "success"] == 2
    assert [samples["yanagi_breaker_state", "a", state] for state in ("closed", "open", "half_open")] == [1, 1, 0]
    assert samples["yanagi_healthy", "a"] == 0
    assert not {"yanagi_budget_tokens", "yanagi_permits_limit"} & {name for name, *_ in samples}


def test_prometheus_includes_later_policies_and_adds_no_listener():
    registry = CollectorRegistry()
    registry.register(yanagi.prometheus.Collector())
    policy = yanagi.Policy(name="created-later")
    assert registry.get_sample_value("yanagi_healthy", {"policy": "created-later"}) == 1
    assert not policy._state.has_listeners()
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(yanagi.prometheus.Collector())


def test_opentelemetry_gauges_equal_prometheus_gauges(yanagi_clock):
    policy, reader = create_busy_policy(), InMemoryMetricReader()
    yanagi.opentelemetry.register_gauges(policy, meter_provider=MeterProvider([reader]))
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    observed = {
        (metric.name.replace(".", "_"), *point.attributes.values()): point.value
        for metric in metrics
        for point in metric.data.data_points
    }
    assert observed == {key: value for key, value in scrape_samples(policy).items() if not key[0].endswith("_total")}
    for metric in metrics:
        assert f"| {metric.description} | `{metric.name}` | `{metric.unit}` |" in MANUAL
