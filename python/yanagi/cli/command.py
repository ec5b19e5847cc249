"""Argument parsing and dispatch to the subcommands."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from .._core import __version__
from .._core.cli import InputError
from . import breaker, check, explain, importing, records, simulate
from .output import ExitCode, print_error, print_json

SUBCOMMANDS = {
    "breaker": breaker,
    "check": check,
    "explain": explain,
    "import": importing,
    "records": records,
    "simulate": simulate,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats a misplaced argument, which may be a URL with a password.
        super().error(re.sub(r"://\S+", "://...", message))


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the `yanagi` command.

    Args:
        arguments: The command line, without the program's name. The default is `sys.argv[1:]`.

    Returns:
        The exit status.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _create_parser()
    options = parser.parse_args(arguments)
    if not options.subcommand:
        parser.print_help(sys.stderr)
        return ExitCode.BAD_INPUT
    try:
        status: ExitCode = SUBCOMMANDS[options.subcommand].run_subcommand(options)
        sys.stdout.flush()
    except InputError as error:
        print_error(str(error))
        if options.json:
            print_json(error=str(error))
        return ExitCode.BAD_INPUT
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        # Otherwise the interpreter flushes stdout again at exit and prints an error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.PIPE_CLOSED
    return status


def _create_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="yanagi",
        description="Validate, analyze, import and simulate resilience policies, and operate their shared records.",
        epilog="Exit codes: 0 passed, 1 a check failed, 2 invalid input or arguments.",
    )
    parser.add_argument("--version", action="version", version=f"yanagi {__version__}")
    subparsers = parser.add_subparsers(dest="subcommand")
    for name, module in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON object, with times in milliseconds")
    return parser
