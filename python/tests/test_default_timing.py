"""`Policy()` in real time, against real servers. The scenarios take up to 13 s each, so they all run concurrently."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import httpx
import pytest
from clients import CLIENTS, Httpx, Requests, open_client
from server import Server, build_responder
from support import capture_outcome

import yanagi


@contextlib.contextmanager
def run_server(action):
    server = Server(action)
    try:
        yield server
    finally:
        server.kill()


async def run_at_rate(make_call, calls_per_second, seconds):
    async def make_delayed_call(index):
        await asyncio.sleep(index / calls_per_second)
        return await capture_outcome(make_call())

    return await asyncio.gather(*map(make_delayed_call, range(calls_per_second * seconds)))


def count_served(results):
    return sum(getattr(result, "status", None) == 200 for result in results)


async def run_two_routes(client_class):
    policy = yanagi.Policy()
    with run_server(lambda handler: build_responder(500 if handler.path == "/broken" else 200)(handler)) as server:
        async with open_client(client_class, policy) as client:

            async def call_broken_route():
                with yanagi.deadline("4s"):
                    return await client.get(server.url + "/broken")

            _, healthy = await asyncio.gather(
                run_at_rate(call_broken_route, 20, 4), run_at_rate(lambda: client.get(server.url + "/healthy"), 1, 5)
            )
    return count_served(healthy), policy.stats()["breaker_openings"]


def respond_after_11_seconds(handler):
    handler.server.stopped.wait(11)
    build_responder(200)(handler)


def respond_over_12_seconds(handler):
    handler.write_head(200, 12, {})
    for _ in range(12):
        handler.server.stopped.wait(1)
        handler.wfile.write(b"x")


async def send_one_request(client_class, action, method="GET", body_seconds=0, **options):
    with run_server(action) as server:
        async with open_client(client_class, yanagi.Policy()) as client:
            body = client.generate_slow_body(body_seconds, 1) if body_seconds else None
            response = await client.send(method, server.url, body=body, **options)
    return response.status, len(response.body), len(server.requests)


async def run_slow_response(client_class):
    return await send_one_request(client_class, respond_after_11_seconds, timeout=60)


async def run_steady_download(client_class):
    return await send_one_request(client_class, respond_over_12_seconds)


async def run_steady_upload(client_class):
    return await send_one_request(client_class, 200, "POST", body_seconds=12)


class EightThreadServer(WSGIServer):
    request_queue_size = 128

    def __init__(self, app):
        super().__init__(("127.0.0.1", 0), WSGIRequestHandler)
        self.set_app(app)
        self.pool = ThreadPoolExecutor(8)

    def server_bind(self):
        # The base class would do a DNS lookup of the host name.
        self.socket.bind(self.server_address)
        self.server_name, self.server_port = self.socket.getsockname()
        self.setup_environ()

    def process_request(self, request, client_address):
        self.pool.submit(super().process_request, request, client_address)


async def run_eight_threads(client_class):
    """Returns the statuses of the route that needs no dependency, from a client whose timeout is 2 s."""

    def app(environ, start_response):
        status = send_request(dependency.url).status_code if environ["PATH_INFO"] == "/dependent" else 200
        start_response(f"{status} Status", [])
        return []

    with run_server(503) as dependency, EightThreadServer(yanagi.wsgi.Middleware(app)) as server:
        async with (
            open_client(client_class, yanagi.Policy()) as blocking_client,
            httpx.AsyncClient(
                base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False, verify=False
            ) as client,
        ):
            send_request = (blocking_client.client if client_class is Httpx else blocking_client.session).get
            serving = asyncio.create_task(asyncio.to_thread(server.serve_forever, 0.05))
            _, responses = await asyncio.gather(
                run_at_rate(lambda: client.get("/dependent", timeout=2), 10, 5),
                run_at_rate(lambda: client.get("/other", timeout=2), 2, 5),
            )
            dependency.script = [200]
            await asyncio.to_thread(server.shutdown)
            await asyncio.gather(serving, asyncio.to_thread(server.pool.shutdown))
    return [getattr(response, "status_code", response) for response in responses]


BLOCKING_CLIENTS = [Httpx, Requests]
SCENARIOS = {
    run_two_routes: CLIENTS,
    run_slow_response: CLIENTS,
    run_steady_download: CLIENTS,
    run_steady_upload: CLIENTS,
    run_eight_threads: BLOCKING_CLIENTS,
}


@pytest.fixture(scope="module")
def results():
    keys = [
        (scenario, client_class) for scenario, client_classes in SCENARIOS.items() for client_class in client_classes
    ]

    async def run_scenarios():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(128))
        return await asyncio.gather(*(capture_outcome(scenario(client_class)) for scenario, client_class in keys))

    return dict(zip(keys, asyncio.run(run_scenarios()), strict=True))


@pytest.mark.parametrize("client_class", CLIENTS)
def test_healthy_route_is_served_beside_a_failing_one(results, client_class):
    served_count, opening_count = results[run_two_routes, client_class]
    assert served_count == 5
    assert opening_count > 0


@pytest.mark.parametrize("client_class", CLIENTS)
@pytest.mark.parametrize(
    ("scenario", "body_length"), [(run_slow_response, 4), (run_steady_download, 12), (run_steady_upload, 4)]
)
def test_unwritten_timeout_does_not_cut_a_request(results, client_class, scenario, body_length):
    assert results[scenario, client_class] == (200, body_length, 1)


@pytest.mark.parametrize("client_class", BLOCKING_CLIENTS)
def test_server_of_eight_threads_answers_its_other_route(results, client_class):
    assert results[run_eight_threads, client_class] == [200] * 10
