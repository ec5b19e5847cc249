import json
import logging

import pytest

from yanagi.remediator import Remediator, lambdas
from yanagi.remediator.aurora import get_instance_name

READERS = ["reader-1", "reader-2", "reader-3"]
REBOOT = "rds:RebootDBInstance"
KILL_CONDITIONS = {
    "mid-batch": lambda calls: calls.count("dynamodb:PutItem") == 3,
    "before the reboot": lambda calls: calls[-1] == REBOOT,
    "after the reboot": lambda calls: calls[-2:-1] == [REBOOT],
}


@pytest.mark.parametrize("kill_point", KILL_CONDITIONS)
def test_readers_restart_once_each_despite_duplicate_alarms_and_killed_handler(stack, kill_point):
    for name in ["writer", *READERS] * 2:
        stack.set_alarm(name)
    stack.kill_condition = KILL_CONDITIONS[kill_point]
    stack.advance_time(minutes=23)
    assert stack.kill_condition is None
    assert stack.reboots == [(name, set()) for name in READERS]
    assert stack.drain_escalations() == [*(f"{name}: not_helped" for name in READERS), "writer: writer"]
    assert stack.drain_queue("Queue") == stack.drain_queue("DeadLetters") == []


@pytest.mark.parametrize("minutes_published", [0, 1])
def test_unconfirmed_reboot_is_escalated_and_not_repeated(stack, minutes_published):
    stack.refs["Deadline"] = "6min"
    stack.advance_time(minutes_published)
    stack.is_publishing, stack.kill_condition = False, KILL_CONDITIONS["after the reboot"]
    stack.set_alarm("reader-1")
    stack.advance_time(minutes=6)
    assert (stack.reboots, stack.drain_escalations()) == ([("reader-1", set())], ["reader-1: stuck"])

    stack.is_publishing = True
    stack.set_alarm("reader-2")
    stack.advance_time(minutes=1)
    assert [name for name, _ in stack.reboots] == ["reader-1", "reader-2"]


def test_new_episode_begins_only_after_clear_for(stack):
    stack.refs["ClearFor"] = "3min"
    for minutes_clear, reboots in [(0, 1), (2, 1), (5, 2)]:
        stack.set_alarm("reader-1", "OK")
        stack.advance_time(minutes_clear)
        stack.set_alarm("reader-1")
        stack.advance_time(minutes=3)
        assert len(stack.reboots) == reboots


def test_promoted_reader_is_not_restarted(stack):
    stack.set_alarm("reader-1")
    stack.rds.failover_db_cluster(DBClusterIdentifier="orders", TargetDBInstanceIdentifier="reader-1")
    stack.advance_time(minutes=2)
    assert (stack.reboots, stack.drain_escalations()) == ([], ["reader-1: writer"])


def test_min_readers_and_disabled_alarm_actions_prevent_restart(stack):
    stack.refs.update(MinReaders="2", Deadline="3min")
    stack.backend.databases["reader-3"].status = "modifying"
    stack.set_alarm("reader-1")
    stack.advance_time(minutes=4)
    assert (stack.reboots, stack.drain_escalations()) == ([], ["reader-1: blocked"])

    stack.backend.databases["reader-3"].status = "available"
    [alarm] = stack.cloudwatch.describe_alarms(AlarmNames=["reader-1"])["MetricAlarms"]
    keys = stack.cloudwatch.meta.service_model.operation_model("PutMetricAlarm").input_shape.members
    stack.cloudwatch.put_metric_alarm(**{key: alarm[key] for key in keys if alarm.get(key)} | {"ActionsEnabled": False})
    stack.set_alarm("reader-1")
    stack.advance_time(minutes=1)
    assert stack.reboots == []


def test_dry_run_is_the_default_and_only_logs(stack, caplog):
    caplog.set_level(logging.INFO, "yanagi")
    stack.refs["DryRun"] = stack.defaults["DryRun"]
    stack.set_alarm("reader-2")
    stack.advance_time(minutes=2)
    assert (stack.reboots, caplog.messages) == ([], ["orders: reader-2 would_restart"])


def test_malformed_messages_go_to_dead_letter_queue_without_blocking(stack):
    malformed = ["hello", "[]", json.dumps({"NewStateValue": "ALARM", "Trigger": {"Dimensions": []}})]
    for message in malformed:
        stack.publish_notification(message)
    stack.set_alarm("reader-3")
    assert stack.process_batch() == 4
    assert (stack.drain_queue("DeadLetters"), stack.drain_queue("Queue")) == (malformed, [])
    assert stack.reboots == [("reader-3", set())]


def test_store_failure_causes_redelivery_then_dead_letter(stack, monkeypatch):
    def store_or_fail(self, instance, store=Remediator.alarm):
        if instance == "reader-1":
            raise ConnectionError
        store(self, instance)

    monkeypatch.setattr(Remediator, "alarm", store_or_fail)
    stack.set_alarm("reader-1")
    stack.set_alarm("reader-2")
    assert [stack.process_batch() for _ in range(6)] == [2, 1, 1, 1, 1, 0]
    assert (len(stack.drain_queue("DeadLetters")), stack.reboots) == (1, [("reader-2", set())])


def test_rds_client_has_retries_disabled(stack):
    assert lambdas._get_client("rds").meta.config.retries["total_max_attempts"] == 1


def test_metric_math_names_an_instance_only_if_all_its_metrics_agree():
    def create_metric_math(*names):
        dimensions = ([{"name": "DBInstanceIdentifier", "value": name}] for name in names)
        return {
            "Metrics": [
                {"Expression": "a/b"},
                *({"MetricStat": {"Metric": {"Dimensions": entry}}} for entry in dimensions),
            ]
        }

    assert (get_instance_name(create_metric_math("a", "a")), get_instance_name(create_metric_math("a", "b"))) == (
        "a",
        None,
    )
