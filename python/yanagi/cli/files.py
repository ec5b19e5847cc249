"""File I/O with error messages that include the path."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .._core import ConfigError, Settings
from .._core.cli import MAX_FILE_LEN, InputError, PolicyFile, Scenario, import_policies
from .._runtime.documents import is_toml_path, parse_toml
from .output import escape_controls


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def read_bytes(path: str) -> bytes:
    """Reads at most `MAX_FILE_LEN + 1` bytes, so that the parsers detect oversized input. `-` is standard input."""
    if path == "-":
        return sys.stdin.buffer.read(MAX_FILE_LEN + 1)
    with open(path, "rb") as file:
        return file.read(MAX_FILE_LEN + 1)


def read_text(path: str) -> str:
    return _decode_text(read_bytes(path))


def _decode_text(data: bytes) -> str:
    if len(data) > MAX_FILE_LEN:
        raise InputError(f"file size may be at most {MAX_FILE_LEN >> 20} MiB")
    # All setting names are ASCII, so undecodable bytes, as in a comment in a legacy code page, are replaced.
    return data.decode(json.detect_encoding(data), errors="replace")


def read_policy(path: str) -> PolicyFile:
    with prefix_errors(path):
        return parse_policy(read_bytes(path), path)


def parse_policy(data: bytes, path: str) -> PolicyFile:
    if is_toml_path(path):
        return PolicyFile(_convert_toml(data))
    try:
        return PolicyFile(data)
    except InputError as error:
        raise InputError(_suggest_command(data) or error) from None


def _convert_toml(data: bytes) -> bytes:
    try:
        document = parse_toml(data)
        Settings().amend(document, {})  # Rejects the values that JSON cannot represent, such as dates.
    except (ConfigError, ImportError) as error:
        raise InputError(error) from None
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _suggest_command(data: bytes) -> str | None:
    """Returns a suggestion if `data` is valid input for another subcommand or option."""
    with suppress(InputError):
        Scenario(_decode_text(data), "")
        return "expected a policy but found a scenario; pass it to `yanagi simulate -s`"
    with suppress(InputError):
        import_policies(_decode_text(data), None, None)
        return "expected a policy but found another system's settings; convert them with `yanagi import`"
    return None


def validate_output_path(path: str, inputs: Sequence[str]) -> None:
    """Raises `InputError` if `path` cannot be written or is one of `inputs`."""
    output = Path(path)
    with prefix_errors(path):
        if path == "-":
            raise InputError("this output requires a file path, not standard output")
        if not output.parent.is_dir():
            raise InputError(f"output directory {output.parent} does not exist")
        if output.is_dir():
            raise InputError("output path is a directory")
        if output.exists() and any(Path(name).exists() and output.samefile(name) for name in inputs):
            raise InputError("output path is also an input file and would be overwritten")


def write_text_file(path: str, text: str) -> None:
    with prefix_errors(path):
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")


def create_labels(paths: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Returns a label for each path that is unique and not in `reserved`. The file's stem is preferred."""
    stems = Counter([*reserved, *(Path(path).stem for path in set(paths))])
    names = [escape_controls(Path(path).stem if stems[Path(path).stem] == 1 else path) for path in paths]
    name_counts = Counter([*reserved, *names])
    return [name if name_counts[name] == 1 else f"{name} #{index}" for index, name in enumerate(names, 1)]
