"""anyio cancels every await in a cancelled scope, including those that roll back and close a connection."""

import anyio
import pytest
from frameworks import run_admin_sql
from sqlalchemy import text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from yanagi.sqlalchemy import AsyncFailover


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
@pytest.mark.parametrize("uses_session", [False, True])
@pytest.mark.parametrize("is_in_statement", [False, True])
async def test_cancelled_transaction_releases_its_connection_and_locks(get_site, driver, uses_session, is_in_statement):
    site = get_site("postgres")
    site.reset_servers()
    engine = create_async_engine(site.old.replace("://", f"+{driver}://"))
    database = AsyncFailover(engine)

    @(database.session(async_sessionmaker()) if uses_session else database.transaction)
    async def insert_row(handle, row_id, scope):
        await handle.execute(text("UPDATE locks SET n = n WHERE id = 1"))
        await handle.execute(text(f"INSERT INTO writes VALUES ({row_id})"))
        if scope is not None:
            scope.deadline = anyio.current_time() + 0.05
            await (handle.execute(text("SELECT pg_sleep(1)")) if is_in_statement else anyio.sleep_forever())
            await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await insert_row(1, scope)
    with anyio.fail_after(8):
        while engine.pool.checkedout():
            await anyio.sleep(0.01)
        await insert_row(2, None)
    assert run_admin_sql(site.old, "SELECT id FROM writes") == [(2,)]
    await engine.dispose()
