import argparse
import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from .._core.cli import InputError
from . import firmware
from .files import parse_policy, prefix_errors, read_bytes
from .output import ExitCode, escape_controls, print_error, print_json, wrap_paragraph

SUMMARY = "Validate policy files, and print their effective settings and fingerprints."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a policy file, or - for standard input")
    parser.add_argument("-q", "--quiet", action="store_true", help="omit the settings")
    parser.add_argument("--encode", metavar="OUTPUT", help="write the binary form, for yanagi_config_decode")
    parser.add_argument(
        "--embed", nargs=2, metavar=("NAME", "OUTPUT"), help="write a C file that defines const yanagi_config_t NAME"
    )


def run_subcommand(options: argparse.Namespace) -> ExitCode:
    firmware.validate_options(options)
    statuses, reports = zip(*(_check_file(path, options) for path in options.files), strict=True)
    if options.json:
        print_json(files=reports)
    for report in reports:
        if not report["valid"]:
            print_error(report["error"])
        elif not options.json:
            print(f"{escape_controls(report['file'])}: valid, fingerprint {report['fingerprint']}")
            if not options.quiet:
                _print_settings(report["settings"])
    return ExitCode(max(statuses))


def _check_file(path: str, options: argparse.Namespace) -> tuple[ExitCode, dict[str, Any]]:
    status = ExitCode.BAD_INPUT
    try:
        with prefix_errors(path):
            document = read_bytes(path)
            status = ExitCode.FAILED
            policy = parse_policy(document, path)
    except InputError as error:
        return status, {"file": path, "valid": False, "error": str(error)}
    firmware.write_outputs(policy, options)
    settings = json.loads(policy.get_settings_json())
    return ExitCode.PASSED, {"file": path, "valid": True, "fingerprint": policy.fingerprint, "settings": settings}


def _print_settings(settings: dict[str, Any]) -> None:
    width = max(map(len, settings))
    for section, value in settings.items():
        print(wrap_paragraph(_format_value(value), f"  {section:{width}}  ", " " * (width + 4)))


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "  ".join(f"{key}={_format_value(member)}" for key, member in value.items())
    if isinstance(value, list):
        return f"[{' '.join(_format_items(value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _format_items(items: list[str | int]) -> Iterator[str]:
    """Formats consecutive status codes as a range."""
    for _, group in groupby(enumerate(items), lambda it: it[1] - it[0] if isinstance(it[1], int) else it):
        first, *rest = (item for _, item in group)
        yield f"{first}-{rest[-1]}" if rest else str(first)
