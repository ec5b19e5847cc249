import argparse
import json
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .._core.cli import MAX_RANDOM_COUNT, PEERS, SCENARIOS, Contender, InputError, RandomSet, Scenario
from . import report
from .arguments import create_range_parser
from .files import create_labels, prefix_errors, read_policy, read_text, validate_output_path, write_text_file
from .output import ExitCode, escape_controls, format_table, print_error, print_json
from .progress import ProgressBar
from .random_results import LEGEND, format_random_set
from .results import Json, format_metric, format_scenario_table, format_summary_table, format_target, get_missed_targets

SUMMARY = "Run policies through simulated outages, and compare them with other retry strategies."
DEFAULT_PEERS = "default,no-retry,plain-retry"
DEFAULT_SEED_COUNT = 20
PEER_DESCRIPTIONS = {**dict(PEERS), "botocore": "botocore's retry handler; requires botocore"}


class Entry(NamedTuple):
    name: str
    description: str
    contender: Contender


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="a policy to compare (default: the default policy)")
    add(
        "-s",
        "--scenario",
        action="append",
        metavar="NAME|FILE",
        help="comma-separated built-in names, or a scenario file; may be repeated (default: all built-in scenarios)",
    )
    add(
        "--random",
        type=create_range_parser(int, 1, MAX_RANDOM_COUNT),
        metavar="N",
        help="draw N scenarios, and two smaller sets, and summarize each policy over them",
    )
    add("--against", default=DEFAULT_PEERS, metavar="PEER,...", help=f"peers, or none (default: {DEFAULT_PEERS})")
    add("--chain", action="store_true", help="the files are the layers of one chain, outermost first")
    add(
        "--seeds",
        type=create_range_parser(int, 1, 10_000),
        metavar="N",
        help=f"runs to average (default: {DEFAULT_SEED_COUNT})",
    )
    add(
        "--seed",
        type=create_range_parser(int, 0, 10**9),
        default=0,
        metavar="N",
        help="the first run's seed, or the seed of --random (default: 0)",
    )
    add("--html", metavar="FILE", help="write a report with plots")
    add("--summary", action="store_true", help="print one Markdown table of the targets")
    add("--strict", action="store_true", help="fail if a FILE misses a scenario's target")
    add("--list", action="store_true", help="list the built-in scenarios and peers")


def run_subcommand(options: argparse.Namespace) -> ExitCode:
    if options.list:
        return _list_built_ins(options.json)
    if options.random:
        return _run_random_sets(options)
    names = [name for argument in options.scenario or () for name in _split_scenario_names(argument)] or list(
        dict(SCENARIOS)
    )
    if options.html:
        validate_output_path(options.html, [*options.files, *names])
    scenarios = [_load_scenario(name) for name in names]
    if options.summary and not any(json.loads(scenario.to_json())["targets"] for scenario in scenarios):
        raise InputError("--summary requires targets, but no scenario defines any")
    user_entries, peer_entries = _load_entries(options)
    entries = user_entries + peer_entries
    seed_count = options.seeds or DEFAULT_SEED_COUNT

    with closing(ProgressBar(len(scenarios) * len(entries))) as progress:
        seeds = options.seed, options.seed + seed_count
        outcomes = [
            _run_entries(scenario.to_json(), partial(scenario.run_simulation, seeds=seeds), entries, progress)
            for scenario in scenarios
        ]
    contenders = _describe_entries(entries)
    failures = _list_missed_targets(outcomes, len(user_entries)) if options.strict else []

    if options.html:
        write_text_file(options.html, report.render_page(contenders, outcomes, seed_count))
    if options.json:
        print_json(seed=options.seed, seeds=seed_count, contenders=contenders, scenarios=outcomes, passed=not failures)
    elif options.summary:
        print(format_summary_table(outcomes), flush=True)
    else:
        print(*map(format_scenario_table, outcomes), sep="\n\n", flush=True)
    for failure in failures:
        print_error(failure)
    return ExitCode.FAILED if failures else ExitCode.PASSED


def _run_random_sets(options: argparse.Namespace) -> ExitCode:
    for name in "scenario", "seeds", "html", "summary", "strict":
        if getattr(options, name):
            raise InputError(f"--random cannot be combined with --{name}")
    user_entries, peer_entries = _load_entries(options)
    entries = user_entries + peer_entries
    random_sets = RandomSet.draw_sets(options.random, options.seed)
    with closing(ProgressBar(len(random_sets) * len(entries))) as progress:
        outcomes = [_run_entries(item.to_json(), item.run_simulation, entries, progress) for item in random_sets]
    if options.json:
        print_json(seed=options.seed, contenders=_describe_entries(entries), sets=outcomes)
    else:
        print(*map(format_random_set, outcomes), LEGEND, sep="\n\n", flush=True)
    return ExitCode.PASSED


def _list_built_ins(as_json: bool) -> ExitCode:
    scenarios = {name: json.loads(text) for name, text in SCENARIOS}
    if as_json:
        print_json(scenarios=scenarios, peers=PEER_DESCRIPTIONS)
    else:
        print(
            "Scenarios",
            format_table([(name, item["description"]) for name, item in scenarios.items()], "<<", "  "),
            sep="\n",
        )
        print("Peers", format_table(list(PEER_DESCRIPTIONS.items()), "<<", "  "), sep="\n")
    return ExitCode.PASSED


def _split_scenario_names(argument: str) -> list[str]:
    """Splits `argument` on commas only if every part is a built-in name, since a file name may contain a comma."""
    names = [name.strip() for name in argument.split(",")]
    return names if dict(SCENARIOS).keys() >= set(names) else [argument]


def _load_scenario(name: str) -> Scenario:
    built_in = dict(SCENARIOS)
    with prefix_errors(name):
        if name in built_in:
            return Scenario(built_in[name], name)
        try:
            return Scenario(read_text(name), escape_controls(Path(name).stem))
        except FileNotFoundError:
            raise InputError(f"no such file or built-in scenario; expected one of {', '.join(built_in)}") from None


def _load_entries(options: argparse.Namespace) -> tuple[list[Entry], list[Entry]]:
    """Returns the user's policies, and the peers."""
    peers = [name.strip() for name in options.against.split(",") if name.strip() not in ("", "none")]
    user_entries = _load_user_entries(options.files, options.chain, peers)
    return user_entries, [_load_peer(name) for name in dict.fromkeys(peers) if options.files or name != "default"]


def _describe_entries(entries: list[Entry]) -> list[Json]:
    return [{"name": entry.name, "description": entry.description} for entry in entries]


def _load_user_entries(files: list[str], chain: bool, peers: list[str]) -> list[Entry]:
    if chain and not files:
        raise InputError("--chain requires a policy file for each layer")
    if not files:
        return [_load_peer("default")]
    names, policies = create_labels(files, peers), [read_policy(path) for path in files]
    descriptions = [f"{path}, fingerprint {policy.fingerprint}" for path, policy in zip(files, policies, strict=True)]
    if chain:
        return [Entry(" > ".join(names), "; ".join(descriptions), Contender.from_policies(policies))]
    return list(map(Entry, names, descriptions, (Contender.from_policies([policy]) for policy in policies)))


def _load_peer(name: str) -> Entry:
    if name == "botocore":
        try:
            from . import botocore_peer
        except ImportError as error:
            raise InputError(f"--against botocore requires the botocore package: {error}") from None
        return Entry(name, botocore_peer.DESCRIPTION, botocore_peer.create_contender())
    if (contender := Contender.from_peer_name(escape_controls(name))) is None:
        raise InputError(f"--against: no peer is named {name!r}; expected one of {', '.join(PEER_DESCRIPTIONS)}")
    return Entry(name, PEER_DESCRIPTIONS[name], contender)


def _run_entries(description: str, simulate: Callable[..., str], entries: list[Entry], progress: ProgressBar) -> Json:
    """Adds each entry's result to `description`, which is the JSON text of a scenario or a random set."""
    outcome: Json = {**json.loads(description), "results": []}
    for entry in entries:
        label = f"{outcome['name']}, {entry.name}"
        progress.start_task(label)
        with prefix_errors(label):
            result = json.loads(simulate(entry.contender, progress=progress))
        outcome["results"].append({"contender": entry.name, **result})
    return outcome


def _list_missed_targets(outcomes: list[Json], user_entry_count: int) -> list[str]:
    return [
        f"{outcome['name']}: {result['contender']} misses {format_target(target)} "
        f"({format_metric(result, target['metric'])})"
        for outcome in outcomes
        for result in outcome["results"][:user_entry_count]
        for target in get_missed_targets(outcome, result)
    ]
