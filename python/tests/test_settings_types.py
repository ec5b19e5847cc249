import re
import subprocess
import sys
from pathlib import Path

import yanagi

ROOT = Path(__file__).parents[2]
PRELUDE = """
import json, os
from datetime import timedelta
from pathlib import Path
from typing import Any

import yanagi
from yanagi import Backoff, Breaker, Budget, Endpoint, Policy, Reconnect
from yanagi.settings import PolicySettings, RetrySettings

policy = Policy()
loaded: dict[str, Any] = json.loads('{"retry": {"max_attempts": 3}}')
"""
ACCEPTED = [
    'Policy({"$schema": "policy.schema.json", "name": "stock", "retry": {"max_attempts": 3}, "breaker": False})',
    'Policy(name="stock", preset="batch", retry={"max_attempts": "unlimited", "base": timedelta(seconds=1)})',
    'Policy(budget={"ratio": "10%"}, breaker={"failure_ratio": False}, hedge={"after": "p95"}, concurrency=True)',
    'Policy(http={"statuses": [429, "5xx"], "methods": ("GET",), "propagate_to": {"https://stock.example"}})',
    'Policy(endpoints=["https://a.example", Endpoint("https://b.example")]); Policy(endpoints={"rise": 1})',
    "Policy({}); Policy(loaded); Policy(**loaded); Policy(json.loads('{}')); Policy(policy.settings())",
    'section: dict[str, Any] = loaded["retry"]; Policy(retry=section); Policy({"retry": section}); Backoff(**section)',
    """Policy('{"name": "stock"}'); Policy(b"{}"); Policy(policy)""",
    'Policy.load("policy.json"); Policy.load(Path("policy.json"), retry={"max_attempts": 3}, env_prefix="STOCK_")',
    'settings: PolicySettings = {"timeout": {"total": "2s"}}; Policy(settings)',
    'policy.derive("other", {"retry": False}, timeout={"total": "2s"}); policy.derive("other", loaded)',
    'policy.reconfigure(loaded); policy.reconfigure(rate={"limit": 5})',
    'Backoff(base="1s"); Breaker(min_calls=1); Budget(burst=1); Reconnect(policy, reset_after="1s")',
]
REJECTED = [
    'Policy({"retry": {"max_atempts": 3}})',
    'Policy({"rety": {"max_attempts": 3}})',
    'Policy(retry={"max_atempts": 3})',
    'Policy(rety={"max_attempts": 3})',
    'Policy(endpoints={"rize": 1})',
    'Policy(retry={"jitter": "ful"})',
    'Policy(retry={"base": 200})',
    'Policy.load("policy.json", retry={"max_atempts": 3})',
    'policy.derive("other", {"retry": {"max_atempts": 3}})',
    'policy.derive("other", retry={"max_atempts": 3})',
    'policy.reconfigure({"retry": {"max_atempts": 3}})',
    'policy.reconfigure(retry={"max_atempts": 3})',
    'retry: RetrySettings = {"max_atempts": 3}',
    'untyped = {"retry": {"max_atempts": 3}}; Policy(untyped)',
    'Backoff({"retry": {"max_atempts": 3}})',
    "Backoff(max_atempts=3)",
    "Reconnect(max_atempts=3)",
    "Breaker(min_cals=3)",
    "Budget(burts=3)",
    "policy.protect(idempotnet=True)",
    "policy.run(os.getpid, idempotnet=True)",
]


def test_generated_types_are_current():
    subprocess.run([sys.executable, ROOT / "scripts/generate_settings_types.py", "--check"], check=True)


def test_accepted_settings_are_valid_at_run_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.json").write_text("{}")
    namespace = {}
    exec(PRELUDE + "\n".join(ACCEPTED), namespace)
    assert namespace["policy"].settings()["rate"]["limit"] == 5


def test_mypy_rejects_exactly_the_invalid_settings(tmp_path):
    every_key = yanagi.Policy(concurrency=True, rate=True, hedge=True).settings()
    lines = [*PRELUDE.splitlines(), f"Policy({every_key})", *ACCEPTED, *REJECTED]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    # The adapters' libraries are not analysed, because that takes most of mypy's time.
    options = ["--config-file=", "--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    output = subprocess.run(
        [sys.executable, "-m", "mypy", *options, program],
        env={"MYPYPATH": str(ROOT / "python")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    ).stdout
    numbers = sorted({int(number) for number in re.findall(r"program\.py:(\d+): error", output)})
    assert [lines[number - 1] for number in numbers] == REJECTED, output
