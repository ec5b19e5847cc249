"""The two Lambda functions of the Remediator's SAM template. Their settings are in the environment."""

import functools
import json
import logging
import os
from typing import Any

import boto3
from botocore.config import Config

from ..stores import DynamoDBStore
from ._remediator import Escalation, Remediator
from .aurora import Aurora, get_instance_name

__all__ = ["forward", "from_environment", "handle"]

logger = logging.getLogger("yanagi")

_MAX_SUBJECT_LENGTH = 99


def forward(event: dict[str, Any], _context: object = None) -> None:
    """Puts each SNS notification on the FIFO queue, in the cluster's one message group.

    CloudWatch cannot notify a FIFO topic, and a standard topic cannot feed a FIFO queue.

    Args:
        event: The SNS event.
        _context: The Lambda context, which is not used.
    """
    for record in event["Records"]:
        _enqueue_message(os.environ["QUEUE_URL"], record["Sns"]["Message"], record["Sns"]["MessageId"])


def handle(event: dict[str, Any], _context: object = None) -> dict[str, Any]:
    """Stores every alarm of an SQS batch, if the event is one, and then runs a turn.

    Args:
        event: An SQS batch, or a scheduled event.
        _context: The Lambda context, which is not used.

    Returns:
        The `batchItemFailures` of the alarms that could not be stored.

    Raises:
        Exception: The turn of a scheduled event failed. After a batch, that error is only logged.
    """
    remediator, failures = from_environment(), []
    for record in event.get("Records", ()):
        try:
            _store_alarm(remediator, record)
        except Exception:
            # The order of alarms does not matter, so the records after this one need not fail with it.
            logger.exception("%s: could not store message %s", remediator.cluster, record["messageId"])
            failures.append({"itemIdentifier": record["messageId"]})
    try:
        remediator.turn()
    except Exception:
        if "Records" not in event:
            raise
        # The alarms are stored and the schedule will retry. Failing the batch would block the queue.
        logger.exception("%s: the turn failed", remediator.cluster)
    return {"batchItemFailures": failures}


def from_environment() -> Remediator:
    """Returns the Remediator that the functions use. An operator can call its `episodes` and `reset`.

    Raises:
        KeyError: CLUSTER, ALARM_TOPIC_ARN, TABLE or DRY_RUN is not set.
        ValueError: DRY_RUN is neither "true" nor "false", or another variable is invalid.
    """
    settings = os.environ
    # RDS keeps identifiers in lower case, however they were typed.
    cluster = settings["CLUSTER"].lower()
    aurora = Aurora(cluster, settings["ALARM_TOPIC_ARN"], rds=_get_client("rds"), cloudwatch=_get_client("cloudwatch"))
    dry_run = settings["DRY_RUN"].strip().lower()
    if dry_run not in ("true", "false"):
        raise ValueError(f"DRY_RUN: expected true or false, got {settings['DRY_RUN']!r}")
    return Remediator(
        cluster,
        store=DynamoDBStore(_get_client("dynamodb"), table=settings["TABLE"]),
        observe=aurora.observe_cluster,
        restart=aurora.restart_instance,
        escalate=_publish_escalation,
        min_readers=int(settings["MIN_READERS"]) if settings.get("MIN_READERS") else None,
        deadline=settings.get("DEADLINE") or None,
        grace=settings.get("GRACE") or None,
        clear_for=settings.get("CLEAR_FOR") or None,
        dry_run=dry_run == "true",
    )


def _store_alarm(remediator: Remediator, record: dict[str, Any]) -> None:
    try:
        message = json.loads(record["body"])
        if message["NewStateValue"] != "ALARM":
            return
        if not (instance := get_instance_name(message["Trigger"])):
            raise ValueError("the alarm's Trigger must have exactly one DBInstanceIdentifier dimension")
        remediator.alarm(instance)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        # Redelivery cannot fix a malformed message, and would block every later alarm in the message group.
        logger.error(
            "%s: moving message %s to the dead-letter queue: %r", remediator.cluster, record["messageId"], error
        )
        _enqueue_message(os.environ["DEAD_LETTER_QUEUE_URL"], record["body"], record["messageId"])


def _enqueue_message(queue_url: str, body: str, message_id: str) -> None:
    group = os.environ["CLUSTER"].lower()
    _get_client("sqs").send_message(
        QueueUrl=queue_url, MessageBody=body, MessageGroupId=group, MessageDeduplicationId=message_id
    )


def _publish_escalation(escalation: Escalation) -> None:
    subject = f"{escalation.instance}: {escalation.reason}"[:_MAX_SUBJECT_LENGTH]
    _get_client("sns").publish(TopicArn=os.environ["ESCALATION_TOPIC_ARN"], Subject=subject, Message=escalation.message)


@functools.cache
def _get_client(service: str) -> Any:
    # A repeated reboot request would be a second reboot. A failed read is retried in the next turn.
    max_attempts = 1 if service == "rds" else 3
    config = Config(
        connect_timeout=3, read_timeout=10, retries={"mode": "standard", "total_max_attempts": max_attempts}
    )
    return boto3.client(service, config=config)
