import dataclasses
import datetime
import enum
import hashlib
import json
import random
import struct
import types
import uuid
from decimal import Decimal

import pytest

from yanagi import Idempotency, MemoryStore
from yanagi.idempotency import PayloadMismatch
from yanagi.idempotency._payloads import to_canonical_json


@pytest.fixture
def once():
    return Idempotency("charge", store=MemoryStore(100))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([1.0, -0.0, 1e21, 1e20, 1e-7, 1e-6, 0.1], "[1,0,1e+21,100000000000000000000,1e-7,0.000001,0.1]"),
        ([2**53, 2**53 + 1, -(10**30)], f"[9007199254740992,9007199254740993,-1{'0' * 30}]"),
        ('"\\/\b\f\n\r\t\x00\x1f\x7f€', '"\\"\\\\/\\b\\f\\n\\r\\t\\u0000\\u001f\x7f€"'),
        # In UTF-16 code unit order, an emoji sorts before U+FFFD.
        ({"\ufffd": 1, "😀": 2, "a": 3, "B": 4, "": 5}, '{"":5,"B":4,"a":3,"😀":2,"\ufffd":1}'),
        ({10: (True, None), 9: {3, 1, 2}}, '{"10":[true,null],"9":[1,2,3]}'),
        ([Decimal("1.10"), datetime.date(2030, 1, 2), enum.Enum("E", {"A": "a"}).A], '["1.10","2030-01-02","a"]'),
        (dataclasses.make_dataclass("Order", ["id", "blob"])(1, b"\xff"), '{"blob":{"$bytes":"ff"},"id":1}'),
        (types.MappingProxyType({"a": range(2)}), '{"a":[0,1]}'),
    ],
)
def test_canonical_json_matches_expected_text(value, text):
    assert to_canonical_json(value).decode() == text


def test_finite_floats_round_trip():
    rng = random.Random(1)
    numbers = [number for (number,) in struct.iter_unpack("d", rng.randbytes(8 * 5000)) if number - number == 0]
    assert json.loads(to_canonical_json(numbers), parse_int=float) == numbers


def create_cyclic_list():
    value = []
    value.extend([value, value])
    return value


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (float("nan"), "nan"),
        (create_cyclic_list(), "contains itself"),
        ({1: 1, "1": 2}, "same JSON name"),
        ([object()], "payload="),
    ],
)
def test_payload_without_canonical_form_raises_before_claim(once, payload, message):
    with pytest.raises((TypeError, ValueError), match=message):
        once.run("k", pytest.fail, payload=payload)
    assert len(once.store) == 0


@pytest.mark.parametrize("key", [None, "", b"", (), ("tenant", None), ("", 1)])
def test_empty_key_raises_value_error(once, key):
    with pytest.raises(ValueError, match="empty or missing"):
        once.run(key, pytest.fail)


@pytest.mark.parametrize("key", [True, 1.5, {"id": 1}, ("a", 1.5)])
def test_unsupported_key_type_raises_type_error(once, key):
    with pytest.raises(TypeError, match="key must be a str"):
        once.run(key, pytest.fail)


def test_equivalent_keys_have_same_stable_key(once):
    expected = hashlib.sha256(b"\0" * 7 + b"\x06charge" + b"\0" * 7 + b"\x0217").hexdigest()
    assert once.stable_key(17) == once.stable_key("17") == once.stable_key(b"17") == expected
    assert once.stable_key(uuid.UUID(int=1)) == once.stable_key(str(uuid.UUID(int=1)))
    assert once.stable_key(("a", "b,c")) != once.stable_key(("a,b", "c"))


def test_positional_and_keyword_arguments_give_same_payload(once):
    runs = []

    @once.protect(key=lambda id, *rest, **named: id)
    def charge_order(id, amount, currency="EUR"):
        runs.append(id)

    charge_order("a", 5, "EUR")
    charge_order("a", 5)
    charge_order(currency="EUR", amount=5, id="a")
    charge_order("a", amount=5, currency="EUR")
    charge_order(id="a", amount=5, currency="EUR")
    with pytest.raises(TypeError, match="multiple values"):
        charge_order("a", 5, amount=5, currency="EUR")
    once.run("a", pytest.fail, payload={"id": "a", "amount": 5, "currency": "EUR"})
    with pytest.raises(PayloadMismatch):
        charge_order("a", 5, "USD")
    assert runs == ["a"]


def test_single_argument_is_payload_and_self_is_excluded(once):
    order = {"id": "a"}

    class PaymentService:
        @once.protect(key=lambda self, order: order["id"])
        def charge_order(self, order):
            return "by the method"

    # One Idempotency rejects a key that two of its functions share.
    function = Idempotency(once.scope, store=once.store).protect(key=lambda order: order["id"])(
        lambda order: pytest.fail()
    )
    with_payload_reader = Idempotency(once.scope, store=once.store).protect(
        key=lambda order, context: order["id"], payload=lambda order, context: order
    )(pytest.fail)
    assert PaymentService().charge_order(order) == "by the method"
    assert function(order) == function(order=order) == with_payload_reader(order, object()) == "by the method"
    assert once.run("a", pytest.fail, payload=order) == "by the method"


def test_handler_can_mutate_payload(once):
    charge = once.protect(key=lambda order: order["id"])(lambda order: order.pop("amount"))
    assert [charge({"id": 1, "amount": 5}) for _ in range(2)] == [5, 5]


@pytest.mark.parametrize("key", ["柳", b"\xff", -7, 10**30, ("tenant", (1, "a")), ("tenant", b"a"), uuid.UUID(int=1)])
@pytest.mark.parametrize("payload", [b"a", bytearray(b"a"), {"b": 1, "a": [2.5]}, {1: Decimal(2)}])
def test_native_and_python_encoders_find_same_record(once, key, payload):
    protected = once.protect(key=lambda payload: key)(lambda payload: pytest.fail("the handler ran"))
    once.run(key, lambda: ["charged"], payload=payload)
    assert protected(payload) == ["charged"]
    with pytest.raises(PayloadMismatch):
        protected("a different payload")


def test_self_referential_dataclass_raises_value_error():
    node = dataclasses.make_dataclass("Node", ["children"])([])
    node.children.append({1: node})
    with pytest.raises(ValueError, match="contains itself"):
        to_canonical_json(node)
