"""Replays and new keys with the payload checked, beside Powertools. The time on Redis is the client's CPU alone."""

import itertools
import logging
import tempfile
import uuid
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import redis
from aws_lambda_powertools.utilities.idempotency import BasePersistenceLayer, IdempotencyConfig, idempotent_function
from aws_lambda_powertools.utilities.idempotency.persistence.cache import CachePersistenceLayer
from harness import compare, time_calls, time_calls_in_all_threads
from run import start_server

import yanagi
from yanagi.stores import RedisStore

LINE = {"sku": "tea-sencha-100g", "quantity": 2, "price": 12.5, "gift": False}
SMALL = {"id": str(uuid.UUID(int=7)), "amount": 1250, "currency": "EUR"}
LARGE = {**SMALL, "lines": [{**LINE, "position": position} for position in range(200)]}


class DiscardingStore(BasePersistenceLayer):
    """Costs nothing and keeps nothing, so a replay can come only from the cache."""

    def _put_record(self, data_record: object) -> None: ...
    def _update_record(self, data_record: object) -> None: ...
    def _delete_record(self, data_record: object) -> None: ...
    def _get_record(self, idempotency_key: str) -> Any:
        raise AssertionError("the cache missed")


def create_handler() -> Callable[..., dict[str, object]]:
    receipts = itertools.count()
    return lambda order: {"receipt": next(receipts), "status": "paid"}


def protect_with_powertools(store: BasePersistenceLayer | None = None) -> Callable[..., object]:
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 60_000)
    config = IdempotencyConfig("id", payload_validation_jmespath="@", use_local_cache=not store, lambda_context=context)
    return idempotent_function(
        create_handler(), data_keyword_argument="order", persistence_store=store or DiscardingStore(), config=config
    )


def protect_with_yanagi(**options: Any) -> Callable[..., object]:
    return yanagi.Idempotency("charge", **options).protect(key=lambda order: order["id"])(create_handler())


def compare_replays(path: str, yanagi_side: Callable[..., object], order: dict[str, Any]) -> list[list[str]]:
    theirs = protect_with_powertools()
    assert yanagi_side(order) == yanagi_side(order) == theirs(order=order) == theirs(order=order)
    return compare(path, time_calls(yanagi_side, order), {"Powertools' local cache": time_calls(theirs, order=order)})


def create_new_key_caller(charge: Callable[..., object], order: dict[str, Any] = SMALL) -> Callable[[], object]:
    keys = itertools.count(1)
    return lambda: charge(order={**order, "id": next(keys)})


def generate_redis_rows() -> Iterator[list[str]]:
    with start_server("redis") as url:
        for size, order in {"3 fields": SMALL, "15 kB": LARGE}.items():
            client = redis.Redis.from_url(url)
            client.flushall()
            ours = protect_with_yanagi(store=RedisStore(client))
            theirs = protect_with_powertools(CachePersistenceLayer(client=redis.Redis.from_url(url)))
            yield from compare(
                f"idempotent first call on Redis, {size}",
                time_calls_in_all_threads(create_new_key_caller(ours, order)),
                {"Powertools": time_calls_in_all_threads(create_new_key_caller(theirs, order))},
            )


def generate_rows() -> Iterator[list[str]]:
    for size, order in {"3 fields": SMALL, "15 kB": LARGE}.items():
        yield from compare_replays(
            f"idempotent replay, {size}", protect_with_yanagi(store=yanagi.MemoryStore(1000)), order
        )
    ours, theirs = protect_with_yanagi(store=yanagi.MemoryStore(1000)), protect_with_powertools()
    peers = {"Powertools' local cache": time_calls(theirs, order=SMALL)}
    yield from compare("the same, 3 fields, passed by keyword", time_calls(ours, order=SMALL), peers)
    with tempfile.TemporaryDirectory() as directory:
        cached = protect_with_yanagi(store=yanagi.SQLiteStore(f"{directory}/records.db"), cache=1000)
        yield from compare_replays("the same, 3 fields, from a durable store's cache", cached, SMALL)
    yanagi_side = create_new_key_caller(protect_with_yanagi(store=yanagi.MemoryStore(1000, keep_at_least="0s")))
    logging.getLogger("yanagi").setLevel(logging.ERROR)  # The store warns that it evicts results.
    yield from compare(
        "idempotent first call",
        time_calls(yanagi_side),
        {"Powertools, no store": time_calls(create_new_key_caller(protect_with_powertools()))},
    )
    yield from generate_redis_rows()
