import argparse
from typing import Any

from .._core import ConfigError, Engine, Settings, parse_origin, read_system_clock_ms
from .._core.cli import InputError
from .._core.fleet import Members, compute_directory_key, compute_record_key, decode_origins, decode_status
from .._fleet.exchange import run_exchange
from .._runtime.steps import run_steps
from ..stores import Store
from .output import ExitCode, format_duration, format_table, print_error, print_json
from .store_urls import add_store_arguments, open_store

SUMMARY = "Show, open or reset the breaker that the policies of one name share through a store."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.add_argument("action", choices=("status", "open", "reset"), help="open holds it open until reset")
    add_store_arguments(parser)
    parser.add_argument("name", metavar="NAME", type=_parse_name, help="the name of the policy")
    parser.add_argument("--origin", type=_parse_origin, help="only this HTTP origin, instead of all of them")


def _parse_name(text: str) -> str:
    try:
        if Settings().amend(None, {"name": text}).name != Settings().name:
            return text
    except ConfigError:
        pass
    raise argparse.ArgumentTypeError("must be the name of a policy")


def _parse_origin(text: str) -> str:
    if (origin := parse_origin(text)) is None:
        raise argparse.ArgumentTypeError("must be an http or https URL with an ASCII host")
    return origin


def run_subcommand(options: argparse.Namespace) -> ExitCode:
    with open_store(options.url, options) as store:
        breakers = _read_breakers(store, options.name, options.origin)
        if options.action != "status":
            _send_command(store, options)
            was_unknown, breakers = not breakers, _read_breakers(store, options.name, options.origin)
            if was_unknown:
                print_error(f"the store had no record of {options.name!r}; check the name if that is unexpected")
    if options.json:
        print_json(action=options.action, name=options.name, breakers=breakers)
    elif breakers:
        header = ["origin", "breaker", "paused", "attempts", "cost", "processes"]
        print(format_table([header, *map(_format_row, breakers)], "<<>>>>"))
    else:
        print(f"{options.name}: no record, so its breaker is closed")
    return ExitCode.PASSED


def _read_breakers(store: Store, name: str, origin: str | None) -> list[dict[str, Any]]:
    origins = [origin]
    if origin is None and (directory := store.swap(compute_directory_key(name), None, None, None)) is not None:
        origins += sorted(decode_origins(bytes(directory)))
    if store.is_clock_stale():
        store.synchronize_clock()
    values = [(origin, store.swap(compute_record_key(name, origin), None, None, None)) for origin in origins]
    return [{"origin": origin, **decode_status(bytes(value), store.now())} for origin, value in values if value]


def _send_command(store: Store, options: argparse.Namespace) -> None:
    members = Members(Engine(Settings(), None, []), options.name, options.origin, None)
    members.handle_command(options.action == "open", read_system_clock_ms())
    if exchange := members.poll_exchange(read_system_clock_ms()):
        run_steps(run_exchange(members, exchange, store, None))
    if members.has_pending_command:
        notice = members.poll_notice(read_system_clock_ms())
        reason = notice[1].partition(";")[0] if notice else "the exchange ended early"
        raise InputError(f"{options.action} did not reach every record: {reason}")


def _format_row(breaker: dict[str, Any]) -> list[str]:
    state, rate = breaker["state"], breaker["rate"]
    if state == "open":
        state = "held open" if breaker["held_open"] else f"open for {format_duration(breaker['open_for'])}"
    row = [breaker["origin"] or "-", state, format_duration(breaker["paused_for"]) if breaker["paused_for"] else "-"]
    if rate is None:
        return [*row, "-", "-", "-"]
    cost = f"{rate['used_cost']} of {rate['cost_limit']}" if rate["cost_limit"] else "-"
    return [*row, f"{rate['used']} of {rate['limit']} per {format_duration(rate['per'])}", cost, str(rate["processes"])]
