"""`yanagi records` on every durable store."""

import contextlib
import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
import redis
from kinds.process import reserve_port, wait_until
from run import start_server
from test_stores import fail_if_called

from yanagi import Idempotency
from yanagi.cli import main, records
from yanagi.idempotency import OutcomeUnknown, current_run
from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore

HOUR_MS = 3_600_000
PASSWORD = "s3cret"
only_sqlite = pytest.mark.parametrize("target", ["sqlite"], indirect=True)


@pytest.fixture
def command(capsys):
    def run_command(*arguments):
        try:
            status = main(["records", *arguments])
        except SystemExit as exit_error:
            status = exit_error.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=json.loads(out) if "--json" in arguments else None)

    return run_command


@pytest.fixture(params=["sqlite", "redis", "postgres", "dynamodb"])
def target(request, tmp_path, name, monkeypatch, command):
    """A store with four unknown records and a finished one."""
    url = request.param != "sqlite" and request.getfixturevalue(f"{request.param}_url")
    with contextlib.ExitStack() as stack:
        match request.param:
            case "sqlite":
                store = stack.enter_context(contextlib.closing(SQLiteStore(tmp_path / "db")))
                location = [f"sqlite:///{tmp_path}/db"]
            case "redis":
                store = RedisStore(stack.enter_context(redis.from_url(url)), prefix=name)
                location = [url, "--prefix", name]
            case "postgres":
                store = PostgresStore(stack.enter_context(psycopg.connect(url, autocommit=True)), table=name)
                monkeypatch.setenv("STORE_URL", url.replace("postgresql", "postgresql+asyncpg", 1))
                location = ["env:STORE_URL", "--table", name]
            case "dynamodb":
                store = DynamoDBStore(request.getfixturevalue("dynamodb"), table=name)
                credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
                for variable, value in {"AWS_ENDPOINT_URL": url, "no_proxy": "*", **credentials}.items():
                    monkeypatch.setenv(variable, value)
                location = [f"dynamodb://{name}?region=us-east-1"]
        getattr(store, "create_table", lambda: None)()
        charges, refunds = (Idempotency(scope, store=store) for scope in ("charge", "refund"))
        charges.run("done", lambda: 1)
        create_unknown_record(charges, "charged", has_effect=True)
        create_unknown_record(charges, "recent")
        create_unknown_record(refunds, "recent")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store, "now", lambda now=store.now: now() - 3 * HOUR_MS)
            create_unknown_record(charges, "old")

        def run_action(action, *options):
            return command(action, *location, *options)

        def list_keys(*options):
            return {f"{item['scope']}/{item['key']}" for item in run_action("list", "--json", *options).json["records"]}

        yield SimpleNamespace(store=store, charges=charges, run_action=run_action, list_keys=list_keys)


def create_unknown_record(once, key, has_effect=False, **options):
    def run_handler():
        if has_effect:
            current_run().begin_effect()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        once.run(key, run_handler, **options)


def test_list_filters_by_scope_key_age_and_effect(target):
    assert target.list_keys() == {"charge/charged", "charge/recent", "charge/old", "refund/recent"}
    assert target.list_keys("--scope", "refund") == {"refund/recent"}
    assert target.list_keys("--key", "recent") == {"charge/recent", "refund/recent"}
    assert target.list_keys("--scope", "charge", "--key", "recent", "--key", "done") == {"charge/recent"}
    assert target.list_keys("--stable-key", target.charges.stable_key("old")) == {"charge/old"}
    assert target.list_keys("--older-than", "2h") == {"charge/old"}
    assert target.list_keys("--effect", "observed") == {"charge/charged"}
    assert target.list_keys("--effect", "not_observed", "--newer-than", "2h") == {"charge/recent", "refund/recent"}
    oldest_row = target.run_action("list").out.splitlines()[1].split()
    assert oldest_row == ["charge", "old", "3h", "not_observed", target.charges.stable_key("old")]


def test_release_and_resolve_change_only_selected_records(target):
    resolved = target.run_action("resolve", "--scope", "charge", "--key", "charged", "--result", '{"id": 7}', "--json")
    assert (resolved.status, [record["changed"] for record in resolved.json["records"]]) == (0, [True])
    assert target.charges.run("charged", fail_if_called) == {"id": 7}
    selection = ["release", "--scope", "charge", "--effect", "not_observed"]
    assert target.run_action(*selection, "--dry-run").out.endswith("--count 2\n")
    assert len(target.list_keys()) == 3
    assert target.run_action(*selection, "--count", "2").out.endswith("released: 2\n")
    assert target.list_keys() == {"refund/recent"}
    assert target.charges.run("old", lambda: "ran") == "ran"
    assert target.run_action("release", "--scope", "charge", "--key", "done").status == 1
    assert target.charges.run("done", fail_if_called) == 1


@only_sqlite
@pytest.mark.parametrize("action", ["release", "resolve"])
def test_bulk_change_requires_exact_count(target, action):
    for options in (
        [],
        ["--scope", "charge"],
        ["--key", "recent"],
        ["--scope", "charge", "--key", ""],
        ["--scope", "", "--count", "4"],
        ["--count", "3"],
        ["--c", "4"],
    ):
        assert target.run_action(action, *options).status == 2
    assert len(target.list_keys()) == 4


@only_sqlite
def test_record_that_changed_after_selection_is_not_released(target, monkeypatch):
    select_records = records.select_records

    def select_and_rerun(*arguments):
        selection = select_records(*arguments)
        create_unknown_record(target.charges, "old", has_effect=True, on_unknown="rerun")
        return selection

    monkeypatch.setattr(records, "select_records", select_and_rerun)
    assert target.run_action("release", "--effect", "not_observed", "--count", "3").status == 1
    with pytest.raises(OutcomeUnknown):
        target.charges.run("old", fail_if_called)


@only_sqlite
def test_resolved_record_is_kept_for_ttl(target):
    target.run_action("resolve", "--scope", "charge", "--key", "old", "--ttl", "90d")
    target.run_action("resolve", "--scope", "charge", "--key", "recent")
    start = target.store.now()
    for key, day_count in (("recent", 29), ("old", 89)):
        target.store.now = lambda day_count=day_count: start + day_count * 24 * HOUR_MS
        assert target.charges.run(key, fail_if_called) is None


def test_records_of_first_release_are_listed_and_released(command, tmp_path):
    release = Path(__file__).parents[1] / "compatibility/fixtures/0.1.0"
    url = f"sqlite:///{shutil.copy(release / 'stores/records.sqlite', tmp_path)}"
    listed = command("list", url, "--json").json["records"]
    assert {(record["effect"], record["age_ms"] is None) for record in listed} == {
        ("unrecorded", False),
        ("unrecorded", True),
    }
    assert "with no time" in command("list", url, "--older-than", "1s").err
    assert command("release", url, "--count", str(len(listed))).status == 0
    assert command("list", url).out == "unknown records: 0\n"


def test_redis_cluster_is_listed_across_nodes(command):
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(start_server("redis")) for _ in range(2)]
        nodes = [stack.enter_context(redis.from_url(url)) for url in urls]
        for url, node, slots in zip(urls, nodes, [(0, 8191), (8192, 16383)], strict=True):
            bus_port = stack.enter_context(reserve_port()).getsockname()[1]
            url.send_command("restart", "--cluster-enabled yes --cluster-port", bus_port)
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].info()["tcp_port"], bus_port)
        wait_until(lambda: all(node.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for node in nodes))
        once = Idempotency("charge", store=RedisStore(stack.enter_context(redis.RedisCluster.from_url(urls[0]))))
        for key in range(10):
            create_unknown_record(once, key)
        assert all(node.dbsize() for node in nodes)
        assert command("release", urls[0], "--count", "10").status == 0


def test_missing_sqlite_file_or_table_is_reported_and_not_created(command, tmp_path):
    url = f"sqlite:///{tmp_path}/db"
    assert "does not exist" in command("list", url).err
    assert list(tmp_path.iterdir()) == []
    SQLiteStore(tmp_path / "db", table="other")
    assert "no table 'yanagi_records'" in command("list", url).err


def test_password_is_never_printed(command, redis_url, postgres_url):
    redis_address, postgres_address = redis_url.partition("://")[2], postgres_url.partition("@")[2]
    url = f"redis://absent:{PASSWORD}@{redis_address}"
    for arguments in (
        [url],
        ["list", url, url],
        ["list", url, "--json"],
        ["list", f"redis://:{PASSWORD}/1@{redis_address}"],
        ["list", f"mysql://user:{PASSWORD}@{postgres_address}"],
        ["list", f"password={PASSWORD}"],
        ["list", f"postgresql://postgres:x@{PASSWORD}@{postgres_address}"],
        ["list", f"postgresql://postgres:{PASSWORD}%zz@{postgres_address}", "--json"],
        ["list", f"postgresql://{postgres_address}?password={PASSWORD}%zz"],
    ):
        result = command(*arguments)
        assert result.status == 2 and result.err and PASSWORD not in result.out + result.err


@only_sqlite
def test_documented_commands_run(target, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("records.db").symlink_to("db")
    create_unknown_record(target.charges, "order-7", has_effect=True)
    lines = re.findall(
        r"^yanagi records (.*)", (Path(__file__).parents[2] / "docs/reference/records.md").read_text(), re.M
    )
    assert [command(*shlex.split(line)).status for line in lines] == [0] * 4
    assert target.list_keys() == {"charge/charged", "refund/recent"}
