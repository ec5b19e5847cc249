import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from stack import DIRECTORY, RustStack, Stack

NEVER = "3600"
# The backend's delay in seconds, and the settings that every layer adds to the default policy.
SCENARIOS = {
    "immediately": ("0", {}),
    "slowly": ("1.5", {}),
    "too slowly to retry within one attempt": ("7", {}),
    "never": (NEVER, {}),
    "nested": ("0", {"retry": {"nested": True}, "breaker": False}),
}

# For the Rust layers: the backend's delay, and whether each layer sets `http.propagate_to`.
RUST_SCENARIOS = {name: (delay, True) for name, (delay, settings) in SCENARIOS.items() if not settings}
RUST_SCENARIOS |= {"immediately, with default policies": ("0", False), "never, with default policies": (NEVER, False)}


def test_every_layer_stops_at_the_clients_deadline():
    with Stack(client={"timeout": {"total": "1s"}}) as stack:
        initial_lengths = {layer: len(log) for layer, log in stack.fetch_inner_logs().items()}
        deadline = time.time() + 1
        logs = {"client": stack.send_request(NEVER)}
        # Wait long enough to observe any layer that ignores the deadline.
        time.sleep(1)
        logs |= {layer: log[initial_lengths[layer] :] for layer, log in stack.fetch_inner_logs().items()}
    for layer, log in logs.items():
        started, ended = (
            [timestamp for kind, timestamp in log if kind.startswith(prefix)] for prefix in ("attempt", "end")
        )
        print(f"{layer} stopped {1000 * (ended[-1] - deadline):+.0f} ms from the deadline")
        assert started[-1] < deadline, layer
        assert started[-1] < ended[-1] < deadline + 0.1, layer


def run_default_policies(stack, is_warm, delay=NEVER):
    """Returns the times of the backend's requests, and the time at which the client's call ended."""
    if is_warm:
        stack.warm_up()
    end_time = stack.send_request(delay)[-1][1]
    # Wait long enough to observe any layer that retries after its caller has disconnected.
    time.sleep(2)
    return [timestamp for kind, timestamp in stack.backend.log if kind == "attempt"], end_time


@pytest.fixture(scope="module")
def results():
    """Runs the scenarios concurrently, because each can take the default total timeout of 30 s."""
    with contextlib.ExitStack() as exit_stack, ThreadPoolExecutor(len(SCENARIOS) + len(RUST_SCENARIOS) + 2) as pool:
        stacks = {name: exit_stack.enter_context(Stack(policy)) for name, (_, policy) in SCENARIOS.items()}
        default_stacks = {is_warm: exit_stack.enter_context(Stack(propagates=False)) for is_warm in (False, True)}
        rust_stacks = {
            name: exit_stack.enter_context(RustStack(propagates=propagates))
            for name, (_, propagates) in RUST_SCENARIOS.items()
        }
        rust_runs = {
            name: pool.submit(run_default_policies, stack, False, RUST_SCENARIOS[name][0])
            for name, stack in rust_stacks.items()
        }
        runs = {is_warm: pool.submit(run_default_policies, stack, is_warm) for is_warm, stack in default_stacks.items()}
        list(pool.map(lambda name: stacks[name].send_request(SCENARIOS[name][0]), SCENARIOS))
        counts = {name: stack.count_backend_requests() for name, stack in stacks.items()}
        default_results = {is_warm: run.result() for is_warm, run in runs.items()}
        rust_results = {name: run.result() for name, run in rust_runs.items()}
    print(counts)
    return counts, default_results, rust_results


@pytest.fixture
def backend_requests(results):
    return results[0]


@pytest.mark.parametrize("is_warm", [False, True], ids=["first request", "after a marked response"])
def test_default_policies_do_not_multiply_requests_to_a_hung_backend(results, is_warm):
    request_times, end_time = results[1][is_warm]
    print(f"{len(request_times)} requests, at {[round(timestamp - end_time, 1) for timestamp in request_times]} s")
    assert 1 <= len(request_times) <= 4
    assert request_times[-1] < end_time


@pytest.mark.parametrize("scenario", ["immediately", "slowly"])
def test_only_the_innermost_layer_retries(backend_requests, scenario):
    assert backend_requests[scenario] == 4


@pytest.mark.parametrize("scenario", ["too slowly to retry within one attempt", "never"])
def test_backend_slower_than_attempt_timeout_gets_at_most_four_requests(backend_requests, scenario):
    assert 1 <= backend_requests[scenario] <= 4


def test_nested_retries_multiply_requests(backend_requests):
    assert backend_requests["nested"] == 64


@pytest.mark.parametrize("scenario", RUST_SCENARIOS)
def test_rust_client_and_gateway_send_the_backend_at_most_four_requests(results, scenario):
    request_times, end_time = results[2][scenario]
    print(f"{scenario}: {len(request_times)} requests")
    assert (4 if scenario.startswith("immediately") else 1) <= len(request_times) <= 4
    assert request_times[-1] < end_time


@pytest.mark.parametrize("program", ["client", "gateway"])
def test_rust_program_has_at_most_five_lines_of_yanagi_code(program):
    lines = (DIRECTORY.parent / f"rust/src/bin/{program}.rs").read_text().splitlines()
    assert 1 <= sum("yanagi" in line for line in lines) <= 5
