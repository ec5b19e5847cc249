"""The botocore classifier, against a loopback service, and the Lambda wrapper."""

import os
from types import SimpleNamespace

import botocore.session
import pytest
from botocore.config import Config
from botocore.retries import standard
from server import build_responder, drop_connection, wait_for_disconnect
from support import SHORT_BACKOFF, run_python, summarize_ending

import yanagi


def build_error_responder(status, code, **headers):
    return build_responder(status, b'{"__type": "%s"}' % code.encode(), **headers)


def call_service(
    url, sdk_attempts=1, service="dynamodb", operation=lambda client: client.list_tables(), proxy_url=None, **options
):
    session = botocore.session.get_session()
    session.set_credentials("testing", "testing")
    retries = {"total_max_attempts": sdk_attempts, "mode": "standard"}
    config = Config(retries=retries, proxies={"http": proxy_url} if proxy_url else {})
    client = session.create_client(service, "us-east-1", endpoint_url=url, config=config)
    protect = yanagi.Policy(retry=SHORT_BACKOFF).protect(classify=yanagi.botocore.classifier(client), **options)
    with pytest.raises((botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError)) as raised:
        protect(operation)(client)
    return raised.value


def send_message(client):
    client.send_message(QueueUrl="orders", MessageBody="order")


@pytest.fixture(autouse=True)
def _disable_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (build_error_responder(400, "ProvisionedThroughputExceededException"), ("attempts", 4)),
        (build_error_responder(400, "ThrottlingException", x_amz_retry_after="60000"), ("deadline", 1)),
        (build_error_responder(400, "ResourceNotFoundException"), ("success", 1)),
        (build_error_responder(400, "RequestTimeout"), ("outcome_unknown", 1)),
        (build_error_responder(500, "InternalServerError"), ("outcome_unknown", 1)),
        (drop_connection, ("outcome_unknown", 1)),
    ],
)
def test_errors_are_classified(serve, action, expected):
    assert summarize_ending(call_service(serve(action).url)) == expected


def test_refused_connection_is_retried(refusing_url):
    assert summarize_ending(call_service(refusing_url)) == ("attempts", 4)


@pytest.mark.parametrize("action", [build_error_responder(500, "InternalServerError"), drop_connection])
def test_failure_retried_by_sdk_is_spent(serve, action):
    server = serve(action)
    assert (summarize_ending(call_service(server.url, sdk_attempts=2, idempotent=True)), len(server.requests)) == (
        ("spent", 1),
        2,
    )


def test_connection_dropped_behind_a_proxy_is_not_repeated(serve, refusing_url):
    proxy = serve(drop_connection)
    error = call_service(refusing_url, service="sqs", operation=send_message, proxy_url=proxy.url)
    assert (summarize_ending(error), len(proxy.requests)) == (("outcome_unknown", 1), 1)


def test_refused_proxy_is_retried(serve, refusing_url):
    error = call_service(serve(200).url, service="sqs", operation=send_message, proxy_url=refusing_url)
    assert (type(error).__name__, summarize_ending(error)) == ("ProxyConnectionError", ("attempts", 4))


def test_throttled_retry_by_sdk_has_an_unknown_outcome(serve):
    server = serve(drop_connection, build_error_responder(400, "ThrottlingException"))
    error = call_service(server.url, 2, "sqs", send_message)
    assert (summarize_ending(error), len(server.requests)) == (("outcome_unknown", 1), 2)
    assert yanagi.classify_error(error) == yanagi.Report("ambiguous", spent=True)


def test_refused_retry_by_sdk_has_an_unknown_outcome(serve):
    def stop_server(handler):
        handler.server.kill()

    server = serve(stop_server)
    error = call_service(server.url, 2, "sqs", send_message)
    assert (type(error).__name__, summarize_ending(error)) == ("EndpointConnectionError", ("outcome_unknown", 1))


def test_built_in_error_codes_include_those_of_the_sdk():
    def classify_code(code):
        response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 400}}
        return yanagi.classify_error(botocore.exceptions.ClientError(response, "ListTables")).outcome

    throttling_codes = set(standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES)
    transient_codes = set(standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES) - throttling_codes
    assert [set(map(classify_code, codes)) for codes in (throttling_codes, transient_codes, ["ValidationError"])] == [
        {"throttled"},
        {"ambiguous"},
        {"success"},
    ]


def test_error_marked_retryable_in_service_model_is_retried(serve):
    def create_group(client):
        client.create_profiling_group(profilingGroupName="stock")

    url = serve(build_error_responder(402, "ServiceQuotaExceededException")).url
    assert summarize_ending(call_service(url, service="codeguruprofiler", operation=create_group, idempotent=True)) == (
        "attempts",
        4,
    )


def test_body_read_timeout_is_not_spent(serve):
    def stall_body(handler):
        handler.write_head(200, 100, {})
        wait_for_disconnect(handler)

    def download_object(client):
        body = client.get_object(Bucket="stock", Key="a1")["Body"]
        body.set_socket_timeout(0.01)
        body.read()

    assert summarize_ending(call_service(serve(stall_body).url, 2, "s3", download_object, idempotent=True)) == (
        "attempts",
        4,
    )


def test_event_stream_error_is_ambiguous():
    stream_error = botocore.exceptions.EventStreamError(
        {"Error": {"Code": "modelStreamErrorException"}}, "ConverseStream"
    )
    assert yanagi.botocore.classify(stream_error) == yanagi.Report("ambiguous")


def test_snapstart_restore_reseeds_jitter():
    code = """
        import ctypes, os, sys, types
        hooks = []
        sys.modules["snapshot_restore_py"] = types.SimpleNamespace(register_after_restore=hooks.append)
        import yanagi.aws

        backoff = yanagi.Backoff(base="1d")
        for _ in range(3):
            if ctypes.PyDLL(None).fork() == 0:  # Like a restore, this runs none of Python's fork hooks.
                for hook in hooks:
                    hook()
                print(next(backoff), flush=True)
                os._exit(0)
            os.wait()
    """
    assert len(set(run_python(code, env=os.environ | {"AWS_LAMBDA_INITIALIZATION_TYPE": "snap-start"}).split())) == 3


def test_lambda_handler_uses_invocation_deadline_and_request_id(yanagi_clock):
    handler = yanagi.aws.lambda_handler(lambda event, context: (event, yanagi.remaining(), yanagi.request_id()))
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 3000, aws_request_id="invocation-1")
    assert handler("event", context) == ("event", 2.95, "invocation-1")
    assert handler("event", None) == ("event", None, None)


def make_rejected_call(event, context):
    policy = yanagi.Policy()
    policy.open()
    policy.protect(on=OSError)(pytest.fail)()


LAMBDA_CONTEXT = SimpleNamespace(get_remaining_time_in_millis=lambda: 3000)


@pytest.mark.parametrize(
    "event",
    [None, {"Records": []}, {"type": "REQUEST", "httpMethod": "GET"}, {"actionGroup": "stock", "httpMethod": "GET"}],
)
def test_lambda_handler_reraises_for_non_http_event(event):
    with pytest.raises(yanagi.CircuitOpen):
        yanagi.aws.lambda_handler(make_rejected_call)(event, LAMBDA_CONTEXT)


def test_lambda_result_format_matches_event_source():
    handler = yanagi.aws.lambda_handler(make_rejected_call)
    result = handler({"requestContext": {"http": {"method": "GET"}}, "headers": None}, LAMBDA_CONTEXT)
    assert (result["statusCode"], result["headers"]["x-should-retry"]) == (503, "false")
    headers = {"X-Request-Timeout-Ms": ["0"]}
    result = handler({"httpMethod": "GET", "requestContext": {"elb": {}}, "multiValueHeaders": headers}, LAMBDA_CONTEXT)
    assert (result["statusCode"], result["multiValueHeaders"]["content-type"]) == (504, ["text/plain"])
