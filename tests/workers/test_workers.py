"""Background work in the workers of a server that imports the application before it forks."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import redis

import yanagi


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_worker_draws_its_own_jitter(server):
    first_delays, second_delays = server.map_workers(lambda: server.get_json("/delays"))
    assert len({*first_delays, *second_delays}) == 4


def test_uwsgi_master_runs_no_periodic_thread(server, request):
    is_uwsgi = request.node.callspec.params["server"].startswith("uwsgi")
    periodic_names = {"yanagi-probes", "yanagi-gate", "yanagi-gate-reader"}
    assert periodic_names & set(server.get_json("/master-threads")) == (set() if is_uwsgi else periodic_names)


def test_each_worker_renews_its_leases(server, redis_url):
    client, once = redis.from_url(redis_url), yanagi.Idempotency(server.directory.name, store=yanagi.MemoryStore(1))

    def charge_across_renewals():
        key, values = uuid.uuid4().hex, set()

        def count_record_versions():
            values.update(map(client.get, client.keys(f"*{once.stable_key(key)}*")))
            return len(values)

        with ThreadPoolExecutor(1) as executor:
            response = executor.submit(server.get_json, f"/charge?{key}")
            try:
                # The claim and three renewals, which together outlast the first lease.
                wait_until(lambda: count_record_versions() >= 4)
            finally:
                (server.directory / f"finish {key}").touch()
        assert response.result() == server.get_json(f"/charge?{key}") == key
        return key

    keys = server.map_workers(charge_across_renewals)
    assert (server.directory / "charges").read_text().split() == keys


def test_each_worker_follows_probes(server):
    (server.directory / "a is down").touch()
    server.map_workers(lambda: wait_until(lambda: server.get_json("/endpoints") == ["b"]))


def test_each_worker_follows_routing_control(server):
    server.map_workers(lambda: wait_until(lambda: server.get_json("/consumers") == ["orders"]))
    (server.directory / "control is off").touch()
    server.map_workers(lambda: wait_until(lambda: server.get_json("/consumers") == []))


def test_middleware_rejects_memory_store_in_multiprocess_server(server):
    assert server.client.post("/pid").status_code == 200
    with server.client.stream("POST", "/pid", headers={"idempotency-key": "k"}) as response:
        assert response.status_code == 500
    wait_until(lambda: "MemoryStore, but wsgi.multiprocess is true" in (server.directory / "log").read_text())
