"""Frameworks that inspect a function treat a protected function as the function that it wraps."""

from unittest import mock

import celery
import httpx
import pydantic
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from support import ScriptedOperation

import yanagi

pytestmark = pytest.mark.usefixtures("yanagi_clock")
retry_os_error = yanagi.Policy().protect(on=OSError)


class Order(pydantic.BaseModel):
    quantity: int


@pytest.fixture
def app():
    with celery.Celery(broker="memory://", set_as_current=False) as app:
        app.conf.task_always_eager = True
        yield app


def test_celery_task_retries_and_checks_arguments(app):
    operation = ScriptedOperation(OSError, 10)

    @app.task
    @retry_os_error
    def multiply(factor, *, offset=0):
        return operation() * factor + offset

    assert multiply.name.endswith(".multiply")
    assert (multiply.delay(2, offset=1).get(), operation.calls) == (21, 2)
    with pytest.raises(TypeError, match="factor"):
        multiply.delay()


def test_bound_celery_task_receives_itself(app):
    @app.task(bind=True)
    @retry_os_error
    def get_task_name(self, suffix):
        return self.name + suffix

    assert get_task_name.delay("!").get() == get_task_name.name + "!"


async def test_pydantic_validates_arguments():
    operation = ScriptedOperation(OSError, 10)

    @pydantic.validate_call
    @retry_os_error
    def get_price(order: "Order", discount: int = 0) -> int:
        return operation() * order.quantity - discount

    @pydantic.validate_call(validate_return=True)
    @retry_os_error
    async def get_quantity(order: Order) -> float:
        return order.quantity

    assert (get_price({"quantity": "2"}, discount="1"), operation.calls) == (19, 2)
    assert repr(await get_quantity({"quantity": "2"})) == "2.0"
    with pytest.raises(pydantic.ValidationError, match="quantity"):
        get_price({"quantity": "many"})


async def test_starlette_routes_to_sync_and_async_endpoints():
    operation = ScriptedOperation(OSError, "sync", OSError, "async")

    @retry_os_error
    def read_sync(request):
        return PlainTextResponse(operation())

    @retry_os_error
    async def read_async(request):
        return PlainTextResponse(operation())

    routes = [Route("/sync", read_sync), Route("/async", read_async)]
    assert [(route.name, route.methods) for route in routes] == [
        ("read_sync", {"GET", "HEAD"}),
        ("read_async", {"GET", "HEAD"}),
    ]
    async with httpx.AsyncClient(transport=httpx.ASGITransport(Starlette(routes=routes))) as client:
        assert [(await client.get(f"http://app.test/{path}")).text for path in ("sync", "async")] == ["sync", "async"]


async def test_autospec_of_class_enforces_method_signatures():
    class Inventory:
        @retry_os_error
        def reserve(self, sku, *, quantity=1):
            pass

        @retry_os_error
        async def release(self, sku):
            pass

    inventory = mock.create_autospec(Inventory, instance=True)
    inventory.reserve("a1", quantity=2)
    await inventory.release("a1")
    inventory.reserve.assert_called_once_with(sku="a1", quantity=2)
    inventory.release.assert_awaited_once_with("a1")
    for method in (inventory.reserve, inventory.release):
        with pytest.raises(TypeError, match="sku"):
            method()


def test_autospec_of_function_enforces_its_signature():
    function = mock.create_autospec(retry_os_error(lambda sku: None))
    function("a1")
    function.assert_called_once_with(sku="a1")
    with pytest.raises(TypeError, match="sku"):
        function()
