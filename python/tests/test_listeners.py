"""Listeners, logging and OpenTelemetry."""

import logging
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from support import DRIVERS, ScriptedOperation, capture_outcome, run_decorator

import yanagi

pytestmark = pytest.mark.usefixtures("yanagi_clock")


@pytest.mark.parametrize("drive", DRIVERS)
async def test_listener_receives_each_step(drive):
    policy = yanagi.Policy(name="stock", retry={"jitter": "none"}, breaker={"consecutive_failures": 2})
    events, first = [], OSError()
    with policy.listen(events.append):
        await capture_outcome(drive(policy, ScriptedOperation(first, OSError), on=OSError))
    await capture_outcome(drive(policy, ScriptedOperation(1), on=OSError))
    assert [event.kind for event in events] == ["attempt", "wait", "attempt", "breaker", "end"]
    attempt, wait, _, breaker, end = events
    assert (attempt.policy, attempt.attempt, attempt.timeout) == ("stock", 1, 10)
    assert (wait.delay, wait.cause, wait.error) == (0.2, "backoff", first)
    assert (breaker.previous, breaker.state) == ("closed", "open")
    assert (end.ending.reason, end.elapsed, end.request_id) == ("circuit_open", 0.2, attempt.request_id)
    assert len(end.request_id) == 32


async def test_listener_error_goes_to_unraisable_hook(monkeypatch):
    unraisable_errors, events, policy = [], [], yanagi.Policy()
    monkeypatch.setattr(sys, "unraisablehook", unraisable_errors.append)
    with policy.listen(lambda _: 1 / 0), yanagi.listen(events.append):
        assert await run_decorator(policy, ScriptedOperation(OSError, "ok"), on=OSError) == "ok"
    assert [item.exc_type for item in unraisable_errors] == [ZeroDivisionError] * len(events) != []


async def test_listener_can_reenter_policy():
    policy, observations = yanagi.Policy(concurrency={"max": 2}), []

    def reenter_policy(event):
        subscription.close()
        observations.append(
            (policy.state, policy.stats()["calls"], policy.protect(on=OSError)(ScriptedOperation("inner"))())
        )

    subscription = policy.listen(reenter_policy)
    await run_decorator(policy, ScriptedOperation(1), on=OSError)
    assert observations == [("closed", 1, "inner")]


def test_log_records_describe_steps_and_omit_secrets(caplog, serve, refusing_url):
    caplog.set_level(logging.DEBUG, "yanagi")
    server = serve(503)
    policy = yanagi.Policy(name="stock", retry={"max_attempts": 2, "jitter": "none"})
    with yanagi.listen(yanagi.logging.Listener()), yanagi.requests.Session(policy) as session:
        session.get(server.url.replace("//", "//user:secret@") + "/path?token=secret", headers={"x-request-id": "r1"})
        with pytest.raises(OSError, match="token=secret"):
            session.get(refusing_url + "/?token=secret")
    records = [record for record in caplog.records if record.name == "yanagi"]
    assert [(record.levelname, record.getMessage()) for record in records[:4]] == [
        ("DEBUG", f"stock {server.url}: starting attempt 1 [r1]"),
        ("INFO", f"stock {server.url}: waiting 0.2 s (backoff) before attempt 2 after status 503 [r1]"),
        ("DEBUG", f"stock {server.url}: starting attempt 2 [r1]"),
        ("WARNING", f"stock {server.url}: ended (attempts) on attempt 2 after status 503 [r1]"),
    ]
    assert records[-1].yanagi["error"] == "ConnectionError"
    assert "secret" not in repr([vars(record) for record in records])


async def test_opentelemetry_records_metrics_and_span_events():
    reader, policy = InMemoryMetricReader(), yanagi.Policy(name="stock", retry={"jitter": "none"})
    policy.listen(yanagi.opentelemetry.Listener(MeterProvider([reader])))
    with TracerProvider().get_tracer("test").start_as_current_span("work") as span:
        await run_decorator(policy, ScriptedOperation(1), on=OSError)
        await run_decorator(policy, ScriptedOperation(OSError("secret"), 1), on=OSError)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {metric.name: metric.data.data_points[0] for metric in metrics}
    assert [points[f"yanagi.{name}"].value for name in ("attempts", "waits", "calls")] == [3, 1, 2]
    assert points["yanagi.call.duration"].sum == 0.2
    assert points["yanagi.calls"].attributes == {"yanagi.policy": "stock", "yanagi.reason": "success"}
    assert [event.name for event in span.events] == ["yanagi.wait", "yanagi.attempt", "yanagi.end"]
    assert span.events[0].attributes["yanagi.error"] == "OSError"


async def test_opentelemetry_metrics_match_documentation():
    reader, policy = InMemoryMetricReader(), yanagi.Policy(breaker={"consecutive_failures": 2})
    policy.listen(yanagi.opentelemetry.Listener(MeterProvider([reader])))
    await capture_outcome(run_decorator(policy, ScriptedOperation(OSError, OSError), on=OSError))
    manual = (Path(__file__).parents[2] / "docs/reference/telemetry.md").read_text()
    metrics = {item.name: item for item in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics}
    assert len(metrics) == manual.count("\n| `yanagi.")
    for name, metric in metrics.items():
        own_attributes = "".join(f" `{key}`" for key in metric.data.data_points[0].attributes if key != "yanagi.policy")
        assert f"| `{name}` | `{metric.unit}` | {metric.description} |{own_attributes} |" in manual
    boundaries = metrics["yanagi.call.duration"].data.data_points[0].explicit_bounds
    assert f"are {', '.join(f'{item:g}' for item in boundaries)}.\n" in manual


def test_opentelemetry_labels_a_bounded_number_of_origins():
    reader, policy = InMemoryMetricReader(), yanagi.Policy()
    policy.listen(yanagi.opentelemetry.Listener(MeterProvider([reader])))
    for number in range(300):
        policy.for_origin(f"http://host-{number}.test").protect(on=OSError)(ScriptedOperation(1))()
    points = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
    counts = {point.attributes["yanagi.origin"]: point.value for point in points}
    assert (len(counts), counts["other"]) == (257, 44)
