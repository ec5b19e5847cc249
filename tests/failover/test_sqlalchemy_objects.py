"""A rerun starts from mapped objects as they were before the rolled-back attempt."""

import pytest
from frameworks import AsyncSQLAlchemy, get_admin_engine, run_admin_sql
from sqlalchemy import ForeignKey, inspect, text
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, selectinload, sessionmaker

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int] = mapped_column(default=0)
    entries: Mapped[list["Entry"]] = relationship(back_populates="invoice", cascade="all, delete-orphan")


class Entry(Base):
    __tablename__ = "entries"
    id: Mapped[int] = mapped_column(primary_key=True)
    invoice_id: Mapped[int] = mapped_column(ForeignKey(Invoice.id))
    invoice: Mapped[Invoice] = relationship(back_populates="entries")


@pytest.fixture(params=["sqlalchemy-psycopg", "sqlalchemy-asyncpg", "sqlalchemy-pymysql"])
def client_name(request):
    return request.param


@pytest.fixture(params=["after flush", "in flush"])
def run_twice(request, site, client):
    """Runs `work(session, *args)` in a transaction whose first attempt loses its connection."""
    Base.metadata.create_all(get_admin_engine(site.old))
    run_admin_sql(site.old, "DELETE FROM entries", "DELETE FROM invoices")

    def run_work(session, work, *args):
        work(session, *args)
        session.flush()
        session.execute(text("SELECT 7"))

    async def arun_work(session, *args):
        await session.run_sync(run_work, *args)

    def run_transaction(*args):
        site.proxy.send_command("drop-request", "SELECT 7" if request.param == "after flush" else " entries ")
        if isinstance(client, AsyncSQLAlchemy):
            client.run_coroutine(client.db.session(async_sessionmaker(expire_on_commit=False))(arun_work)(*args))
        else:
            client.db.session(sessionmaker(expire_on_commit=False))(run_work)(*args)

    return run_transaction


def create_detached_invoice(site):
    with Session(get_admin_engine(site.old)) as session:
        session.add(invoice := Invoice(entries=[Entry()]))
        session.commit()
        return session.get(Invoice, invoice.id, options=[selectinload(Invoice.entries)], populate_existing=True)


def fetch_rows(site):
    return run_admin_sql(site.old, "SELECT i.id, cents FROM invoices i LEFT JOIN entries ON invoice_id = i.id")


@pytest.mark.parametrize("is_argument", [True, False])
def test_new_objects_are_inserted_with_new_ids(site, run_twice, is_argument):
    invoice, states = Invoice(entries=[Entry()]), []

    def add_invoice(session, *_):
        states.append((invoice.id, invoice.entries[0].invoice_id, inspect(invoice).transient))
        session.add(invoice)

    run_twice(add_invoice, *([invoice] if is_argument else []))
    assert (states, fetch_rows(site)) == ([(None, None, True)] * 2, [(invoice.id, 0)])


def test_changes_to_a_detached_object_are_applied_once(site, run_twice):
    def charge_invoice(session, invoice):
        invoice.cents += 10
        invoice.entries.append(Entry())
        session.add(invoice)

    invoice = create_detached_invoice(site)
    invoice.cents = 1
    run_twice(charge_invoice, invoice)
    assert fetch_rows(site) == [(invoice.id, 11)] * 2


def test_replaced_collection_is_written(site, run_twice):
    def replace_entries(session, invoice):
        session.add(invoice)
        invoice.entries = [Entry(), Entry()]

    invoice = create_detached_invoice(site)
    run_twice(replace_entries, invoice)
    assert fetch_rows(site) == [(invoice.id, 0)] * 2


def test_deleted_object_is_deleted_again(site, run_twice):
    run_twice(Session.delete, create_detached_invoice(site))
    assert fetch_rows(site) == []


@pytest.mark.parametrize("client_name", ["sqlalchemy-psycopg"])
def test_object_of_a_session_that_the_function_creates_is_restored(site, client):
    Base.metadata.create_all(get_admin_engine(site.old))
    invoice = Invoice(cents=12345)

    @client.db.transaction
    def add_invoice(connection):
        with Session(connection) as session:
            session.add(invoice)
            session.flush()
        connection.execute(text("SELECT 7"))

    site.proxy.send_command("drop-request", "SELECT 7")
    add_invoice()
    assert (invoice.id, 12345) in fetch_rows(site)


@pytest.mark.parametrize("client_name", ["sqlalchemy-psycopg"])
def test_object_can_be_added_again_after_an_application_error(site, client):
    @client.db.session(sessionmaker(expire_on_commit=False))
    def add_invoice(session, invoice, draft, divisor):
        session.add(invoice)
        session.flush()
        draft.cents = 7
        return 1 / divisor

    Base.metadata.create_all(get_admin_engine(site.old))
    invoice, draft = Invoice(cents=54321), Invoice()
    with pytest.raises(ZeroDivisionError):
        add_invoice(invoice, draft, 0)
    assert (invoice.id, draft.cents) == (None, 7)
    add_invoice(invoice, draft, 1)
    assert (invoice.id, 54321) in fetch_rows(site)
