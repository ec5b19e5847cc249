import argparse
import json
from typing import Any

from .._core import cli
from .arguments import create_range_parser
from .files import create_labels, read_policy
from .output import ExitCode, escape_controls, format_duration, format_table, print_error, print_json, wrap_paragraph

SUMMARY = "Show the worst-case cost of one call through layers of policies, and configuration warnings."
CASE_LABELS = {"fails_at_once": "immediate failure", "hangs": "hang", "worst_case": "worst case"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="the policy of each layer, outermost first")
    parser.add_argument(
        "--max-amplification",
        type=create_range_parser(float, 1, 10**18),
        metavar="N",
        help="fail if one call can send the service more than N attempts",
    )
    parser.add_argument("--no-spent-mark", action="store_true", help="check --max-amplification without the spent mark")
    parser.add_argument(
        "--in-process",
        action="store_true",
        help="deadlines always propagate: the layers share a process, or run yanagi's server middleware",
    )
    parser.add_argument(
        "--rate",
        type=create_range_parser(float, 0.001, 100_000),
        default=100.0,
        metavar="N",
        help="calls per second at each breaker (default: 100)",
    )
    parser.add_argument("--strict", action="store_true", help="fail if there is any warning")


def run_subcommand(options: argparse.Namespace) -> ExitCode:
    layers = list(zip(create_labels(options.files), map(read_policy, options.files), strict=True))
    explanation = json.loads(cli.explain_policies(layers, options.in_process, options.rate))
    amplification = explanation["worst_case"]["without_spent_mark" if options.no_spent_mark else "with_spent_mark"][
        "attempts"
    ]
    limit, failures = options.max_amplification, []
    if limit is not None and (amplification is None or amplification > limit):
        failures.append(f"one call can make {_format_attempts(amplification)}, and --max-amplification is {limit:g}")
    if options.strict and explanation["traps"]:
        failures.append(f"warning count is {len(explanation['traps'])}, and --strict is set")

    if options.json:
        print_json(**explanation, amplification=amplification, passed=not failures)
    else:
        print(
            *map(_format_layer, explanation["layers"]),
            _format_costs(explanation),
            _format_warnings(explanation),
            sep="\n\n",
            flush=True,
        )
    for failure in failures:
        print_error(failure)
    return ExitCode.FAILED if failures else ExitCode.PASSED


def _format_attempts(count: int | None) -> str:
    return "unbounded attempts" if count is None else f"{count:,} attempt{'s' * (count != 1)}"


def _format_time(ms: int | None) -> str:
    return "unlimited time" if ms is None else format_duration(ms)


def _format_layer(layer: dict[str, Any]) -> str:
    hedges = f" and {layer['hedges']} hedge{'s' * (layer['hedges'] != 1)}" if layer["hedges"] else ""
    limits = f"{_format_time(layer['attempt_timeout'])} each, {_format_time(layer['total_timeout'])} total"
    lines = [f"{escape_controls(layer['label'])}: {_format_attempts(layer['attempts'])}{hedges}, {limits}"]
    waits = [
        "-".join(dict.fromkeys([format_duration(wait["min"]), format_duration(wait["max"])])) for wait in layer["waits"]
    ]
    if waits:
        ellipsis = [] if layer["attempts"] == len(waits) + 1 else ["..."]
        lines.append(wrap_paragraph(", ".join(waits + ellipsis), "  waits ", " " * 8))
    if layer["open_breaker"]:
        lines.append(wrap_paragraph(_format_open_breaker(**layer["open_breaker"]), "  open breaker: ", " " * 4))
    return "\n".join(lines)


def _format_open_breaker(max_wait: int | None, max_waiters: int | None, max_blocking_waiters: int | None) -> str:
    if max_wait == 0:
        return "calls are rejected immediately"
    period = "until their deadline" if max_wait is None else f"during its first {format_duration(max_wait)}"
    limits = {"asynchronous": max_waiters, "blocking": max_blocking_waiters}
    counts = [f"{limit:,} {kind}" for kind, limit in limits.items() if limit is not None]
    return f"calls wait {period}" + (f", at most {' and '.join(counts)}" if counts else "")


def _format_costs(explanation: dict[str, Any]) -> str:
    columns = {"with_spent_mark": "With the spent mark", "without_spent_mark": "Without the spent mark"}
    if len(explanation["layers"]) == 1:
        columns = {"with_spent_mark": "Cost of one call"}
    rows = [["Service failure", *columns.values()]]
    for case, label in CASE_LABELS.items():
        costs = [explanation[case][column] for column in columns]
        rows.append(
            [f"  {label}", *(f"{_format_attempts(cost['attempts'])}, {_format_time(cost['time'])}" for cost in costs)]
        )
    return format_table(rows, "<<<")


def _format_warnings(explanation: dict[str, Any]) -> str:
    lines = [
        f"Warning in {escape_controls(explanation['layers'][warning['layer']]['label'])}: {warning['code']}\n"
        + wrap_paragraph(warning["message"], "  ", "  ")
        for warning in explanation["traps"]
    ]
    return "\n".join(lines) or "No warnings."
