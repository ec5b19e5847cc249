"""Two functions that one `Idempotency` protects."""

import sqlite3

import pytest

from yanagi import Idempotency, MemoryStore, SQLiteStore
from yanagi.idempotency import FunctionMismatch


def charge_order(order_id, connection=None):
    return "charged"


def refund_order(order_id, connection=None):
    return "refunded"


def get_order_id(order_id, connection=None):
    return order_id


@pytest.fixture(params=["memory", "sqlite", "cached sqlite"])
def create_idempotency(request, tmp_path):
    store = MemoryStore(10) if request.param == "memory" else SQLiteStore(tmp_path / "db")
    return lambda: Idempotency("orders", store=store, cache=10 if "cached" in request.param else None)


def test_key_of_other_function_raises_error_that_names_both(create_idempotency):
    charge, refund = map(create_idempotency().protect(key=get_order_id), (charge_order, refund_order))
    assert charge(1) == charge(1) == "charged"
    with pytest.raises(FunctionMismatch, match=r"refund_order was called with a key that \S+charge_order"):
        refund(1)
    assert (refund(2), charge(1)) == ("refunded", "charged")


def test_renamed_function_replays_its_records(create_idempotency):
    create_idempotency().protect(key=get_order_id)(charge_order)(1)
    protect = create_idempotency().protect(key=get_order_id)
    protect(refund_order)
    assert protect(lambda order_id, connection=None: pytest.fail("rerun"))(1) == "charged"


def test_function_name_survives_snapshot():
    once = Idempotency("orders", store=MemoryStore(10))
    charge, refund = map(once.protect(key=get_order_id), (charge_order, refund_order))
    charge(1)
    once.store.restore(once.store.snapshot())
    with pytest.raises(FunctionMismatch):
        refund(1)


def test_key_of_other_function_is_detected_in_transaction(tmp_path):
    once, connection = Idempotency("orders", store=SQLiteStore(tmp_path / "db")), sqlite3.connect(tmp_path / "db")
    protect = once.protect(key=get_order_id, transaction=lambda order_id, connection: connection)
    charge, refund = map(protect, (charge_order, refund_order))
    charge(1, connection)
    with pytest.raises(FunctionMismatch):
        refund(1, connection)
    connection.close()
