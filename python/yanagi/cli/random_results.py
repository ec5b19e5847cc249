"""Formats the results of `simulate --random` as text."""

from .output import format_table
from .results import Json, format_metric

HEADINGS = ["lost", "attempts/call", "worse", "worst case", "failed p50", "failed p99", "mean peak", "max peak"]
LEGEND = """\
worse: scenarios, overloads excluded, whose success is over 1 percentage point lower than with no-retry
worst case: the most points by which success is lower than with no-retry, overloads included
failed p50, p99: the latency of failed calls; peak: the most calls in progress in a scenario"""


def format_random_set(random_set: Json) -> str:
    results = random_set["results"]
    family_rows = [["lost, by family", *results[0]["family_losses"]]] + [
        [result["contender"], *(f"{loss:.1%}" for loss in result["family_losses"].values())] for result in results
    ]
    return "\n".join(
        [
            f"{random_set['name']} ({len(random_set['scenarios']):,}): {random_set['description']}",
            _format_rows([["", *HEADINGS], *map(_format_summary, results)]),
            _format_rows(family_rows),
        ]
    )


def _format_summary(result: Json) -> list[str]:
    return [
        result["contender"],
        f"{result['loss']:.1%}",
        format_metric(result, "attempts_per_call"),
        f"{result['regressions']} of {result['compared']}",
        f"{result['max_deficit'] * 100:.1f}",
        format_metric(result, "failed_p50"),
        format_metric(result, "failed_p99"),
        format_metric(result, "peak_in_progress"),
        format_metric(result, "peak_in_progress", "max"),
    ]


def _format_rows(rows: list[list[str]]) -> str:
    return format_table(rows, "<".ljust(len(rows[0]), ">"), "  ")
