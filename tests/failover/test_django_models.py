"""A rerun starts from model instances as they were before the rolled-back attempt."""

import contextlib
import types
import weakref

import pytest
from django.db import DatabaseError, IntegrityError, connections, models, transaction
from django.utils.functional import SimpleLazyObject
from frameworks import Django, open_client, run_admin_sql
from run import start_server

import yanagi.django


class Order(models.Model):
    name = models.CharField(max_length=20, unique=True)
    cents = models.IntegerField(default=0)
    events = models.JSONField(default=list)

    class Meta:
        app_label = "shop"


class RushOrder(Order):
    class Meta:
        app_label = "shop"


class Item(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)

    class Meta:
        app_label = "shop"


class Router:
    def __init__(self, alias):
        self.db_for_read = self.db_for_write = lambda *_, **__: alias


def create_tables(url):
    with (
        contextlib.closing(Django(url, False, guarded=None)) as client,
        connections[client.alias].schema_editor() as editor,
    ):
        for model in (Order, RushOrder, Item):
            editor.create_model(model)


@pytest.fixture(scope="module", autouse=True)
def tables(get_site):
    for kind in ("postgres", "mariadb"):
        create_tables(get_site(kind).old)


@pytest.fixture(params=["django-postgresql", "django-mysql"])
def client_name(request):
    return request.param


@pytest.fixture
def atomic(site, client, monkeypatch):
    monkeypatch.setattr("django.db.router.routers", [Router(client.alias)])
    run_admin_sql(site.old, *(f"DELETE FROM shop_{name}" for name in ("item", "rushorder", "order")))
    return yanagi.django.atomic(using=client.alias)


@pytest.fixture
def fail_once(site, client):
    """Returns a function that loses the connection the first time that it is called."""
    site.proxy.send_command("drop-request", "SELECT 7")
    return lambda: client.execute_sql("SELECT 7")


def hide_value(value):
    """Returns a getter that the decorator cannot search, like a global variable or a cache."""
    return lambda: value


@pytest.mark.parametrize("client_name", ["django-postgresql", "django-mysql"])
def test_rerun_does_not_overwrite_the_row_that_took_its_id_on_the_promoted_replica(client_name, monkeypatch):
    kinds = ("postgres", "standby") if client_name == "django-postgresql" else ("mariadb", "replica")
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(start_server(kinds[0]))
        create_tables(primary)
        replica, proxy = (stack.enter_context(start_server(kind, primary)) for kind in (kinds[1], "proxy"))
        client = stack.enter_context(open_client(client_name, proxy))
        monkeypatch.setattr("django.db.router.routers", [Router(client.alias)])
        # Promoting now has the effect of a replica that lags until the crash.
        replica.send_command("promote")
        rolled_back_ids = []

        @yanagi.django.atomic(using=client.alias)
        def save_order(order):
            order.save()
            if not rolled_back_ids:
                rolled_back_ids.append(order.id)
                primary.send_command("crash")
                proxy.send_command("set-target", replica)
                run_admin_sql(replica, "INSERT INTO shop_order (name, cents, events) VALUES ('other', 0, '[]')")
            client.execute_sql("SELECT 1")

        save_order(Order(name="ours"))
        rows = run_admin_sql(replica, "SELECT id, name FROM shop_order ORDER BY id")
    assert (rolled_back_ids, rows) == ([1], [(1, "other"), (2, "ours")])


@pytest.mark.parametrize("is_visible", [True, False])
@pytest.mark.parametrize("model", [Order, RushOrder])
def test_saved_instance_and_its_foreign_keys_lose_the_rolled_back_id(atomic, fail_once, model, is_visible):
    order = model(name="a")
    items = [Item(order=order), Item(order=order), Item()]
    get_instances, states = hide_value((order, items)), []

    @atomic
    def save_order(*_):
        order, items = get_instances()
        states.append((order.pk, order.id, order._state.adding, [(item.id, item.order_id) for item in items]))
        order.save()
        items[2].order_id = order.id
        items[0].save()
        Item.objects.bulk_create(items[1:])
        fail_once()

    save_order(*((order, items) if is_visible else ()))
    assert states == [(None, None, True, [(None, None)] * 3)] * 2
    assert list(Item.objects.values_list("order_id", flat=True)) == [Order.objects.get().id] * 3


def test_bulk_created_and_created_instances_are_unsaved_again(atomic, fail_once):
    get_orders, states = hide_value([Order(name="a")]), []

    @atomic
    def create_orders():
        states.append([(order.id, order._state.adding) for order in get_orders()])
        Order.objects.bulk_create(get_orders()[:1])
        get_orders().append(Order.objects.create(name="b"))
        fail_once()

    create_orders()
    assert (states[1], Order.objects.count()) == ([(None, True)] * 2, 2)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda order: order, lambda order: order),
        (lambda order: {"orders": [order] * 40}, lambda data: data["orders"][0]),
        (lambda order: Item(order=order), lambda item: item.order),
        (lambda order: Item(order_id=order.id), lambda item: item.order),
        (lambda _: Order.objects.all(), lambda orders: next(iter(orders))),
        (lambda _: types.SimpleNamespace(user=SimpleLazyObject(Order.objects.get)), lambda request: request.user),
    ],
    ids=["argument", "container", "relation", "unloaded relation", "queryset", "lazy attribute"],
)
def test_change_to_an_instance_is_applied_once(atomic, fail_once, wrap, unwrap):
    @atomic
    def charge_order(argument):
        order = unwrap(argument)
        order.cents += 10
        order.events.append("charged")
        order.save()
        fail_once()

    order = Order.objects.create(name="a")
    order.cents = Order.objects.update(cents=1)
    charge_order(wrap(order))
    assert Order.objects.values_list("cents", "events").get() == (11, ["charged"])


def test_deleted_instance_in_a_closure_regains_its_id(atomic, fail_once):
    order = Order.objects.create(name="a")
    atomic(lambda: (order.delete(), fail_once()))()
    assert (order.id, Order.objects.count()) == (None, 0)


def test_instance_keeps_its_id_if_the_commit_may_have_succeeded(site, atomic):
    order = Order(name="a")
    site.proxy.send_command("drop-reply", site.commit_text)
    with pytest.raises(DatabaseError):
        atomic(order.save)()
    assert order.id == Order.objects.get().id


def test_instance_is_restored_after_the_last_attempt(site, connect):
    client, order = connect(policy=yanagi.Policy(retry=False)), Order(name="last")
    site.proxy.send_command("drop-request", "SELECT 7")
    with pytest.raises(DatabaseError):
        client.run_transaction(lambda execute: (order.save(using=client.alias), execute("SELECT 7")))
    assert (order.id, order._state.adding) == (None, True)


def test_instance_inserted_into_another_database_keeps_its_id(atomic, fail_once, connect, site):
    other, order = connect(site.old, guarded=None), Order(name="a")
    atomic(lambda: (order.save(using=other.alias), fail_once()))()
    assert order.id == Order.objects.get().id


def test_transaction_does_not_retain_the_instances_that_it_saves(atomic):
    assert atomic(lambda: weakref.ref(Order.objects.create(name="a"))() is None)()


@pytest.mark.parametrize("is_nested", [False, True])
def test_caught_integrity_error_raises_unless_rollback_was_requested(atomic, client, is_nested):
    @atomic
    def create_twice(requests_rollback):
        with contextlib.suppress(IntegrityError):
            for _ in range(2):
                Order.objects.create(name="a")
        if requests_rollback:
            transaction.set_rollback(True, client.alias)

    with transaction.atomic(client.alias) if is_nested else contextlib.nullcontext():
        create_twice(True)
        with pytest.raises(transaction.TransactionManagementError, match="was rolled back") as raised:
            create_twice(False)
    assert (type(raised.value.__cause__), Order.objects.count()) == (IntegrityError, 0)
