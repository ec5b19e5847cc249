import contextlib
import functools
import os

import pytest
from frameworks import CLIENTS, open_client, run_admin_sql
from kinds.process import wait_until
from run import start_server


class Site:
    """Two independent servers of one kind, and a proxy that initially points to the first."""

    def __init__(self, stack, kind):
        self.is_postgres = kind == "postgres"
        # With MySQL's command byte, so that it does not match SET AUTOCOMMIT.
        self.commit_text = "COMMIT" if self.is_postgres else "\x03COMMIT"
        kind = "mysql" if kind == "mariadb" and "MYSQL_PREFIX" in os.environ else kind
        self.old, self.new = stack.enter_context(start_server(kind)), stack.enter_context(start_server(kind))
        self.proxy = stack.enter_context(start_server("proxy", self.old))
        for server in (self.old, self.new):
            run_admin_sql(server, "CREATE TABLE writes (id int)", "CREATE TABLE locks (id int PRIMARY KEY, n int)")
            run_admin_sql(server, "INSERT INTO locks VALUES (1, 0), (2, 0)")

    def reset_servers(self):
        self.proxy.send_command("set-target", self.old)
        self.set_read_only(False)
        for server in (self.old, self.new):
            run_admin_sql(server, "DELETE FROM writes")

    def set_read_only(self, read_only=True):
        """Unlike `demote`, it does not wait for open transactions."""
        if not self.is_postgres:
            run_admin_sql(self.old, f"SET GLOBAL read_only = {read_only}")
            return
        run_admin_sql(
            self.old, f"ALTER SYSTEM SET default_transaction_read_only = {read_only}", "SELECT pg_reload_conf()"
        )
        wait_until(lambda: run_admin_sql(self.old, "SHOW transaction_read_only") == [("on" if read_only else "off",)])

    def fail_over(self):
        self.set_read_only()
        self.proxy.send_command("set-target", self.new)

    def fetch_row_ids(self, server=None):
        return [row_id for (row_id,) in run_admin_sql(server or self.old, "SELECT id FROM writes ORDER BY id")]

    def get_proxy_count(self, counter_name):
        return self.proxy.send_command("get-stats")[counter_name]


@pytest.fixture(scope="session")
def get_site():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda kind: Site(stack, kind))


@pytest.fixture(params=CLIENTS)
def client_name(request):
    return request.param


@pytest.fixture
def site(get_site, client_name):
    site = get_site(CLIENTS[client_name][0])
    site.reset_servers()
    yield site
    assert site.proxy.send_command("cancel-drop") is None, "no connection sent the text of the pending drop"


@pytest.fixture
def connect(site, client_name):
    with contextlib.ExitStack() as stack:
        yield lambda url=site.proxy, **options: stack.enter_context(open_client(client_name, url, **options))


@pytest.fixture
def client(connect):
    client = connect()
    client.warm_up_pool()
    return client
