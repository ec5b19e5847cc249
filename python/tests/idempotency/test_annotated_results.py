"""A durable store replays the dataclass or pydantic model that a handler is annotated to return."""

import dataclasses
import enum
import functools
import uuid
from datetime import datetime, timezone
from decimal import Decimal

import pydantic
import pytest

from yanagi import Idempotency, Policy, SQLiteStore
from yanagi.idempotency import Codec, Happened, ResultLost

CREATED_AT = datetime(2026, 1, 2, 3, 4, 5, 6, timezone.utc)


class Currency(enum.Enum):
    EUR = "eur"


class Charge(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    charge_id: uuid.UUID = pydantic.Field(alias="chargeId", default_factory=uuid.uuid4)
    amount: Decimal = Decimal("1.10")
    created_at: datetime = CREATED_AT
    currency: Currency = Currency.EUR
    position: tuple[int, int] = (1, 2)


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pydantic.dataclasses.dataclass
class Refund:
    amount: Decimal


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    tags: frozenset[str] = frozenset("ab")


@dataclasses.dataclass
class Receipt:
    lines: "list[Line]"
    charge: Charge | None = None
    totals: dict[Currency, tuple[float, ...]] = dataclasses.field(default_factory=lambda: {Currency.EUR: (1.5, 2)})
    created_at: datetime = CREATED_AT
    receipt_id: uuid.UUID = dataclasses.field(init=False)

    def __post_init__(self):
        self.receipt_id = uuid.uuid4()


class GiftLine(Line):
    pass


@pytest.fixture(params=[None, 10], ids=["no cache", "cache"])
def once(request, tmp_path):
    return Idempotency("charge", store=SQLiteStore(tmp_path / "db"), cache=request.param)


def create_handler(annotation, *results):
    remaining_results = list(results)

    def handle_order() -> annotation:
        return remaining_results.pop()

    return handle_order


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        (Charge, Charge()),
        ("Charge", Charge()),
        (list[Charge], [Charge(), Charge()]),
        (Charge | None, None),
        (Line | Charge, Charge()),
        (Refund, Refund(Decimal("2.50"))),
        (Receipt, Receipt([Line(Decimal("0.10"))], Charge())),
        (tuple[Line, int], (Line(Decimal(1)), 2)),
        (Decimal | None, Decimal("1.10")),
        (Decimal | str, "1.10"),
        (Line | dict, {"price": "1"}),
        (dict[str, int], {"plain": 1}),
    ],
)
def test_annotated_result_is_replayed_as_equal_object(once, annotation, result):
    handler = once.protect(key=lambda: "k")(create_handler(annotation, result))
    assert handler() is result
    assert (replayed := handler()) == result and type(replayed) is type(result)
    assert once.run("k", functools.partial(create_handler(annotation))) == result


async def test_annotation_is_read_through_async_policy_wrapper(once):
    @once.protect(key=lambda order_id: order_id)
    @Policy().protect(on=ConnectionError)
    async def charge_order(order_id: "UndefinedAtRunTime") -> "Charge":  # noqa: F821
        return Charge()

    assert await charge_order(1) == await charge_order(1) != await charge_order(2)


@pytest.mark.parametrize(
    ("annotation", "result"), [(Login, Login(password="secret")), (Line, GiftLine(Decimal(1))), ("Undefined", Charge())]
)
def test_result_that_would_replay_differently_is_lost(once, annotation, result, caplog):
    assert once.run("k", create_handler(annotation, result)) is result
    with pytest.raises(ResultLost, match="codec="):
        once.run("k", create_handler(annotation))
    assert "ResultLost" in caplog.text and "secret" not in caplog.text


def test_stored_result_that_no_longer_fits_annotation_raises_result_lost(once):
    once.run("k", create_handler(Line, Line(Decimal(1))))
    with pytest.raises(ResultLost, match="Login"):
        once.protect(key=lambda: "k")(create_handler(Login))()


def test_explicit_codec_overrides_annotation(once):
    codec = Codec(lambda line: str(line.price), lambda price: ("decoded", price))
    handler = once.protect(key=lambda: "k", codec=codec)(create_handler(Line, Line(Decimal(1))))
    assert [handler(), handler()] == [Line(Decimal(1)), ("decoded", "1")]


@pytest.mark.parametrize("method", ["resolve", "on_unknown"])
def test_unknown_record_is_resolved_with_model(once, method):
    charge = Charge()
    with pytest.raises(IndexError):
        once.run("k", create_handler(Charge))
    if method == "resolve":
        assert once.resolve("k", charge)
    else:
        assert once.run("k", create_handler(Charge), on_unknown=lambda run: Happened(charge)) is charge
    assert once.run("k", create_handler(Charge)) == charge
