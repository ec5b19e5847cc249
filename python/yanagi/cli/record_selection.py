"""Finds the unknown records that match the options of `yanagi records`."""

import argparse
import os
from collections.abc import Iterator
from typing import NamedTuple

from .._core.idempotency import compute_stable_key
from .._core.stores import describe_unknown_record
from ..stores import Store


class ListedRecord(NamedTuple):
    scope: str
    key: str
    stable_key: str
    function: str | None
    effect: str
    unknown_since_ms: int | None
    age_ms: int | None
    value: bytes


class Selection(NamedTuple):
    records: list[ListedRecord]
    undated_count: int
    """The records that an age filter excluded because they have no time."""


def get_stable_keys(options: argparse.Namespace) -> list[bytes]:
    """Returns the records that the options name one by one."""
    named_keys = options.key if options.scope else []
    return [*options.stable_key, *(compute_stable_key(options.scope, os.fsencode(key)) for key in named_keys)]


def select_records(store: Store, options: argparse.Namespace) -> Selection:
    """Returns the oldest record first."""
    store.synchronize_clock()
    stable_keys, now = get_stable_keys(options), store.now()
    # A scan may return a key twice.
    values = {key: store.swap(key, None, None, None) for key in stable_keys} or dict(_scan_store(store))
    records = []
    for stable_key, value in values.items():
        if value and (found := describe_unknown_record(value, options.scope, now)):
            scope, key, function = (label.decode(errors="surrogateescape") for label in found[:3])
            effect, since = found[3:]
            age = None if since is None else max(now - since, 0)
            is_key_selected = stable_keys or not options.key or key in options.key
            if is_key_selected and (not options.effect or effect in options.effect):
                scope = options.scope or scope
                records.append(ListedRecord(scope, key, stable_key.hex(), function or None, effect, since, age, value))
    records.sort(key=lambda record: (record.unknown_since_ms or 0, record.scope, record.key))
    if options.older_than is None and options.newer_than is None:
        return Selection(records, 0)
    min_age, max_age = options.older_than or 0, float("inf") if options.newer_than is None else options.newer_than
    return Selection(
        [record for record in records if record.age_ms is not None and min_age <= record.age_ms < max_age],
        sum(record.age_ms is None for record in records),
    )


def _scan_store(store: Store) -> Iterator[tuple[bytes, bytes]]:
    page, cursor = store.unfinished(None)
    yield from page
    while cursor is not None:
        page, cursor = store.unfinished(cursor)
        yield from page
