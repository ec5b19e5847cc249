import argparse
import json
import sys

from .._core.cli import SOURCES, InputError, import_policies
from .files import prefix_errors, read_text, validate_output_path, write_text_file
from .output import ExitCode, escape_controls, print_json, wrap_paragraph

SUMMARY = "Convert .NET, Azure Container Apps or gRPC settings to a policy."
MAX_LISTED_NAMES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="JSON or YAML, or - for standard input")
    parser.add_argument("--from", dest="source", choices=SOURCES, help="import only this system's settings")
    parser.add_argument(
        "--select",
        metavar="NAME",
        help="the policy to import if there are several: a section, or a gRPC service or method",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write the policy to FILE")


def run_subcommand(options: argparse.Namespace) -> ExitCode:
    output = None if options.output == "-" else options.output
    if output:
        validate_output_path(output, [options.file])
    select = options.select and escape_controls(options.select)
    with prefix_errors(options.file):
        imported = [json.loads(text) for text in import_policies(read_text(options.file), options.source, select)]
        if len(imported) > 1 and (output or not options.json):
            names = [item["names"][0] for item in imported[:MAX_LISTED_NAMES]] + ["..."] * (
                len(imported) > MAX_LISTED_NAMES
            )
            raise InputError(f"found {len(imported)} policies; --select one of {', '.join(names)}")

    policy = json.dumps(imported[0]["policy"], indent=2)
    if output:
        write_text_file(output, policy + "\n")
    if options.json:
        print_json(policies=imported)
        return ExitCode.PASSED
    if not output:
        print(policy, flush=True)
    for note in imported[0]["notes"]:
        text = f"{note['key']}: {note['message']}" if note["key"] else note["message"]
        print(wrap_paragraph(text, "note: ", " " * 6), file=sys.stderr)
    return ExitCode.PASSED
