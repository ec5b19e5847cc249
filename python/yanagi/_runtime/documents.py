"""Converts TOML text and environment variables to policy documents, which the core validates."""

from __future__ import annotations

import os
import sys

from .._core import MAX_DOCUMENT_LEN, ConfigError, Settings

# Loading a JSON file imports this module, so slow imports are deferred.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def is_toml_path(path: str | bytes) -> bool:
    return os.fsdecode(path).lower().endswith(".toml")


def parse_toml(data: bytes) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        try:
            import tomli as tomllib
        except ImportError:
            raise ImportError("reading TOML on Python 3.10 requires tomli; install yanagi[toml]") from None
    if len(data) > MAX_DOCUMENT_LEN:
        raise ConfigError(f"a policy document may be at most {MAX_DOCUMENT_LEN // 1024} KiB")
    try:
        text = data.decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError as cause:
        raise ConfigError(f"invalid TOML: byte {cause.start} is not UTF-8") from None
    except RecursionError:
        raise ConfigError("invalid TOML: values are nested too deeply") from None
    except ValueError as cause:
        raise _create_syntax_error(str(cause), text) from None


def _create_syntax_error(message: str, text: str) -> ConfigError:
    """Before Python 3.14, the position is only in the message."""
    import re

    if not (match := re.fullmatch(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)", message, re.DOTALL)):
        return ConfigError(f"invalid TOML: {message}")
    line, column = int(match[2] or text.count("\n") + 1), int(match[3] or len(text) - text.rfind("\n"))
    error = ConfigError(f"invalid TOML at line {line}, column {column}: {match[1]}")
    error.position = line, column
    return error


def apply_environment(settings: Settings, prefix: str) -> Settings:
    """Returns `settings` with the key of each non-empty variable whose name starts with `prefix` overridden."""
    import json

    if not isinstance(prefix, str) or not prefix.strip("_"):
        raise ValueError(f'env_prefix: expected a prefix such as "STOCK_POLICY_", not {prefix!r}')
    prefix = prefix.removesuffix("_") + "_"
    # Every section is enabled, so that the type of each key's default can be read.
    sections = json.loads(Settings().to_json())
    defaults = json.loads(Settings().amend(None, {key: True for key in sections if sections[key] is False}).to_json())
    list_paths = {
        _normalize_path(f"{section}.{key}")
        for section, members in defaults.items()
        if isinstance(members, dict)
        for key in members
        if isinstance(members[key], list)
    }
    paths: dict[str, str] = {}
    overrides: dict[str, Any] = {}
    for variable, text in sorted(os.environ.items()):
        if not variable.startswith(prefix) or not text:
            continue
        path = variable.removeprefix(prefix)
        section, _, key = path.partition("_")
        if key and isinstance(defaults.get(section.lower()), dict):
            path = f"{section}.{key}"
        paths[variable] = _normalize_path(path)
        is_list = paths[variable] in list_paths
        overrides[path] = [item for item in map(str.strip, text.split(",")) if item] if is_list else text
    try:
        return settings.amend(None, overrides)
    except ConfigError as error:
        # A conflict between two keys may be reported for the one that no variable sets.
        variables = [name for name, path in paths.items() if path == _normalize_path(error.key or "")] or paths
        error.args = (f"{', '.join(variables)}: {error}",)
        raise


def _normalize_path(path: str) -> str:
    return path.translate(str.maketrans("", "", "-_ ")).lower()
