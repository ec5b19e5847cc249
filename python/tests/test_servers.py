"""The ASGI and WSGI middleware, on real servers, and under real frameworks."""

import asyncio
import contextlib
import http.client
import socket
import threading
from types import SimpleNamespace
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.validate import validator

import django.conf
import django.core.asgi
import django.core.wsgi
import django.http
import django.urls
import django.utils.functional
import flask
import httpx
import pytest
import uvicorn
from server import wait_for_disconnect
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.routing import Route
from support import SHORT_BACKOFF, ScriptedOperation, wait_until

import yanagi

METHODS = ["GET", "POST"]


def build_bare_asgi(get_status):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": get_status()})
        await send({"type": "http.response.body"})

    return yanagi.asgi.Middleware(app)


def build_starlette(get_status):
    return Starlette(routes=[Route("/", lambda _: Response(status_code=get_status()), methods=METHODS)])


def wrap_starlette(get_status):
    return yanagi.asgi.Middleware(build_starlette(get_status))


def build_starlette_with_middleware(get_status):
    app = build_starlette(get_status)
    app.add_middleware(yanagi.asgi.Middleware)
    return app


def build_bare_wsgi(get_status):
    def app(environ, start_response):
        start_response(f"{get_status()} Status", [("content-type", "text/plain")])
        return []

    return validator(yanagi.wsgi.Middleware(app))


def build_generator_wsgi(get_status):
    def app(environ, start_response):
        start_response(f"{get_status()} Status", [("content-type", "text/plain")])
        yield b""

    return validator(yanagi.wsgi.Middleware(app))


def wrap_flask(get_status):
    app = flask.Flask(__name__)
    app.add_url_rule("/", "work", lambda: ("", get_status()), methods=METHODS)
    return yanagi.wsgi.Middleware(app)


def set_django_route(get_status):
    route = django.urls.path("", lambda _: django.http.HttpResponse(status=get_status()))
    django.conf.settings.ROOT_URLCONF = (route,)


@pytest.fixture(scope="module", autouse=True)
def django_settings():
    """Django allows one configuration per process, so hide this one from other test modules."""
    settings = django.conf.settings
    previous, settings._wrapped = settings._wrapped, django.utils.functional.empty
    settings.configure(LOGGING_CONFIG=None)
    yield
    settings._wrapped = previous


def wrap_django_wsgi(get_status):
    set_django_route(get_status)
    return yanagi.wsgi.Middleware(django.core.wsgi.get_wsgi_application())


def wrap_django_asgi(get_status):
    set_django_route(get_status)
    return yanagi.asgi.Middleware(django.core.asgi.get_asgi_application())


@contextlib.contextmanager
def run_asgi_server(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", interface="asgi3"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def run_wsgi_server(app):
    with WSGIServer(("127.0.0.1", 0), QuietHandler) as server:
        server.set_app(app)
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server.server_port
        server.shutdown()


def send_to_port(port, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, "/", headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        response.read()
        return response.status, response.headers["x-should-retry"], response.headers["retry-after"]


def test_wsgi_rejection_of_head_request_has_no_body():
    app = yanagi.wsgi.Middleware(pytest.fail)
    with run_wsgi_server(validator(app)) as port, socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"HEAD / HTTP/1.0\r\nx-request-timeout-ms: 0\r\n\r\n")
        with connection.makefile("rb") as stream:
            response = stream.read()
    assert response.startswith(b"HTTP/1.0 504") and response.endswith(b"\r\n\r\n")


@pytest.fixture(
    scope="module",
    params=[
        (run_asgi_server, it)
        for it in (build_bare_asgi, wrap_starlette, build_starlette_with_middleware, wrap_django_asgi)
    ]
    + [(run_wsgi_server, it) for it in (build_bare_wsgi, build_generator_wsgi, wrap_flask, wrap_django_wsgi)],
    ids=lambda param: param[1].__name__,
)
def send_request(request):
    """A function that sends a request, whose handler calls `get_status`."""
    (run_server, build_app), handler = request.param, SimpleNamespace()
    with run_server(build_app(lambda: handler.get_status())) as port:

        def send_request(get_status, method="GET", **headers):
            handler.get_status = get_status
            return send_to_port(port, method, **headers)

        yield send_request


def read_in_handler(send_request, read, **headers):
    values = []
    assert send_request(lambda: values.append(read()) or 200, **headers)[0] == 200
    return values[0]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"x_request_timeout_ms": "1500"}, 1.5),
        ({"grpc_timeout": "2S"}, 2),
        ({"x_envoy_expected_rq_timeout_ms": "700", "x_request_timeout_ms": "900"}, 0.7),
        ({"x_request_timeout_ms": "9" * 5000}, 45 * 86400),
        *[({"x_request_timeout_ms": invalid}, None) for invalid in ["", "-5", "1.5", "1e3", "nan", "\xff\xfe", "1, 2"]],
        *[({"grpc_timeout": invalid}, None) for invalid in ["S", "5", "999999999S", "5x"]],
    ],
)
def test_valid_timeout_header_sets_deadline(send_request, yanagi_clock, headers, seconds):
    assert read_in_handler(send_request, yanagi.remaining, **headers) == seconds


def test_invalid_request_id_is_replaced(send_request):
    assert read_in_handler(send_request, yanagi.request_id, x_request_id="abc-1") == "abc-1"
    for invalid in ["x" * 5000, "a b", "\xff"]:
        assert len(read_in_handler(send_request, yanagi.request_id, x_request_id=invalid)) == 32


def test_expired_deadline_skips_handler(send_request):
    get_status = ScriptedOperation(200)
    assert (send_request(get_status, x_request_timeout_ms="0")[0], get_status.calls) == (504, 0)


def make_spent_call():
    return yanagi.Policy(retry=SHORT_BACKOFF).protect(on=OSError)(ScriptedOperation(OSError))()


@pytest.mark.parametrize(("status", "should_retry"), [(502, "false"), (429, "false"), (200, None), (404, None)])
def test_retryable_status_after_spent_call_sets_should_retry_false(send_request, status, should_retry):
    def get_status():
        with contextlib.suppress(OSError):
            make_spent_call()
        return status

    assert send_request(get_status) == (status, should_retry, None)


def test_error_after_spent_call_sets_should_retry_false(send_request):
    def get_status():
        with contextlib.suppress(OSError):
            make_spent_call()
        raise KeyError

    assert send_request(get_status) == (500, "false", None)


def test_only_spent_error_sets_should_retry_false(send_request):
    assert send_request(make_spent_call) == (500, "false", None)
    assert send_request(ScriptedOperation(KeyError)) == (500, None, None)
    assert send_request(ScriptedOperation(503)) == (503, None, None)


def test_rejection_becomes_503_or_429(send_request, yanagi_clock):
    open_policy, rate_limited_policy = yanagi.Policy(), yanagi.Policy(rate={"limit": 1, "per": "1 min"})
    open_policy.open()
    assert send_request(open_policy.protect(on=OSError)(ScriptedOperation(200))) == (503, "false", "1")
    get_status = rate_limited_policy.protect(on=OSError)(ScriptedOperation(200))
    assert [send_request(get_status), send_request(get_status), send_request(get_status, "POST")] == [
        (200, None, None),
        (429, None, "60"),
        (503, None, "60"),
    ]


@pytest.mark.parametrize("timeout", ["attempt", "total"])
@pytest.mark.parametrize("idempotent", [False, True])
def test_call_timeout_becomes_504(send_request, yanagi_clock, timeout, idempotent):
    @yanagi.Policy(retry=False, timeout={timeout: "1s"}).protect(on=ConnectionError, idempotent=idempotent)
    def get_status():
        yanagi_clock.advance(yanagi.remaining())
        raise TimeoutError

    assert send_request(get_status) == (504, None, None)


def test_http_client_timeout_at_callers_deadline_becomes_504(send_request, serve):
    url = serve(wait_for_disconnect).url
    with httpx.Client(transport=yanagi.httpx.Transport(), timeout=None) as client:
        assert send_request(lambda: client.post(url).status_code, x_request_timeout_ms="100")[0] == 504


def test_async_call_timeout_becomes_504():
    @yanagi.Policy(timeout={"attempt": "10ms"}).protect(on=ConnectionError)
    async def wait_forever(request):
        await asyncio.Event().wait()

    async def handle_request(request):
        await wait_forever(request)

    with run_asgi_server(yanagi.asgi.Middleware(Starlette(routes=[Route("/", handle_request)]))) as port:
        assert send_to_port(port) == (504, None, None)


def test_timeout_error_outside_a_protected_call_stays_500(send_request):
    assert send_request(ScriptedOperation(TimeoutError)) == (500, None, None)


def test_unclosed_wsgi_body_does_not_leak_deadline():
    environ = {"REQUEST_METHOD": "GET", "HTTP_X_REQUEST_TIMEOUT_MS": "5000", "wsgi.errors": None}
    body = yanagi.wsgi.Middleware(lambda *_: iter([]))(environ, None)
    assert yanagi.remaining() is not None
    del body
    assert yanagi.remaining() is None


def test_wsgi_start_response_accepts_exc_info_keyword():
    def app(environ, start_response):
        start_response("500 Error", [("x-accepts-request-timeout", "1")], exc_info="the error")
        return []

    started = []
    yanagi.wsgi.Middleware(app)({"REQUEST_METHOD": "GET", "wsgi.errors": None}, lambda *it: started.append(it))
    assert started == [("500 Error", [("x-accepts-request-timeout", "1")], "the error")]


def test_background_task_has_no_deadline():
    values = []
    response = Response(background=BackgroundTask(lambda: values.append(yanagi.remaining())))
    with run_asgi_server(yanagi.asgi.Middleware(response)) as port:
        send_to_port(port, x_request_timeout_ms="5000")
        wait_until(lambda: values)
    assert values == [None]


@pytest.mark.parametrize(("nested", "expected"), [(False, 4), (True, 64)])
def test_three_layers_send_four_requests(serve, nested, expected):
    backend = serve(503)

    def build_layer(stack, url):
        policy = yanagi.Policy(retry=SHORT_BACKOFF | {"nested": nested}, breaker=False, http={"propagate_to": [url]})
        client = stack.enter_context(httpx.Client(transport=yanagi.httpx.Transport(policy), timeout=None))
        return lambda: client.get(url).status_code

    with contextlib.ExitStack() as stack:
        api = stack.enter_context(run_wsgi_server(wrap_flask(build_layer(stack, backend.url))))
        gateway = stack.enter_context(run_asgi_server(wrap_starlette(build_layer(stack, f"http://127.0.0.1:{api}"))))
        assert build_layer(stack, f"http://127.0.0.1:{gateway}")() == 503
    assert (len(backend.requests), len(set(backend.get_header_values("x-request-id")))) == (expected, 1)
