"""The OpenAI and Anthropic SDKs, with their default retries, against a loopback mock."""

import asyncio
import inspect
import json
import ssl
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import anthropic
import httpx2
import openai
import pytest
from llm_server import build_event_stream, list_anthropic_events, list_openai_events
from server import build_responder, drop_connection, wait_for_disconnect
from support import SHORT_BACKOFF, capture_outcome, summarize_ending

import yanagi
from yanagi import Report

EMPTY_TRUST_STORE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
OPENAI = SimpleNamespace(
    module=openai,
    list_events=list_openai_events,
    get_resource=lambda client: client.chat.completions,
    get_text=lambda event: event.choices[0].delta.content,
    error_event={"error": {"type": "server_error", "message": "failed"}},
    quota_headers={"x_ratelimit_remaining_tokens": "0", "x_ratelimit_reset_tokens": "3s"},
)
ANTHROPIC = SimpleNamespace(
    module=anthropic,
    list_events=list_anthropic_events,
    get_resource=lambda client: client.messages,
    get_text=lambda event: event.delta.text,
    error_event={"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    quota_headers={"retry_after": "3", "anthropic_ratelimit_requests_remaining": "0"},
)
SDKS = {
    "OpenAI": (OPENAI, openai.OpenAI, yanagi.httpx2.Client),
    "AsyncOpenAI": (OPENAI, openai.AsyncOpenAI, yanagi.httpx2.AsyncClient),
    "Anthropic": (ANTHROPIC, anthropic.Anthropic, yanagi.httpx2.Client),
    "AsyncAnthropic": (ANTHROPIC, anthropic.AsyncAnthropic, yanagi.httpx2.AsyncClient),
}


async def resolve_result(result):
    return await result if inspect.isawaitable(result) else result


class Sdk:
    def __init__(self, name):
        self.api, self.sdk_class, self.client_class = SDKS[name]
        self.clients, self.texts = [], []

    def connect(self, url, is_protected=True, max_retries=2, **sections):
        options = {"verify": EMPTY_TRUST_STORE, "trust_env": False}
        self.policy = yanagi.Policy(**{"retry": SHORT_BACKOFF, **sections})
        if is_protected:
            http_client = self.client_class(self.policy, **options)
        else:
            http_client = getattr(httpx2, self.client_class.__name__)(**options)
        self.clients.append(
            self.sdk_class(api_key="testing", base_url=url, http_client=http_client, max_retries=max_retries)
        )
        return self.clients[-1]

    async def stream_text(self, client):
        self.texts.clear()
        resource = self.api.get_resource(client)
        stream = await resolve_result(resource.create(model="test", messages=[], max_tokens=9, stream=True))
        if hasattr(stream, "__aiter__"):
            async for event in stream:
                self.texts.append(self.api.get_text(event))
        else:
            self.texts.extend(map(self.api.get_text, stream))
        return "".join(self.texts)

    async def list_models(self, client):
        return await resolve_result(client.models.list())


@pytest.fixture(params=SDKS)
async def sdk(request, monkeypatch):
    sdk = Sdk(request.param)
    monkeypatch.setattr(sdk.api.module._base_client, "INITIAL_RETRY_DELAY", 0.001)
    yield sdk
    for client in sdk.clients:
        await resolve_result(client.close())


async def test_stream_is_retried_after_the_rate_limit_resets(sdk, serve):
    clock, throttle = yanagi.testing.VirtualClock(), build_responder(429, **sdk.api.quota_headers)
    server = serve(throttle, build_event_stream(sdk.api.list_events("Hel", "lo")))
    assert await sdk.stream_text(sdk.connect(server.url, clock=clock, timeout=False)) == "Hello"
    assert 3 <= clock.now() <= 3.75
    assert server.get_header_values("x-stainless-retry-count") == ["0", "0"]


@pytest.mark.parametrize("failure", [503, 429, build_responder(529, x_should_retry="true"), drop_connection])
async def test_retries_of_a_get_are_not_multiplied(sdk, serve, failure):
    server = serve(failure)
    client = sdk.connect(server.url)
    for request_count in (4, 8):
        error = await capture_outcome(sdk.list_models(client))
        assert isinstance(error, sdk.api.module.APIError)
        assert (len(server.requests), summarize_ending(error)) == (request_count, ("attempts", 4))


@pytest.mark.parametrize(("failure", "request_count"), [(429, 4), (503, 3), (drop_connection, 3)])
async def test_post_is_retried_by_either_the_policy_or_the_sdk(sdk, serve, failure, request_count):
    server = serve(failure)
    assert isinstance(await capture_outcome(sdk.stream_text(sdk.connect(server.url))), sdk.api.module.APIError)
    assert len(server.requests) == request_count


async def test_outer_policy_does_not_multiply_the_retries_of_the_sdk(sdk, serve):
    server = serve(503)
    stream_text = yanagi.Policy(retry=SHORT_BACKOFF).protect(classify=yanagi.classify_error, idempotent=True)(
        sdk.stream_text
    )
    assert summarize_ending(await capture_outcome(stream_text(sdk.connect(server.url)))) == ("spent", 1)
    assert len(server.requests) == 3


async def test_open_breaker_sends_nothing(sdk, serve):
    server = serve(200)
    client = sdk.connect(server.url, max_retries=0)
    sdk.policy.open()
    error = await capture_outcome(sdk.stream_text(client))
    assert (summarize_ending(error), server.requests) == (("circuit_open", 0), [])
    assert yanagi.classify_error(error).outcome == "transient"


async def test_idle_timeout_ends_a_stalled_stream(sdk, serve):
    server = serve(build_event_stream(sdk.api.list_events("Hel"), then=wait_for_disconnect))
    error = await capture_outcome(sdk.stream_text(sdk.connect(server.url, timeout={"idle": "300ms"})))
    assert (sdk.texts, len(server.requests), yanagi.classify_error(error)) == (["Hel"], 1, Report("ambiguous"))


async def test_timeout_of_the_sdk_replaces_the_default_attempt_timeout(sdk, serve):
    timeouts = []
    client = sdk.connect(serve(build_event_stream([])).url)
    with sdk.policy.listen(lambda event: timeouts.append(event.timeout)):
        await sdk.stream_text(client)
    assert timeouts[0] == 600


async def test_errors_of_an_unprotected_sdk_are_classified(sdk, serve, refusing_url):
    async def classify_failure(url, max_retries=0):
        error = await capture_outcome(sdk.stream_text(sdk.connect(url, False, max_retries)))
        assert isinstance(error, sdk.api.module.APIError)
        return yanagi.classify_error(error)

    overloaded = build_responder(529, json.dumps(sdk.api.error_event).encode(), retry_after="2")
    for action, expected in [
        (build_responder(429, **sdk.api.quota_headers), Report("throttled", 3)),
        (overloaded, Report("ambiguous", 2)),
        (400, Report("success")),
        (drop_connection, Report("ambiguous")),
        (build_event_stream([sdk.api.error_event]), Report("ambiguous")),
    ]:
        assert await classify_failure(serve(action).url) == expected
    assert await classify_failure(refusing_url) == Report("transient")
    assert await classify_failure(refusing_url, 1) == Report("ambiguous", spent=True)
    assert await classify_failure(serve(drop_connection, 429).url, 1) == Report("ambiguous", spent=True)


def test_exhausted_openai_credit_is_permanent(serve):
    body = json.dumps({"error": {"type": "insufficient_quota", "code": "insufficient_quota"}}).encode()
    with Sdk("OpenAI").connect(serve(build_responder(429, body)).url, False, 0) as client:
        error = asyncio.run(capture_outcome(Sdk("OpenAI").list_models(client)))
    assert (type(error), yanagi.classify_error(error)) == (openai.RateLimitError, Report("permanent"))


def test_anthropic_rejects_a_client_of_the_other_library():
    with yanagi.httpx.Client(verify=False) as client, pytest.raises(TypeError, match="httpx2"):
        anthropic.Anthropic(api_key="testing", base_url="http://127.0.0.1", http_client=client)


def test_streaming_example_retries_falls_back_and_never_repeats_text(serve):
    def stream_text(*texts, **options):
        return build_event_stream(list_openai_events(*texts), **options)

    primary = serve(
        build_responder(429, retry_after_ms="1"),
        build_event_stream([OPENAI.error_event]),
        stream_text("o", "ne"),
        stream_text("tw", then=drop_connection),
        400,
        503,
    )
    secondary, variables = serve(stream_text("fo", "ur")), {}
    for name, server in [("PRIMARY", primary), ("SECONDARY", secondary)]:
        variables |= {f"{name}_URL": server.url, f"{name}_KEY": "testing", f"{name}_MODEL": name.lower()}
    command = [sys.executable, Path(__file__).parents[1] / "examples/streaming_job.py"]
    result = subprocess.run(command, input="1\n2\n3\n4\n", env=variables, capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("one\ntw\n\nfour\n", 1)
    assert [line.split()[1] for line in result.stderr.splitlines()] == ["2", "3"]
    assert [json.loads(request.body)["messages"][0]["content"] for request in secondary.requests] == ["4"]
