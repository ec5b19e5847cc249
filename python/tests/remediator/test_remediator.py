import dataclasses
from datetime import datetime, timezone

import pytest

from yanagi.remediator import Instance, Remediator
from yanagi.stores import SQLiteStore

INITIAL_START_TIME = datetime.fromtimestamp(1, timezone.utc)


class Cluster(SQLiteStore):
    """A writer and two readers that all alarm, with the store and its clock."""

    def __init__(self, path):
        super().__init__(path)
        self.minutes, self.restarts, self.escalations = 1000, [], []
        self.instances = {
            name: Instance(name=name, writer=name == "w", health="up", alarm="firing", started=INITIAL_START_TIME)
            for name in "wab"
        }

    def now(self):
        return self.minutes * 60_000

    def update_instance(self, name, /, **fields):
        self.instances[name] = dataclasses.replace(self.instances[name], **fields)

    def restart_instance(self, name):
        self.restarts.append(name)
        self.update_instance(name, started=datetime.fromtimestamp(self.minutes * 60, timezone.utc))

    def create_remediator(self, name="orders", **options):
        defaults = {
            "observe": self.instances.values,
            "restart": self.restart_instance,
            "escalate": self.escalations.append,
        }
        return Remediator(name, **{"store": self, **defaults, **options})


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path / "state.db")


def raise_connection_error(*_):
    raise ConnectionError


def test_only_alarming_instance_is_restarted_and_clusters_are_isolated(cluster):
    remediator = cluster.create_remediator()
    remediator.alarm("b")
    assert cluster.create_remediator("stock", observe=raise_connection_error).turn() == []
    assert [remediator.turn() for _ in range(3)] == [[("b", "ordered")], [("b", "restarted")], []]
    assert (cluster.restarts, remediator.episodes()) == (["b"], {"b": "restarted"})
    assert remediator.reset("b") and not remediator.reset("b")


@pytest.mark.parametrize(("omitted_minutes", "restarts", "reasons"), [(1, ["a"], []), (40, [], ["blocked"])])
def test_alarm_of_omitted_instance_ends_in_restart_or_escalation(cluster, omitted_minutes, restarts, reasons):
    remediator = cluster.create_remediator()
    remediator.alarm("a")
    omitted = cluster.instances.pop("a")
    for _ in range(omitted_minutes):
        remediator.turn()
        cluster.minutes += 1
    cluster.instances["a"] = omitted
    remediator.turn()
    assert (cluster.restarts, [escalation.reason for escalation in cluster.escalations]) == (restarts, reasons)


def test_role_is_rechecked_before_restart(cluster):
    def observe_then_promote():
        yield from list(cluster.instances.values())
        cluster.update_instance("a", writer=True)

    remediator = cluster.create_remediator(observe=observe_then_promote)
    remediator.alarm("a")
    remediator.turn()
    remediator.turn()
    assert (cluster.restarts, [escalation.reason for escalation in cluster.escalations]) == ([], ["writer"])


def test_concurrent_identical_orders_restart_once(cluster):
    competitors = [cluster.create_remediator()]

    def observe_during_competing_turn():
        observations = list(cluster.instances.values())
        if competitors:
            competitors.pop().turn()
        return observations

    remediator = cluster.create_remediator(observe=observe_during_competing_turn)
    remediator.alarm("a")
    remediator.turn()
    assert cluster.restarts == ["a"]


@pytest.mark.parametrize("took_effect", [True, False])
def test_failed_restart_is_repeated_only_if_it_had_no_effect(cluster, took_effect):
    cluster.create_remediator().alarm("a")
    with pytest.raises(ConnectionError):
        cluster.create_remediator(
            restart=lambda name: raise_connection_error(took_effect and cluster.restart_instance(name))
        ).turn()
    for _ in range(10):
        cluster.minutes += 1
        cluster.create_remediator().turn()
    assert cluster.restarts == ["a"]


@pytest.mark.parametrize("fields", [{"started": None}, {"as_of": INITIAL_START_TIME}])
def test_failed_restart_is_not_repeated_without_current_start_time(cluster, fields):
    cluster.update_instance("a", **fields)
    cluster.create_remediator().alarm("a")
    with pytest.raises(ConnectionError):
        cluster.create_remediator(restart=raise_connection_error).turn()
    cluster.minutes += 15
    cluster.create_remediator().turn()
    assert (cluster.restarts, [escalation.reason for escalation in cluster.escalations]) == ([], ["stuck"])


def test_escalation_is_retried_until_delivered(cluster):
    cluster.create_remediator().alarm("w")
    with pytest.raises(ConnectionError):
        cluster.create_remediator(escalate=raise_connection_error).turn()
    for _ in range(2):
        cluster.create_remediator().turn()
    assert [escalation.message for escalation in cluster.escalations] == [
        "w of orders is alarming but is the writer, which is never restarted"
    ]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"min_readers": -1}, "min_readers"),
        ({"deadline": 900}, "deadline"),
        ({"deadline": "1min"}, "lease"),
        ({"clear_for": "0s"}, "clear_for"),
        ({"name": ""}, "cluster"),
        ({"store": {}}, "store"),
        ({"restart": None}, "restart"),
    ],
)
def test_invalid_settings_are_named_in_the_error(cluster, options, expected_message):
    with pytest.raises((TypeError, ValueError), match=expected_message):
        cluster.create_remediator(**options)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"health": "available"}, "up, down, busy"),
        ({"started": datetime(2027, 1, 1)}, "zone"),
        ({"name": "a"}, "twice"),
    ],
)
def test_invalid_observation_raises_and_restarts_nothing(cluster, fields, expected_message):
    cluster.update_instance("b", **fields)
    cluster.create_remediator().alarm("a")
    with pytest.raises(ValueError, match=expected_message):
        cluster.create_remediator().turn()
    assert cluster.restarts == []
