"""Formats simulation results as text. Each `scenario` argument is its JSON form, with one result per contender."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .output import escape_controls, format_duration, format_table

Json = dict[str, Any]


def _format_percent(fraction: float) -> str:
    # Never round to exactly 0% or 100%.
    clamped = fraction if fraction in (0, 1) else min(max(fraction, 0.0001), 0.9999)
    return f"{_format_decimal(clamped * 100, 2)}%"


def _format_decimal(number: float, decimal_places: int) -> str:
    return f"{number:,.{decimal_places}f}".rstrip("0").rstrip(".")


def _format_count(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else _format_decimal(count, 2)


def _format_rate(rate: float) -> str:
    return _format_decimal(rate, 1)


class Metric(NamedTuple):
    heading: str
    format_value: Callable[[float], str]
    description: str
    # The metric covers every call, whatever the scenario's `measure` range.
    ignores_measure: bool = False


METRICS = {
    "success": Metric("success", _format_percent, "The fraction of measured calls that succeed."),
    "lost": Metric("calls lost", _format_count, "The number of measured calls that do not succeed."),
    "attempts_per_call": Metric(
        "attempts/call", "{:.3f}".format, "The attempts that reach the service, per measured call."
    ),
    "p50": Metric("p50", format_duration, "The median latency of the measured calls that succeed, waits included."),
    "p99": Metric("p99", format_duration, "The 99th percentile latency of the measured calls that succeed."),
    "last_refusal": Metric(
        "last refusal",
        format_duration,
        "The time from the end of the last fault to the last call, measured or not, rejected without an attempt.",
        ignores_measure=True,
    ),
    "recovery": Metric(
        "recovery",
        format_duration,
        "The time from the end of the last fault until successes stay at 95% of all calls, measured or not.",
        ignores_measure=True,
    ),
    "failed_p50": Metric("failed p50", format_duration, "The median latency of the measured calls that fail."),
    "failed_p99": Metric("failed p99", format_duration, "The 99th percentile latency of the measured calls that fail."),
    "peak_in_progress": Metric(
        "peak",
        "{:,.0f}".format,
        "The most calls in progress at once, over all clients and the whole run.",
        ignores_measure=True,
    ),
    "store_reads": Metric("store reads/s", _format_rate, "The reads per second at the shared policy's store."),
    "store_writes": Metric(
        "store writes/s", _format_rate, "The writes per second at the shared policy's store, conflicts included."
    ),
}


def format_metric(result: Json, metric: str, statistic: str = "mean") -> str:
    if metric not in result["metrics"]:
        return "-"
    value = result["metrics"][metric][statistic]
    return "never" if value is None else METRICS[metric].format_value(value)


def format_target(target: Json) -> str:
    metric = METRICS[target["metric"]]
    bound = f"{target['bound']:g}" if target["metric"] == "attempts_per_call" else metric.format_value(target["bound"])
    return f"{metric.heading} {target['relation'].replace('_', ' ')} {bound}"


def format_measured_range(scenario: Json) -> str | None:
    """Describes the calls that the metrics count. Returns `None` if they count every call."""
    start, end = scenario["measure"]["from"], scenario["measure"]["to"]
    if (start, end) == (0, scenario["duration"]):
        return None
    return f"calls that start from {format_duration(start) if start else '0s'} to {format_duration(end)}"


def get_metric_names(scenario: Json) -> list[str]:
    return [metric for metric in METRICS if any(metric in result["metrics"] for result in scenario["results"])]


def get_missed_targets(scenario: Json, result: Json) -> list[Json]:
    return [target for target, met in zip(scenario["targets"], result["met"], strict=True) if not met]


def iter_target_rows(scenarios: list[Json]) -> Iterator[tuple[Json, str, list[tuple[str, bool]]]]:
    """Yields each target's scenario and description, with each contender's value and whether it meets the target."""
    for scenario in scenarios:
        for index, target in enumerate(scenario["targets"]):
            cells = [(format_metric(result, target["metric"]), result["met"][index]) for result in scenario["results"]]
            yield scenario, format_target(target), cells


def format_scenario_table(scenario: Json) -> str:
    metrics, targets = get_metric_names(scenario), scenario["targets"]
    rows = [["", *(METRICS[metric].heading for metric in metrics), "target" if targets else ""]]
    for result in scenario["results"]:
        status = "MISSED" if get_missed_targets(scenario, result) else "met" if targets else ""
        rows.append([result["contender"], *(format_metric(result, metric) for metric in metrics), status])
    lines = [escape_controls(": ".join(filter(None, [scenario["name"], scenario["description"]])))]
    if measured_range := format_measured_range(scenario):
        lines.append(f"  measured: {measured_range}")
    if targets:
        lines.append(f"  target: {', '.join(map(format_target, targets))}")
    return "\n".join([*lines, format_table(rows, "<" + ">" * len(metrics) + "<", "  ")])


def format_summary_table(scenarios: list[Json]) -> str:
    """Formats a Markdown table. Values that meet their target are bold."""
    names = [result["contender"] for result in scenarios[0]["results"]]
    rows = [["Scenario", "Target", *map(_escape_markdown, names)], ["---", "---", *["---:"] * len(names)]]
    for scenario, target, cells in iter_target_rows(scenarios):
        rows.append(
            [_escape_markdown(scenario["name"]), target, *(f"**{text}**" if met else text for text, met in cells)]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape_markdown(text: str) -> str:
    return "".join(
        f"\\{character}" if character in "\\`*_[]<>|&~!$" else character for character in escape_controls(text)
    )
