"""Draws the README's plot. Reads the output of `yanagi simulate --json` from stdin, and writes SVG to stdout."""

import json
import math
import sys
from html import escape
from statistics import fmean
from typing import Any

Json = dict[str, Any]

LABELS = {"no-retry": "No retry", "plain-retry": "Plain retry", "default": "yanagi, default policy"}
WIDTH, LEFT, RIGHT = 600, 48, 580
HEADER_HEIGHT, PANEL_PITCH, PLOT_HEIGHT = 58, 100, 66
BUCKET_MS = 500
# The background is opaque, because a page's theme can differ from the colour scheme that its images see.
STYLE = """
svg { --page: #fff; --text: #1f2328; --muted: #59636e; --grid: #d1d9e0; --succeeded: #2f81c7; --failed: #e8833a }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --text: #f0f6fc; --muted: #a3acb7; --grid: #3d444d; --succeeded: #4c9be0; --failed: #f0944d }
}
text { fill: var(--text); font: 14px system-ui, sans-serif }
.bold { font-weight: 600 }
.muted { fill: var(--muted); font-size: 12px }
.page { fill: var(--page); stroke: var(--grid) }
.grid { stroke: var(--grid) }
.outage { fill: var(--muted); opacity: 0.16 }
.succeeded { fill: var(--succeeded) }
.failed { fill: var(--failed) }
"""


def render_text(x: float, y: float, content: str, css_class: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{css_class}" text-anchor="{anchor}">{escape(content)}</text>'


def compute_x(scenario: Json, time_ms: float) -> float:
    return LEFT + (RIGHT - LEFT) * time_ms / float(scenario["duration"])


def compute_bucket_means(result: Json, key: str) -> list[float]:
    rates, size = result["timeline"][key], BUCKET_MS // result["timeline"]["step"]
    return [fmean(rates[start : start + size]) for start in range(0, len(rates), size)]


def render_panel(scenario: Json, result: Json, top: float, max_rate: int) -> list[str]:
    bottom = top + 22 + PLOT_HEIGHT
    metrics = {name: statistics["mean"] for name, statistics in result["metrics"].items()}
    summary = f"{1 - metrics['success']:.1%} of calls lost, {metrics['attempts_per_call']:.2f} attempts per call"
    outage_left, outage_right = (compute_x(scenario, time_ms) for time_ms in scenario["faults"][0])
    parts = [
        render_text(LEFT, top + 14, LABELS[result["contender"]], "bold"),
        render_text(RIGHT, top + 14, summary, anchor="end"),
        f'<path class="outage" d="M{outage_left:.1f} {bottom}v-{PLOT_HEIGHT}H{outage_right:.1f}V{bottom}z"/>',
    ]
    for rate, y in (0, bottom), (max_rate, bottom - PLOT_HEIGHT):
        parts += [
            f'<path class="grid" d="M{LEFT} {y}H{RIGHT}"/>',
            render_text(LEFT - 6, y + 4, str(rate), "muted", "end"),
        ]
    # The successes cover the lower part of all attempts, which leaves the failures visible.
    for key, css_class in ("load", "failed"), ("goodput", "succeeded"):
        steps = "".join(
            f"V{bottom - PLOT_HEIGHT * rate / max_rate:.1f}H{compute_x(scenario, end * BUCKET_MS):.1f}"
            for end, rate in enumerate(compute_bucket_means(result, key), 1)
        )
        parts.append(f'<path class="{css_class}" d="M{LEFT} {bottom}{steps}V{bottom}z"/>')
    if result["contender"] == "default":
        parts.append(render_text((outage_left + outage_right) / 2, bottom - 38, "calls wait", "muted", "middle"))
        parts.append(render_text(outage_right + 56, bottom - 38, "waiting calls complete", "muted"))
    return parts


def render_plot(scenario: Json) -> str:
    results = sorted(scenario["results"], key=lambda result: list(LABELS).index(result["contender"]))
    max_rate = 50 * math.ceil(max(max(compute_bucket_means(result, "load")) for result in results) / 50)
    height = HEADER_HEIGHT + PANEL_PITCH * len(results) + 16
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{escape(scenario['description'])}</title><style>{STYLE}</style>",
        f'<rect class="page" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
        render_text(LEFT, 24, scenario["description"], "bold"),
        render_text(LEFT, 44, "Attempts per second, simulated", "muted"),
    ]
    for x, css_class in (340, "succeeded"), (442, "failed"), (516, "outage"):
        parts += [f'<path class="{css_class}" d="M{x} 34h11v11h-11z"/>', render_text(x + 16, 44, css_class, "muted")]
    for index, result in enumerate(results):
        parts += render_panel(scenario, result, HEADER_HEIGHT + PANEL_PITCH * index, max_rate)
    for time_ms in range(0, scenario["duration"] + 1, 5000):
        parts.append(render_text(compute_x(scenario, time_ms), height - 11, f"{time_ms // 1000} s", "muted", "middle"))
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(render_plot(json.load(sys.stdin)["scenarios"][0]))
