"""Replays the server conformance scenarios through each public middleware."""

import io
import json
from pathlib import Path
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults

import pytest

import yanagi

SUITE = json.loads((Path(__file__).parents[2] / "tests/conformance/server/scenarios.json").read_text())
NO_RESPONSE = None, [], None


async def send_asgi_request(method, headers, run_handler, log):
    async def app(scope, receive, send):
        status, response_headers = run_handler()
        encoded_headers = [(name.encode(), value.encode()) for name, value in response_headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": encoded_headers})
        await send({"type": "http.response.body", "body": b"handler"})

    async def record_message(message):
        messages.append(message)

    messages = []
    scope = {"type": "http", "method": method, "headers": [(k.encode(), v.encode()) for k, v in headers.items()]}
    try:
        await yanagi.asgi.Middleware(app)(scope, None, record_message)
    except Exception as error:
        log.write(repr(error))
    if not messages:
        return NO_RESPONSE
    start, body = messages
    return start["status"], [(k.decode(), v.decode()) for k, v in start["headers"]], body["body"].decode()


async def send_wsgi_request(method, headers, run_handler, log, *, lazy=False):
    def generate_body(environ, start_response):
        status, response_headers = run_handler()
        start_response(f"{status} Status", [*response_headers.items()])
        yield b"handler"

    environ = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in headers.items()}
    environ |= {"REQUEST_METHOD": method, "wsgi.errors": log}
    setup_testing_defaults(environ)
    app, heads = generate_body if lazy else lambda *arguments: [*generate_body(*arguments)], []
    try:
        body = b"".join(yanagi.wsgi.Middleware(app)(environ, lambda *head: heads.append(head)))
    except Exception as error:
        log.write(repr(error))
        return NO_RESPONSE
    [(status_line, response_headers, _)] = heads
    return int(status_line[:3]), response_headers, body.decode()


async def send_lazy_wsgi_request(*arguments):
    return await send_wsgi_request(*arguments, lazy=True)


async def send_lambda_event(method, headers, run_handler, log):
    @yanagi.aws.lambda_handler
    def handle_event(event, context):
        status, response_headers = run_handler()
        return {"statusCode": status, "headers": response_headers, "body": "handler"}

    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 2**32)
    try:
        result = handle_event({"httpMethod": method, "headers": headers}, context)
    except Exception as error:
        log.write(repr(error))
        return NO_RESPONSE
    return result["statusCode"], result["headers"].items(), result["body"]


def prepare_call(definition, clock):
    """Returns a function that makes the call, and returns its error."""

    def classify_result(result_or_error):
        if not isinstance(result_or_error, ConnectionError):
            return None
        return yanagi.Report("throttled", hint=2.5) if definition["operation"] == "throttle" else "transient"

    @yanagi.Policy(definition["policy"]).protect(classify=classify_result)
    def run_operation():
        if definition["operation"] == "hang":
            clock.advance(0.1)
            raise TimeoutError
        if definition["operation"] != "succeed":
            raise ConnectionError

    def make_call():
        try:
            return run_operation()
        except Exception as error:
            return error

    if definition.get("warm_up"):
        make_call()
    return make_call


@pytest.mark.parametrize("scenario", SUITE["scenarios"], ids=lambda scenario: scenario["name"])
@pytest.mark.parametrize(
    "send_request", [send_asgi_request, send_wsgi_request, send_lazy_wsgi_request, send_lambda_event]
)
async def test_middleware_matches_scenario(send_request, scenario, yanagi_clock, capsys):
    calls = [prepare_call(SUITE["calls"][name], yanagi_clock) for name in scenario.get("calls", [])]
    request, actual, log = scenario.get("request", {}), {"scope": None}, io.StringIO()
    request_headers, endings = request.get("headers", {}), []

    def run_handler():
        remaining, request_id = yanagi.remaining(), yanagi.request_id()
        is_generated = len(request_id) == 32
        actual["scope"] = {
            "timeout_ms": remaining and remaining * 1000,
            "request_id": None if is_generated else request_id,
        }
        errors = [make_call() for make_call in calls]
        endings.extend(yanagi.ending(error).reason for error in errors)
        match scenario.get("raise"):
            case "call":
                raise errors[-1]
            case "wrapped":
                raise RuntimeError from errors[-1]
            case "unrelated":
                raise KeyError
        return scenario["respond"]["status"], scenario["respond"].get("headers", {})

    status, headers, body = await send_request(request.get("method", "GET"), request_headers, run_handler, log)
    for key, header in [("retry_after", "retry-after"), ("should_retry", "x-should-retry")]:
        actual[key] = ", ".join(value for name, value in headers if name.lower() == header) or None
    actual |= {"status": status, "body": body, "logged": bool(log.getvalue() or capsys.readouterr().err)}
    markers = [value for name, value in headers if name == "x-accepts-request-timeout"]
    assert markers == (["1"] if status else [])
    defaults = {"retry_after": None, "should_retry": None, "body": status and "handler", "logged": False}
    assert actual == defaults | {"scope": actual["scope"]} | scenario["expected"]
    assert endings == [SUITE["calls"][name]["ending"]["reason"] for name in scenario.get("calls", [])]
