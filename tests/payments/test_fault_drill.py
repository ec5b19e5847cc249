"""A payment API in two languages on one Redis, while its workers, its store and its provider fail."""

import collections
import contextlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from urllib.parse import urlsplit

import pytest
import redis
from clients import Order, place_order, send_request
from kinds.process import HOST, wait_until
from provider import Provider
from run import start_server
from workers import COMMANDS, Worker

import yanagi
from yanagi.stores import RedisStore

ORDER_COUNT = int(os.environ.get("ORDER_COUNT", "2000"))
KILL_COUNT = max(4, ORDER_COUNT // 100)
CLIENT_COUNT = 12
LEASE_SECONDS = 3
STORE_OUTAGE_SECONDS = 1
PROVIDER_OUTAGE_SECONDS = 5
PERSISTENCE = ("--appendonly", "yes", "--repl-diskless-sync-delay", "0")


class Deployment:
    def __init__(self, stack, log_directory):
        self.primary, self.replica = (stack.enter_context(start_server("redis")) for _ in range(2))
        self.primary.send_command("restart", *PERSISTENCE)
        self.replica.send_command("restart", *PERSISTENCE, "--replicaof", HOST, urlsplit(self.primary).port)
        self.store_url = stack.enter_context(start_server("proxy", self.primary))
        self.provider = Provider()
        self.provider.start()
        stack.callback(self.provider.close)
        arguments = (self.store_url, self.provider.url, f"{LEASE_SECONDS}s")
        self.workers = [Worker(kind, log_directory, *arguments) for kind in COMMANDS]
        for worker in self.workers:
            worker.start()
            stack.callback(worker.close)
        for worker in self.workers:
            worker.wait_until_listening()
        self._victims = itertools.cycle(self.workers)

    def kill_worker(self):
        worker = next(self._victims)
        worker.assert_running()
        worker.kill()
        worker.start()
        worker.wait_until_listening()

    def restart_store(self):
        self.primary.send_command("crash")
        time.sleep(STORE_OUTAGE_SECONDS)
        self.primary.send_command("restart", *PERSISTENCE)

    def fail_over_store(self):
        """The old primary keeps its connections, and rejects their writes."""
        with redis.from_url(self.primary) as primary:
            wait_until(lambda: primary.info("replication").get("slave0", {}).get("state") == "online")
            primary.execute_command("FAILOVER")
            wait_until(lambda: primary.info("replication")["role"] == "slave")
        self.store_url.send_command("set-target", self.replica)

    def stop_provider(self):
        self.provider.stop()
        time.sleep(PROVIDER_OUTAGE_SECONDS)
        self.provider.start()


def place_order_and_duplicates(workers, order):
    """Returns the order of another user who sends the same key and payload, if there is one."""
    place_order(workers, order)
    index = int(order.key)
    if not order.receipts or index % 5:
        return []
    other_order = Order(f"other-{order.user}", order.key, order.path)
    send_request(workers[index % len(workers)], other_order, order.token_count - 1)
    return [other_order]


def run_drill(deployment, orders, pool):
    """Places the orders in one group for each fault, which starts while that group is in progress."""
    faults = [deployment.kill_worker] * KILL_COUNT
    for quarter, fault in enumerate([deployment.restart_store, deployment.stop_provider, deployment.fail_over_store]):
        faults.insert((quarter + 1) * KILL_COUNT // 4 + quarter, fault)
    futures = []
    for index, start_fault in enumerate(faults):
        group = [
            pool.submit(place_order_and_duplicates, deployment.workers, order) for order in orders[index :: len(faults)]
        ]
        list(itertools.islice(as_completed(group), 4))
        futures += group
        start_fault()
    return [other_order for future in futures for other_order in future.result()]


@pytest.mark.timeout(1800)
def test_no_order_is_charged_twice_leaked_or_lost(tmp_path):
    paths = itertools.cycle(["/named", "/default"])
    orders = [Order(f"user-{index % 50}", str(index), next(paths)) for index in range(ORDER_COUNT)]
    with contextlib.ExitStack() as stack:
        deployment = Deployment(stack, tmp_path)
        provider, workers, pool = deployment.provider, deployment.workers, ThreadPoolExecutor(CLIENT_COUNT)
        stack.callback(pool.shutdown, cancel_futures=True)
        other_orders = run_drill(deployment, orders, pool)

        time.sleep(LEASE_SECONDS)
        client = stack.enter_context(redis.from_url(deployment.store_url))
        once = yanagi.Idempotency("orders", store=RedisStore(client))
        unknown_records, charged = once.unknown(), set(provider.charges)
        excused = {
            order.key
            for order in orders + other_orders
            if order.id in provider.lost_replies or any(process.poll() for process in order.suspect_processes)
        }
        unknown_keys = {get_order_key(record) for record in unknown_records}
        assert unknown_keys | {order.key for order in orders if not order.receipts} <= excused

        # The operator releases what the provider did not take. Those orders then succeed, and the others replay.
        provider.loses_replies = False
        uncharged_keys = {order.key for order in orders if order.id not in charged}
        for record in unknown_records:
            if get_order_key(record) in uncharged_keys:
                once.release(record)
        retried = [order for order in orders if order.receipts or order.key in uncharged_keys]
        receipt_counts = [len(order.receipts) for order in retried]
        list(pool.map(lambda order: place_order(workers, order), retried))
        for worker in workers:
            worker.assert_running()

    print(
        f"\n{len(orders)} orders, {KILL_COUNT} workers killed, {len(provider.lost_replies)} replies lost, "
        f"{sum(order.token_count for order in orders)} tokens, {len(other_orders)} requests from other users, "
        f"{len(unknown_keys)} unknown keys, of which {len(uncharged_keys)} were not charged"
    )
    assert [order for order, count in collections.Counter(provider.charges).items() if count > 1] == []
    assert [order for order, count in zip(retried, receipt_counts, strict=True) if len(order.receipts) == count] == []
    for order in orders + other_orders:
        for receipt in order.receipts:
            assert (receipt["user"], receipt["order"]) == order.id == provider.charges[receipt["receipt"] - 1]
    assert provider.lost_replies and other_orders and any(order.suspect_processes for order in orders)


def get_order_key(record):
    return record.key.partition("\n")[2]
