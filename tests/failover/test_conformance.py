"""Replays the transaction scenarios through SQLAlchemy and Django, on real PostgreSQL."""

import asyncio
import contextlib
import json
from pathlib import Path

import pytest
from frameworks import CLIENTS, AsyncSQLAlchemy, open_client, run_admin_sql
from sqlalchemy.util import await_only

import yanagi.testing

SCENARIO_DIRECTORY = Path(__file__).parents[1] / "conformance/transaction"
SCENARIOS = json.loads((SCENARIO_DIRECTORY / "scenarios.json").read_text())
CASES = [
    pytest.param(client_name, scenario, id=f"{client_name}: {scenario['name']}")
    for client_name, (server_kind, client_class, _) in CLIENTS.items()
    for scenario in SCENARIOS
    # A blocking attempt cannot be interrupted.
    if server_kind == "postgres"
    and (client_class is AsyncSQLAlchemy or {"action": "time_out"} not in scenario["steps"])
]


class ApplicationError(Exception):
    pass


@pytest.fixture(scope="module", autouse=True)
def commit_errors_table(get_site):
    run_admin_sql(get_site("postgres").old, (SCENARIO_DIRECTORY / "commit_errors.sql").read_text())


class ScenarioRun:
    def __init__(self, scenario, site):
        self.scenario, self.site = scenario, site
        self.clock, self.attempt_count = yanagi.testing.VirtualClock(), 0

    def run_attempt(self, execute):
        self.attempt_count += 1
        for step in self.scenario["steps"]:
            with contextlib.suppress(Exception) if step.get("catch") else contextlib.nullcontext():
                self.run_step(step, execute)
        fault = self.attempt_count == 1 and self.scenario.get("commit_fault")
        if fault and fault.startswith("drop-"):
            self.site.proxy.send_command(fault, "COMMIT")
        elif fault:
            execute(f"INSERT INTO commit_errors VALUES ('{fault}')")

    def run_step(self, step, execute):
        action, is_first = step.get("action", "execute"), self.attempt_count == 1
        if action == "execute":
            fault = is_first and step.get("fault")
            if fault and fault.startswith("drop-"):
                self.site.proxy.send_command(fault, step["sql"])
            elif fault:
                execute(f"DO $$ BEGIN RAISE SQLSTATE '{fault}'; END $$")
            execute(step["sql"])
        elif action.startswith("second_"):
            with open_client("sqlalchemy-psycopg", self.site.old, role=step.get("role", "writer")) as other:
                if action == "second_statement":
                    other.execute_sql(step["sql"])
                else:
                    other.run_transaction(lambda execute_on_other: execute_on_other(step["sql"]))
        elif is_first and action == "raise":
            raise ApplicationError
        elif is_first and action == "time_out":
            self.clock.advance(30)
            await_only(asyncio.Event().wait())


def fetch_backend_pids(client):
    return {client.run_transaction(lambda execute: execute("SELECT pg_backend_pid()")) for _ in range(4)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("client_name", "scenario"), CASES)
def test_client_matches_scenario(site, connect, scenario):
    run = ScenarioRun(scenario, site)
    client = connect(policy=yanagi.Policy(preset="database", clock=run.clock), role=scenario.get("role", "writer"))
    client.warm_up_pool()
    initial_pids = fetch_backend_pids(client)
    if scenario.get("demoted"):
        site.fail_over()
    idempotent, reason = scenario.get("idempotent", False), "success"
    try:
        if scenario.get("kind") == "statement":
            policy = yanagi.Policy(clock=run.clock)
            policy.protect(on=Exception, idempotent=idempotent)(run.run_attempt)(client.execute_sql)
        else:
            client.run_transaction(run.run_attempt, idempotent=idempotent)
    except Exception as error:
        reason = yanagi.ending(error).reason
    actual = {
        "reason": reason,
        "attempts": run.attempt_count,
        "rows": site.fetch_row_ids(site.old) + site.fetch_row_ids(site.new),
        "keeps_connection": fetch_backend_pids(client) == initial_pids,
    }
    assert actual == {"keeps_connection": actual["keeps_connection"], **scenario["expected"]}
