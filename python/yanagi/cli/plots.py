"""Inline SVG plots. The series of contender `n` has the CSS class `s{n}`.

A plot stretches to its container's width while its text keeps its size: x is a percentage, and y is in pixels.
"""

import math
import re
from collections.abc import Callable, Sequence
from html import escape
from itertools import count, groupby
from typing import NamedTuple

from .output import escape_controls, format_duration
from .results import Json, format_metric

HEIGHT, TOP, BOTTOM = 206, 10, 176
ROW_HEIGHT, ROW_GAP = 18, 8
# Each pair is for a light and a dark background.
SERIES_COLOURS = [
    ("#00875f", "#35c79a"),
    ("#0b6fc2", "#62adf2"),
    ("#d55e00", "#f58a3c"),
    ("#9552c9", "#bd8cea"),
    ("#b88a00", "#e6c04a"),
    ("#d1478c", "#ee82b8"),
    ("#2aa6c4", "#6fd6ea"),
    ("#6b7280", "#aab1bc"),
]
DASH_PATTERNS = ["7 4", "2 4", "9 4 1 4"]
# Multiples of this angle spread evenly over the hue circle, for any count.
GOLDEN_ANGLE = 137.508


class Axis(NamedTuple):
    ticks: list[float]
    format_value: Callable[[float], str]
    scale: Callable[[float], float] = float

    def compute_y(self, value: float) -> float:
        low, high = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        return BOTTOM - (BOTTOM - TOP) * (self.scale(max(value, self.ticks[0])) - low) / (high - low)


def escape_text(content: str) -> str:
    return escape(escape_controls(content))


def get_series_class(index: int) -> str:
    return f"series s{index}"


def render_series_styles(series_count: int) -> str:
    """Returns the CSS that gives each series its own colour, and highlights it while its legend key is active."""
    rules = []
    for index in range(series_count):
        if index < len(SERIES_COLOURS):
            (light, dark), dashes = SERIES_COLOURS[index], "none"
        else:
            # So many colours are hard to tell apart, so these lines are also dashed.
            hue = (20 + (index - len(SERIES_COLOURS)) * GOLDEN_ANGLE) % 360
            light, dark = f"oklch(0.45 0.16 {hue:.1f})", f"oklch(0.68 0.2 {hue:.1f})"
            dashes = DASH_PATTERNS[(index // len(SERIES_COLOURS) - 1) % len(DASH_PATTERNS)]
        rules.append(f".s{index} {{ --colour: light-dark({light}, {dark}); --dashes: {dashes}; }}")
        rules.append(f"body:has(.key.s{index}:is(:hover, :focus)) .s{index} {{ --opacity: 1; }}")
    return "\n".join(rules)


def render_legend_key(index: int, name: str, *, is_focusable: bool = True) -> str:
    """Renders `name` after a sample of its line. Without `is_focusable`, it takes a tap but is not a tab stop."""
    sample = '<svg aria-hidden="true"><path d="M0 3H20"/></svg>'
    attributes = f'class="key {get_series_class(index)}" tabindex="{0 if is_focusable else -1}"'
    return f"<span {attributes}>{sample}{_render_name(name)}</span>"


def _render_name(name: str) -> str:
    """Lets a long `name` wrap after a separator, before it has to wrap inside a word."""
    return f"<bdi>{re.sub('(?<=[_/])', '<wbr>', escape_text(name))}</bdi>"


def plot_rates(scenario: Json, key: str, title: str) -> str:
    """Plots one line per contender, over a dotted line for the call rate."""
    calls = scenario["results"][0]["timeline"]["calls"]
    max_rate = max(*calls, *(max(result["timeline"][key]) for result in scenario["results"])) or 1
    step = _choose_tick_step(max_rate / 5)
    axis = Axis([step * tick for tick in range(math.ceil(max_rate / step) + 1)], lambda rate: f"{rate:,.6g}")
    return _render_line_plot(
        scenario, key, axis, title, f'<path class="calls" d="{_build_path(scenario, calls, axis)}"/>'
    )


def plot_latency(scenario: Json, title: str) -> str:
    values = [max(ms, 1) for result in scenario["results"] for ms in result["timeline"]["p99"] if ms is not None]
    if not values:
        return '<p class="empty">No call succeeded.</p>'
    powers = range(int(math.log10(min(values))), int(math.log10(max(values))) + 2)
    return _render_line_plot(
        scenario, "p99", Axis([10.0**power for power in powers], format_duration, math.log10), title
    )


def plot_breakers(scenario: Json, title: str) -> str:
    """Plots one strip per contender, whose opacity is the fraction of open breakers."""
    strips = []
    for result in scenario["results"]:
        step, end = result["timeline"]["step"], 0
        cells = [_render_faults(scenario, -ROW_GAP / 2, ROW_HEIGHT + ROW_GAP), _render_rect("track", 0, 100)]
        for open_fraction, group in groupby(
            math.ceil(open_fraction * 10) / 10 for open_fraction in result["timeline"]["breaker"]
        ):
            start, end = end, end + step * len(list(group))
            if open_fraction:
                left, right = _compute_x(scenario, start), _compute_x(scenario, end)
                cells.append(_render_rect("cell", left, right, attributes=f' fill-opacity="{open_fraction}"'))
        strips.append("".join(cells))
    return _render_rows(scenario, title, strips, _render_time_labels(scenario, 12, max_count=3))


def plot_recovery(scenario: Json, title: str) -> str:
    """Plots one bar per contender. A contender that never recovers gets a translucent full-length bar."""
    means = [result["metrics"].get("recovery", {"mean": 0})["mean"] for result in scenario["results"]]
    max_ms, max_length = max(1000, *(1.25 * (mean or 0) for mean in means)), 75
    bars = []
    for result, mean in zip(scenario["results"], means, strict=True):
        right = max(0.6, max_length * (1 if mean is None else mean / max_ms))
        label = _render_label(right + 2, ROW_HEIGHT / 2 + 4, format_metric(result, "recovery"), "start")
        bars.append(_render_rect("never" if mean is None else "cell", 0, right) + label)
    return _render_rows(scenario, title, bars)


def _render_line_plot(scenario: Json, key: str, axis: Axis, title: str, background: str = "") -> str:
    parts = [_render_faults(scenario, TOP, BOTTOM - TOP), _render_time_labels(scenario, BOTTOM + 22, max_count=6)]
    parts += (_render_label(-2, axis.compute_y(tick) + 4, axis.format_value(tick), "end") for tick in axis.ticks)
    paths = [*(f'<path class="grid" d="M0 {axis.compute_y(tick):.1f}H100"/>' for tick in axis.ticks), background]
    results = list(enumerate(scenario["results"]))
    # Draw in reverse order, so that the first contender is on top.
    for index, result in reversed(results):
        paths.append(
            f'<path class="line {get_series_class(index)}" d="{_build_path(scenario, result["timeline"][key], axis)}">'
            f"<title>{escape_text(result['contender'])}</title></path>"
        )
    parts.append(f'<svg viewBox="0 0 100 {HEIGHT}" preserveAspectRatio="none">{"".join(paths)}</svg>')
    keys = "".join(render_legend_key(index, result["contender"], is_focusable=False) for index, result in results)
    return (
        f'<div class="lines"><svg height="{HEIGHT}" role="img" aria-label="{escape_text(title)}">{"".join(parts)}</svg>'
        f'</div><div class="legend">{keys}</div>'
    )


def _build_path(scenario: Json, values: Sequence[float | None], axis: Axis) -> str:
    """Builds SVG path data, with a gap for each `None` and a dot for each isolated value."""
    step, commands, has_previous = scenario["results"][0]["timeline"]["step"], [], False
    for point, value in enumerate(values):
        if value is not None:
            position = f"{_compute_x(scenario, (point + 0.5) * step):.2f} {axis.compute_y(value):.1f}"
            commands.append(f"L{position}" if has_previous else f"M{position}h0")
        has_previous = value is not None
    return "".join(commands)


def _render_faults(scenario: Json, top: float, height: float) -> str:
    bands = (
        _render_rect("fault", _compute_x(scenario, start), _compute_x(scenario, end), top, height)
        for start, end in scenario["faults"]
    )
    return f'<g class="faults">{"".join(bands)}</g>'


def _render_time_labels(scenario: Json, y: float, max_count: int) -> str:
    """Renders a label at time 0, and at most `max_count` more."""
    length = scenario["duration"]
    unit, name = (3_600_000, "h") if length > 18e6 else (60_000, "min") if length > 3e5 else (1000, "s")
    step = _choose_tick_step(length / unit / (max_count + 0.99))
    ticks = [step * tick for tick in range(int(length / unit / step + 1e-9) + 1)]
    return "".join(_render_label(_compute_x(scenario, tick * unit), y, f"{tick:g}{name}", "middle") for tick in ticks)


def _choose_tick_step(minimum: float) -> float:
    steps = (digit * 10.0**power for power in count(math.floor(math.log10(minimum))) for digit in (1, 2, 5))
    return next(step for step in steps if step >= minimum)


def _compute_x(scenario: Json, time: float) -> float:
    return 100 * time / float(scenario["duration"])


def _render_rows(scenario: Json, title: str, shapes: list[str], axis_labels: str = "") -> str:
    """Renders each contender's name beside its item of `shapes`. The names are HTML, so that long ones wrap."""
    cells = [
        f'<span class="{get_series_class(index)}">{_render_name(result["contender"])}</span>'
        f'<svg class="{get_series_class(index)}" height="{ROW_HEIGHT}">{row_shapes}</svg>'
        for index, (result, row_shapes) in enumerate(zip(scenario["results"], shapes, strict=True))
    ]
    if axis_labels:
        cells.append(f'<svg height="{ROW_HEIGHT}">{axis_labels}</svg>')
    return f'<div class="rows" role="img" aria-label="{escape_text(title)}">{"".join(cells)}</div>'


def _render_rect(
    kind: str, left: float, right: float, top: float = 0, height: float = ROW_HEIGHT, attributes: str = ""
) -> str:
    size = f'width="{max(right - left, 0.15):.2f}%" height="{height:g}"'
    return f'<rect class="{kind}" x="{left:.2f}%" y="{top:g}" {size}{attributes}/>'


def _render_label(x: float, y: float, content: str, anchor: str) -> str:
    return f'<text x="{x:.2f}%" y="{y:.1f}" text-anchor="{anchor}">{escape_text(content)}</text>'
