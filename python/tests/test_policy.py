"""Constructing, reconfiguring and restoring a policy."""

import copy
import json
import pickle
from datetime import timedelta
from http import HTTPStatus
from types import MappingProxyType

import pytest
from support import ScriptedOperation, capture_outcome, run_decorator
from test_conformance import DOCUMENTS

import yanagi
from yanagi import ConfigError, Policy

DOCUMENT = {"name": "stock", "retry": {"max_attempts": 3, "base": "1.5s"}, "budget": {"ratio": 0.6}}


def test_all_document_forms_have_same_fingerprint(tmp_path):
    path = tmp_path / "stock.json"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(DOCUMENT, indent=2).replace("\n", "\r\n").encode())
    policies = [
        Policy(DOCUMENT),
        Policy(MappingProxyType(DOCUMENT)),
        Policy(json.dumps(DOCUMENT)),
        Policy(**DOCUMENT),
        Policy.load(path),
        Policy.load(str(path)),
        Policy(DOCUMENT, retry={"Max-Attempts": "3", "base": timedelta(seconds=1.5)}, budget={"ratio": "60%"}),
        Policy(Policy(DOCUMENT).settings()),
        pickle.loads(pickle.dumps(Policy(DOCUMENT))),
        copy.deepcopy(Policy(DOCUMENT)),
    ]
    assert {(policy.name, policy.fingerprint) for policy in policies} == {("stock", policies[0].fingerprint)}
    assert policies[0].fingerprint != Policy().fingerprint


def test_mapping_is_equivalent_to_its_json():
    compared_count = 0
    for text, expected in DOCUMENTS:
        try:
            document = json.loads(text)
        except ValueError:
            continue
        if isinstance(document, dict) and json.dumps(document).replace(" ", "") == text.replace(" ", ""):
            compared_count += 1
            try:
                assert f"ok {Policy(document).fingerprint}" == expected
            except ConfigError as error:
                assert str(error) == expected
    assert compared_count > 30


def test_python_values_are_converted_exactly():
    policy = Policy(
        budget={"ratio": 1e-05}, http={"statuses": {HTTPStatus.BAD_GATEWAY}}, timeout={"total": timedelta(days=45)}
    )
    settings = policy.settings()
    assert (settings["budget"]["ratio"], settings["http"]["statuses"], settings["timeout"]["total"]) == (
        1e-05,
        [502],
        "45d",
    )


@pytest.mark.parametrize(
    ("sections", "key"),
    [
        ({"retry": {"base": 200}}, "retry.base"),
        ({"retry": {"base": timedelta(microseconds=1500)}}, "retry.base"),
        ({"retry": {"base": timedelta(seconds=-1)}}, "retry.base"),
        ({"retry": {"max_attempts": False}}, "retry.max_attempts"),
        ({"retry": {"max_attempts": 10**100}}, "retry.max_attempts"),
        ({"budget": {"ratio": float("nan")}}, "budget.ratio"),
        ({"retry": {"jitter": object()}}, "retry.jitter"),
        ({"retry": None}, "retry"),
        ({"retry": {"max_attemps": 3}}, "retry.max_attemps"),
        ({"retry": {7: 3}}, "retry.7"),
    ],
)
def test_config_error_names_invalid_key(sections, key):
    with pytest.raises(ConfigError, match=key) as raised:
        Policy(**sections)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_recursive_mapping_is_rejected():
    document = {}
    document["retry"] = document
    with pytest.raises(ConfigError, match=r"retry\.retry"):
        Policy(document)


def test_json_syntax_error_has_position():
    with pytest.raises(ConfigError) as raised:
        Policy('{\n  "retry": {,}\n}')
    assert raised.value.position == (2, 13)


def test_oversized_document_is_rejected(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(ConfigError, match="64 KiB"):
        Policy.load(file.name)
    with pytest.raises(ConfigError, match="64 KiB"):
        Policy(http={"statuses": [503] * 100_000})


def test_path_passed_as_document_suggests_load(tmp_path):
    with pytest.raises(TypeError, match=r"Policy\.load"):
        Policy(tmp_path / "stock.json")
    with pytest.raises(TypeError, match=r"Policy\.load"):
        Policy("stock.json")
    with pytest.raises(FileNotFoundError, match=r"stock\.json"):
        Policy.load(tmp_path / "stock.json")


def test_derive_copies_settings_but_not_state():
    parent = Policy(DOCUMENT)
    parent.open()
    child = parent.derive("prices", {"retry": {"base": "1s"}}, timeout={"total": "1 min"})
    assert (child.name, child.state) == ("prices", "closed")
    assert child.fingerprint == Policy(DOCUMENT, retry={"base": "1s"}, timeout={"total": "60s"}).fingerprint


async def test_reconfigure_preserves_budget_tokens(yanagi_clock):
    policy = Policy(name="stock", budget={"burst": 3, "per_second": 0})
    await capture_outcome(run_decorator(policy, ScriptedOperation(OSError), on=OSError))
    policy.reconfigure(budget={"burst": 100})
    assert (policy.stats()["budget"], policy.settings()["budget"]["per_second"]) == (0, 0)
    with pytest.raises(ConfigError):
        policy.reconfigure({"retry": {"base": 1}})
    policy.reconfigure({})
    assert (policy.name, policy.fingerprint) == ("stock", Policy().fingerprint)


async def test_snapshot_restores_breaker_state(yanagi_clock):
    document = {"breaker": {"consecutive_failures": 1, "open": "10s", "jitter": False}}
    before, after = Policy(document), Policy(document)
    await capture_outcome(run_decorator(before, ScriptedOperation(OSError), on=OSError))
    snapshot = before.snapshot()
    with pytest.raises(ValueError, match="snapshot"):
        after.restore(snapshot[:-1] + bytes([snapshot[-1] ^ 1]), "0s")
    assert after.state == "closed"
    after.restore(snapshot, timedelta(seconds=4))
    assert (await capture_outcome(run_decorator(after, ScriptedOperation(1), on=OSError))).retry_after == 6


async def test_seed_makes_jitter_deterministic():
    clocks = [yanagi.testing.VirtualClock() for _ in range(3)]
    for seed, clock in zip([7, 7, 8], clocks, strict=True):
        await capture_outcome(run_decorator(Policy(seed=seed, clock=clock), ScriptedOperation(OSError), on=OSError))
    assert clocks[0].sleeps == clocks[1].sleeps != clocks[2].sleeps


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Policy().protect(), "safe to retry"),
        (lambda: Policy().protect(print), "safe to retry"),
        (lambda: Policy().attempts(on=OSError, classify=print), "not both"),
        (lambda: Policy().protect(on="OSError"), "exception classes"),
        (lambda: Policy().protect(on=[OSError, int]), "exception classes"),
        (lambda: Policy().protect(on=OSError()), "exception classes"),
        (lambda: Policy().protect(on=OSError, fallback=0), "fallback: expected a function"),
        (lambda: Policy().protect(on=OSError)(3), "only a function"),
        (lambda: Policy().listen(None), "listener: expected a function"),
        (lambda: Policy(clock=print), "no now"),
        (lambda: Policy(endpoints=["a"] * 33), "at most 32"),
        (lambda: Policy().probing(print), "no endpoints"),
        (lambda: yanagi.Endpoint("a", weight=0), "weight"),
        (lambda: yanagi.httpx.Transport({}), "must be a yanagi.Policy"),
        (lambda: yanagi.httpx.Transport(Policy(endpoints=["db:5432"])), "base URL"),
        (lambda: yanagi.requests.Adapter(max_retries=3), "multiply"),
    ],
)
def test_invalid_argument_has_descriptive_error(create, message):
    with pytest.raises((TypeError, ValueError), match=message):
        create()
