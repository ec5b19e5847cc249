"""Observes and restarts an Aurora cluster's instances for a Remediator, through boto3 clients."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, Literal

from ._remediator import Instance

__all__ = ["Aurora", "get_instance_name"]

# Aurora publishes a metric once a minute, with a short delay.
_PERIOD_SECONDS = 60
_LOOK_BACK_SECONDS = 10 * _PERIOD_SECONDS


def get_instance_name(metric_alarm: dict[str, Any]) -> str | None:
    """Finds the DB instance that a CloudWatch alarm monitors.

    Args:
        metric_alarm: An item of `describe_alarms`, or the `Trigger` of a notification.

    Returns:
        The `DBInstanceIdentifier`, or None unless the alarm names exactly one.
    """
    metrics = [query["MetricStat"]["Metric"] for query in metric_alarm.get("Metrics", ()) if "MetricStat" in query]
    # A notification spells the keys in lower case, and the API does not.
    names = {
        dimension.get("Value") or dimension["value"]
        for metric in (metric_alarm, *metrics)
        for dimension in metric.get("Dimensions", ())
        if dimension.get("Name", dimension.get("name")) == "DBInstanceIdentifier"
    }
    return names.pop() if len(names) == 1 else None


class Aurora:
    """Provides a Remediator's `observe` and `restart` for an Aurora cluster.

    Args:
        cluster: The DB cluster identifier, in lower case.
        topic_arn: An SNS topic. An instance's alarms are those that notify it.
        rds: A boto3 RDS client. Disable its retries: a repeated reboot request is a second reboot.
        cloudwatch: A boto3 CloudWatch client.
    """

    def __init__(self, cluster: str, topic_arn: str, *, rds: Any, cloudwatch: Any) -> None:
        self._cluster, self._topic_arn, self._rds, self._cloudwatch = cluster, topic_arn, rds, cloudwatch

    def observe_cluster(self) -> list[Instance]:
        """Returns the role, health, alarm state and start time of each instance. Pass it as `observe`."""
        # The order matters: a status must be newer than the start time, and the roles must be the newest.
        alarms = self._fetch_alarm_states()
        start_times = self._fetch_start_times(list(self._fetch_statuses()))
        statuses = self._fetch_statuses()
        [cluster] = self._rds.describe_db_clusters(DBClusterIdentifier=self._cluster)["DBClusters"]
        roles = {member["DBInstanceIdentifier"]: member["IsClusterWriter"] for member in cluster["DBClusterMembers"]}
        # In a failover, any reader may be the one that is being promoted.
        is_stable = cluster["Status"] == "available" and any(roles.values())
        return [
            Instance(
                name=name,
                writer=writer,
                health="up" if is_stable and statuses.get(name) == "available" else "busy",
                alarm=_combine_alarm_states(alarms[name]),
                **start_times.get(name, {"started": None}),
            )
            for name, writer in roles.items()
        ]

    def restart_instance(self, instance: str) -> None:
        """Requests a reboot, and does not wait for it. Pass it as `restart`.

        Args:
            instance: The DB instance identifier.
        """
        self._rds.reboot_db_instance(DBInstanceIdentifier=instance)

    def _fetch_alarm_states(self) -> defaultdict[str | None, set[str]]:
        states = defaultdict(set)
        for alarm in _paginate_items(self._cloudwatch, "describe_alarms", "MetricAlarms", ActionPrefix=self._topic_arn):
            if self._topic_arn in alarm["AlarmActions"]:
                muted = not alarm["ActionsEnabled"] and alarm["StateValue"] == "ALARM"
                states[get_instance_name(alarm)].add("MUTED" if muted else alarm["StateValue"])
        return states

    def _fetch_start_times(self, names: list[str]) -> dict[str, dict[str, datetime | None]]:
        """Derives start times from each instance's latest uptime. RDS does not guarantee to emit restart events."""
        if not names:
            return {}
        queries = [_build_uptime_query(index, name) for index, name in enumerate(names)]
        now = time.time()
        time_range = {"StartTime": now - _LOOK_BACK_SECONDS, "EndTime": now}
        results = _paginate_items(
            self._cloudwatch, "get_metric_data", "MetricDataResults", MetricDataQueries=queries, **time_range
        )
        points = sorted(
            (*point, result["Id"])
            for result in results
            for point in zip(result["Timestamps"], result["Values"], strict=True)
        )
        # A point's timestamp is the start of its period. Counting from the end never dates a restart before its order.
        return {
            names[int(query[1:])]: {
                "started": timestamp + timedelta(seconds=_PERIOD_SECONDS - uptime),
                "as_of": timestamp,
            }
            for timestamp, uptime, query in points
        }

    def _fetch_statuses(self) -> dict[str, str]:
        filters = [{"Name": "db-cluster-id", "Values": [self._cluster]}]
        instances = _paginate_items(self._rds, "describe_db_instances", "DBInstances", Filters=filters)
        return {instance["DBInstanceIdentifier"]: instance["DBInstanceStatus"] for instance in instances}


def _build_uptime_query(index: int, name: str) -> dict[str, Any]:
    dimensions = [{"Name": "DBInstanceIdentifier", "Value": name}]
    metric = {"Namespace": "AWS/RDS", "MetricName": "EngineUptime", "Dimensions": dimensions}
    return {"Id": f"m{index}", "MetricStat": {"Metric": metric, "Period": _PERIOD_SECONDS, "Stat": "Minimum"}}


def _combine_alarm_states(states: set[str]) -> Literal["firing", "clear", "unknown"]:
    return "firing" if "ALARM" in states else "clear" if states <= {"OK"} else "unknown"


def _paginate_items(client: Any, operation: str, key: str, **query: Any) -> Iterator[dict[str, Any]]:
    for page in client.get_paginator(operation).paginate(**query):
        yield from page[key]
