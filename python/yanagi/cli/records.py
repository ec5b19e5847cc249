import argparse
import json
import re
from collections.abc import Iterator

from .._core.cli import InputError
from .._core.stores import parse_duration_ms
from ..idempotency import Idempotency, UnknownRecord
from ..stores import Store
from .output import ExitCode, format_duration, format_table, print_error, print_json
from .record_selection import ListedRecord, Selection, get_stable_keys, select_records
from .store_urls import add_store_arguments, open_store

SUMMARY = "List, release or resolve the unknown idempotency records of a durable store."
# A record does not store its scope's ttl. This is longer than every default, including a queue's.
_DEFAULT_TTL = "30d"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    add = parser.add_argument
    add("action", choices=("list", "release", "resolve"), help="release lets a key run again; resolve stores a result")
    add_store_arguments(parser)
    add("--scope", type=_parse_label, help="select the records of this scope")
    add("--key", type=_parse_label, action="append", default=[], help="select this idempotency key (repeatable)")
    add("--stable-key", type=_parse_stable_key, action="append", default=[], help="select this record (repeatable)")
    add("--effect", choices=("observed", "not_observed", "unrecorded"), action="append", help="select by effect")
    add("--older-than", type=_parse_duration, metavar="DURATION", help="select records unknown for at least this long")
    add("--newer-than", type=_parse_duration, metavar="DURATION", help="select records unknown for less than this")
    add("--count", type=int, help="the number of records to change; required unless each record is named")
    add("--result", metavar="JSON", help="resolve: the result that later calls replay (default: null)")
    add(
        "--ttl",
        type=_parse_duration,
        metavar="DURATION",
        help=f"resolve: how long to keep it (default: {_DEFAULT_TTL})",
    )
    add("--dry-run", action="store_true", help="print the records that would change, and change nothing")


def _parse_label(text: str) -> str:
    # An unset shell variable must not select every record.
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _parse_stable_key(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not 64 hexadecimal digits")
    return bytes.fromhex(text)


def _parse_duration(text: str) -> int:
    try:
        return parse_duration_ms(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 90s, 2h or 7d") from None


def run_subcommand(options: argparse.Namespace) -> ExitCode:
    result = _validate_options(options)
    with open_store(options.url, options) as store:
        selection = select_records(store, options)
        if options.action == "list" or options.dry_run:
            _print_records(options, selection, [])
            return ExitCode.PASSED
        if options.count not in (None, len(selection.records)):
            raise InputError(f"--count is {options.count}, but {len(selection.records)} match; nothing was changed")
        changes: list[bool] = []
        try:
            changes.extend(_change_records(store, selection.records, options, result))
        except BaseException:
            print_error(f"stopped after {sum(changes)} of {len(selection.records)} records were changed")
            raise
    _print_records(options, selection, changes)
    expected_count = len(set(get_stable_keys(options))) or len(changes)
    if sum(changes) == expected_count:
        return ExitCode.PASSED
    print_error(
        f"not changed: {expected_count - sum(changes)} of {expected_count}, being absent, filtered or not unknown"
    )
    return ExitCode.FAILED


def _validate_options(options: argparse.Namespace) -> object:
    """Returns the parsed `--result`."""
    if options.action != "resolve" and (options.result is not None or options.ttl is not None):
        raise InputError(f"--result and --ttl apply to resolve, not to {options.action}")
    if options.key and options.stable_key:
        raise InputError("--key and --stable-key cannot be combined")
    if options.action != "list" and not (options.dry_run or get_stable_keys(options) or options.count is not None):
        raise InputError(
            f"{options.action} requires --scope with --key, --stable-key, or --count; --dry-run prints the count"
        )
    try:
        return json.loads("null" if options.result is None else options.result)
    except ValueError as error:
        raise InputError(f"--result must be JSON: {error}") from None


def _change_records(
    store: Store, records: list[ListedRecord], options: argparse.Namespace, result: object
) -> Iterator[bool]:
    ttl = _DEFAULT_TTL if options.ttl is None else f"{options.ttl}ms"
    scopes = {scope: Idempotency(scope, store=store, ttl=ttl) for scope in {record.scope for record in records}}
    for record in records:
        idempotency, unknown_record = scopes[record.scope], UnknownRecord(record.key, record.stable_key)
        # A rerun since the scan may have had an effect, and left the record unknown again.
        if store.swap(bytes.fromhex(record.stable_key), None, None, None) != record.value:
            yield False
        elif options.action == "release":
            yield idempotency.release(unknown_record)
        else:
            yield idempotency.resolve(unknown_record, result)


def _print_records(options: argparse.Namespace, selection: Selection, changes: list[bool]) -> None:
    records, is_change = selection.records, options.action != "list" and not options.dry_run
    if selection.undated_count:
        print_error(f"excluded by the age filter: {selection.undated_count} with no time, written by yanagi 0.1.0")
    if options.json:
        members = [{name: value for name, value in record._asdict().items() if name != "value"} for record in records]
        for member, is_changed in zip(members, changes, strict=False):
            member["changed"] = is_changed
        print_json(action=options.action, dry_run=options.dry_run, count=len(records), records=members)
        return
    rows = [_format_row(record) for record in records]
    header = ["scope", "key", "age", "effect", "stable key"]
    if is_change:
        header.append("changed")
        rows = [[*row, "yes" if is_changed else "no"] for row, is_changed in zip(rows, changes, strict=True)]
    if rows:
        print(format_table([header, *rows], "<<><<<"))
    if is_change:
        print(f"{options.action}d: {sum(changes)}")
    elif options.action == "list":
        print(f"unknown records: {len(records)}")
    else:
        print(f"dry run: to {options.action} these records, replace --dry-run with --count {len(records)}")


def _format_row(record: ListedRecord) -> list[str]:
    age = "-" if record.age_ms is None else format_duration(record.age_ms)
    return [record.scope, record.key, age, record.effect, record.stable_key]
