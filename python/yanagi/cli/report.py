"""The HTML report: a single file with no scripts or external resources."""

from collections.abc import Iterable
from importlib.resources import files

from .._core import __version__
from . import plots
from .plots import escape_text, render_legend_key
from .results import (
    METRICS,
    Json,
    format_measured_range,
    format_metric,
    format_target,
    get_metric_names,
    get_missed_targets,
    iter_target_rows,
)


def render_page(contenders: list[Json], scenarios: list[Json], seeds: int) -> str:
    runs = "from one seeded run" if seeds == 1 else f"the mean of {seeds:,} seeded runs"
    links = (f'<a href="#scenario-{index}">{escape_text(item["name"])}</a>' for index, item in enumerate(scenarios))
    descriptions = (
        f"<dt>{render_legend_key(index, item['name'])}</dt><dd>{escape_text(item['description'])}</dd>"
        for index, item in enumerate(contenders)
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>yanagi simulate: {escape_text(contenders[0]["name"])}</title>
<style>{files(__package__).joinpath("report.css").read_text(encoding="utf-8")}
{plots.render_series_styles(len(contenders))}</style>
<header>
<h1>Policies under failure</h1>
<p>Simulated by yanagi {__version__}. Each value is {runs}. Shading marks a fault.
Hover over or tap a name to highlight its series.</p>
<dl>{"".join(descriptions)}</dl>
<nav>{"".join(links)}</nav>
</header>
<main>
{_render_targets(contenders, scenarios)}
{"".join(_render_scenario(index, item) for index, item in enumerate(scenarios))}
</main>
</html>
"""


def _render_table(headings: Iterable[str], rows: Iterable[str]) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    table = f"<table><thead><tr>{''.join(headings)}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="scroll" tabindex="0">{table}</div>'


def _get_status_class(met: bool) -> str:
    return "met" if met else "missed"


def _describe_target(scenario: Json, target: Json) -> str:
    measured_range = None if METRICS[target["metric"]].ignores_measure else format_measured_range(scenario)
    return format_target(target) + (f", for {measured_range}" if measured_range else "")


def _render_targets(contenders: list[Json], scenarios: list[Json]) -> str:
    rows = [
        f'<th scope="row"><a href="#scenario-{index}">{escape_text(scenario["name"])}</a> '
        f"<small>{escape_text(_describe_target(scenario, target))}</small></th>"
        + "".join(f'<td class="{_get_status_class(met)}">{value}</td>' for value, met in cells)
        for index, scenario in enumerate(scenarios)
        for target, (_, _, cells) in zip(scenario["targets"], iter_target_rows([scenario]), strict=True)
    ]
    if not rows or len(scenarios) == 1:
        return ""
    names = (f"<th>{render_legend_key(index, item['name'])}</th>" for index, item in enumerate(contenders))
    table = _render_table(["<th>scenario and target</th>", *names], rows)
    return f'<section id="targets"><h2>Targets</h2>{table}</section>'


def _render_scenario(index: int, scenario: Json) -> str:
    metrics = get_metric_names(scenario)
    headings = (
        f'<th title="{escape_text(METRICS[metric].description)}">{METRICS[metric].heading}</th>' for metric in metrics
    )
    rows = (
        f'<th scope="row">{render_legend_key(result_index, result["contender"])}</th>'
        + "".join(_render_cell(scenario, result, metric) for metric in metrics)
        for result_index, result in enumerate(scenario["results"])
    )
    measured_range = format_measured_range(scenario)
    targets = ", ".join(map(format_target, scenario["targets"]))
    return f"""<section id="scenario-{index}">
<h2>{escape_text(scenario["name"])}</h2>
<p>{escape_text(scenario["description"])}</p>
<p class="scope">Measured: {f"{measured_range}. The plots show all calls" if measured_range else "all calls"}.</p>
{f'<p class="scope">Target: {escape_text(targets)}</p>' if targets else ""}
{_render_table(["<th></th>", *headings], rows)}
{_render_definitions(metrics, is_open=index == 0)}
<div class="plots">{"".join(_render_figures(scenario))}</div>
</section>
"""


def _render_definitions(metrics: list[str], *, is_open: bool) -> str:
    definitions = [
        *((METRICS[metric].heading, METRICS[metric].description) for metric in metrics),
        ("-", "No call qualifies. For example, there is no p50 if no measured call succeeds."),
    ]
    items = "".join(f"<dt>{term}</dt><dd>{escape_text(description)}</dd>" for term, description in definitions)
    return f"<details{' open' if is_open else ''}><summary>Column definitions</summary><dl>{items}</dl></details>"


def _render_cell(scenario: Json, result: Json, metric: str) -> str:
    def has_target(targets: list[Json]) -> bool:
        return any(target["metric"] == metric for target in targets)

    status = (
        f' class="{_get_status_class(not has_target(get_missed_targets(scenario, result)))}"'
        if has_target(scenario["targets"])
        else ""
    )
    value_range = f"from {format_metric(result, metric, 'min')} to {format_metric(result, metric, 'max')}"
    return f'<td{status} title="{value_range}">{format_metric(result, metric)}</td>'


def _render_figures(scenario: Json) -> Iterable[str]:
    def render_figure(title: str, detail: str, plot: str) -> str:
        return f"<figure><figcaption><b>{title}</b> {detail}</figcaption>{plot}</figure>"

    yield render_figure(
        "Load", "attempts/s at the service; dotted: calls started", plots.plot_rates(scenario, "load", "Load")
    )
    yield render_figure(
        "Goodput", "successful calls/s; dotted: calls started", plots.plot_rates(scenario, "goodput", "Goodput")
    )
    yield render_figure(
        "Latency", "p99 of successful calls, by completion time", plots.plot_latency(scenario, "Latency")
    )
    yield render_figure("Breaker", "opacity is the fraction of open breakers", plots.plot_breakers(scenario, "Breaker"))
    if "recovery" in get_metric_names(scenario):
        plot = plots.plot_recovery(scenario, "Time to recover")
        yield render_figure("Time to recover", "from the fault's end until goodput stays at 95%", plot)
