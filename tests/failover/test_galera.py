"""A Galera cluster of two nodes."""

import contextlib

from frameworks import CLIENTS, open_client, run_admin_sql
from run import start_server


def test_certification_conflict_and_loss_of_quorum_are_rerun():
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(start_server("galera"))
        second = stack.enter_context(start_server("galera", first))
        proxy = stack.enter_context(start_server("proxy", second))
        names = [name for name, (kind, *_) in CLIENTS.items() if kind == "mariadb"]
        clients = [stack.enter_context(open_client(name, proxy)) for name in names]
        run_admin_sql(second, "CREATE TABLE counter (id int PRIMARY KEY, n int)", "INSERT INTO counter VALUES (1, 0)")
        competitors = []

        def increment_counter(execute):
            execute("SET wsrep_sync_wait = 3")
            execute("UPDATE counter SET n = n + 1")
            if competitors:
                run_admin_sql(competitors.pop(), "SET wsrep_sync_wait = 3", "UPDATE counter SET n = n + 100")

        for client in clients:
            competitors.append(first)
            client.run_transaction(increment_counter)
        second.send_command("isolate")
        proxy.send_command("set-target", first)
        for client in clients:
            client.run_transaction(increment_counter)
        assert run_admin_sql(first, "SELECT n FROM counter") == [(102 * len(clients),)]
