"""The SAM template's stack on moto, with an Aurora cluster whose reboots take time."""

import json
import pkgutil
import time
from pathlib import Path
from types import SimpleNamespace

import boto3
import moto
import pytest
from cfnlint.decode import cfn_yaml
from moto.core import DEFAULT_ACCOUNT_ID
from moto.rds.models import rds_backends

from yanagi.remediator import aurora, lambdas
from yanagi.stores import DynamoDBStore

TEMPLATE = cfn_yaml.load(str(Path(__file__).parents[2] / "examples/remediator/template.yaml"))
REGION = "us-east-1"
READERS = ["reader-1", "reader-2", "reader-3"]
REBOOT_MINUTES = 2


class HandlerKilled(BaseException):
    pass


class Stack:
    def __init__(self, monkeypatch):
        self.monkeypatch, self.minutes, self.rebooting, self.reboots = monkeypatch, 0, {}, []
        self.calls, self.kill_condition, self.is_publishing = [], None, True
        self.start_time = time.time() // 60 * 60
        self.started = dict.fromkeys(("writer", *READERS), self.start_time - 86_400)
        self.sns, self.sqs, self.rds, self.cloudwatch = map(boto3.client, ("sns", "sqs", "rds", "cloudwatch"))
        self.backend = rds_backends[DEFAULT_ACCOUNT_ID][REGION]
        self.defaults = {name: parameter.get("Default") for name, parameter in TEMPLATE["Parameters"].items()}
        self.refs = {**self.defaults, "Cluster": "orders", "DryRun": "false", "Table": "state"}
        self.create_resources()
        self.create_cluster()
        monkeypatch.setattr(DynamoDBStore, "now", lambda _: int(self.get_time()) * 1000)
        monkeypatch.setattr(aurora, "time", SimpleNamespace(time=self.get_time))
        for service in ("sns", "sqs", "rds", "cloudwatch", "dynamodb"):
            events = lambdas._get_client(service).meta.events
            events.register("before-parameter-build", self.check_api_call)
            events.register("after-call.rds.RebootDBInstance", self.record_reboot)

    def get_time(self):
        return self.start_time + self.minutes * 60

    def publish_uptimes(self):
        """Publishes a sample from the middle of the previous minute, for each instance that is running."""
        timestamp = self.get_time() - 40
        points = [
            {
                "MetricName": "EngineUptime",
                "Dimensions": [{"Name": "DBInstanceIdentifier", "Value": name}],
                "Timestamp": timestamp,
                "Value": timestamp - started,
            }
            for name, started in self.started.items()
            if self.is_publishing and self.backend.databases[name].status != "rebooting"
        ]
        if points:
            self.cloudwatch.put_metric_data(Namespace="AWS/RDS", MetricData=points)

    def create_resources(self):
        for name in ("AlarmTopic", "EscalationTopic"):
            self.refs[name] = self.sns.create_topic(Name=name)["TopicArn"]
            # These queues simulate the subscriptions of a function and of an operator.
            self.refs[f"{name}Inbox"] = self.sqs.create_queue(QueueName=name)["QueueUrl"]
            self.sns.subscribe(TopicArn=self.refs[name], Protocol="sqs", Endpoint=self.get_queue_arn(f"{name}Inbox"))
        for name in ("DeadLetters", "Queue"):
            attributes = {"FifoQueue": str(self.get_properties(name)["FifoQueue"]).lower()}
            if redrive := self.get_properties(name).get("RedrivePolicy"):
                target = self.get_queue_arn(redrive["deadLetterTargetArn"]["Fn::GetAtt"][0])
                attributes["RedrivePolicy"] = json.dumps({**redrive, "deadLetterTargetArn": target})
            self.refs[name] = self.sqs.create_queue(QueueName=f"{name}.fifo", Attributes=attributes)["QueueUrl"]
        boto3.client("dynamodb").create_table(TableName="state", **self.get_properties("Table"))

    def create_cluster(self):
        cluster = {"DBClusterIdentifier": "orders", "Engine": "aurora-postgresql"}
        self.rds.create_db_cluster(**cluster, MasterUsername="app", MasterUserPassword="not-a-secret")
        for name in ("writer", *READERS):
            self.rds.create_db_instance(**cluster, DBInstanceIdentifier=name, DBInstanceClass="db.r6g.large")
            self.cloudwatch.put_metric_alarm(
                AlarmName=name,
                Namespace="AWS/RDS",
                MetricName="FreeableMemory",
                Statistic="Minimum",
                Period=60,
                EvaluationPeriods=1,
                Threshold=1e9,
                ComparisonOperator="LessThanThreshold",
                Dimensions=[{"Name": "DBInstanceIdentifier", "Value": name}],
                AlarmActions=[self.refs["AlarmTopic"]],
            )

    def get_properties(self, resource):
        return json.loads(json.dumps(TEMPLATE["Resources"][resource]["Properties"]))

    def get_queue_arn(self, queue):
        response = self.sqs.get_queue_attributes(QueueUrl=self.refs[queue], AttributeNames=["QueueArn"])
        return response["Attributes"]["QueueArn"]

    def invoke_function(self, function, event):
        properties = self.get_properties(function)
        shared = TEMPLATE["Globals"]["Function"]["Environment"]["Variables"]
        self.allowed = set()
        for statement in properties["Policies"][0]["Statement"]:
            if "Fn::If" in statement:
                statement = statement["Fn::If"][1 if self.refs["DryRun"] == "false" else 2]
            actions = statement.get("Action", [])
            self.allowed.update([actions] if isinstance(actions, str) else actions)
        with self.monkeypatch.context() as patch:
            for name, value in {**shared, **properties["Environment"]["Variables"]}.items():
                patch.setenv(str(name), str(self.refs[value["Ref"]]))
            return pkgutil.resolve_name(properties["Handler"])(event, None)

    def check_api_call(self, model, params, **_):
        action = f"{model.service_model.service_name}:{model.name}"
        if action not in self.allowed:
            pytest.fail(f"the template does not allow {action}")
        self.calls.append(action)
        self.target = params.get("DBInstanceIdentifier")
        if self.kill_condition and self.kill_condition(self.calls):
            self.kill_condition = None
            raise HandlerKilled

    def record_reboot(self, **_):
        """moto accepts a reboot and does nothing. Here the status does not change for a minute either."""
        self.reboots.append((self.target, set(self.rebooting)))
        self.rebooting[self.target] = self.minutes

    def set_alarm(self, name, state="ALARM"):
        """moto does not run an alarm's actions, so this publishes what CloudWatch would."""
        self.cloudwatch.set_alarm_state(AlarmName=name, StateValue=state, StateReason="test")
        trigger = {"Dimensions": [{"value": name, "name": "DBInstanceIdentifier"}]}
        self.publish_notification(json.dumps({"AlarmName": name, "NewStateValue": state, "Trigger": trigger}))

    def publish_notification(self, message):
        self.sns.publish(TopicArn=self.refs["AlarmTopic"], Message=message)
        for notification in self.drain_queue("AlarmTopicInbox"):
            # SNS delivers at least once.
            for _ in range(2):
                self.invoke_function("Forwarder", {"Records": [{"Sns": json.loads(notification)}]})

    def receive_messages(self, queue):
        batch = self.sqs.receive_message(QueueUrl=self.refs[queue], MaxNumberOfMessages=10, VisibilityTimeout=600)
        return batch.get("Messages", [])

    def drain_queue(self, queue):
        messages = self.receive_messages(queue)
        for message in messages:
            self.sqs.delete_message(QueueUrl=self.refs[queue], ReceiptHandle=message["ReceiptHandle"])
        return [message["Body"] for message in messages]

    def process_batch(self):
        """Simulates Lambda's event source for one batch, and returns the batch size."""
        messages = self.receive_messages("Queue")
        records = [{"messageId": message["MessageId"], "body": message["Body"]} for message in messages]
        try:
            response = self.invoke_function("Handler", {"Records": records}) if records else {"batchItemFailures": []}
            failed = [failure["itemIdentifier"] for failure in response["batchItemFailures"]]
        except HandlerKilled:
            failed = [record["messageId"] for record in records]
        for message in messages:
            handle = {"QueueUrl": self.refs["Queue"], "ReceiptHandle": message["ReceiptHandle"]}
            if message["MessageId"] in failed:
                self.sqs.change_message_visibility(**handle, VisibilityTimeout=0)
            else:
                self.sqs.delete_message(**handle)
        return len(messages)

    def advance_time(self, minutes):
        for _ in range(minutes):
            self.process_batch()
            self.minutes += 1
            for name, since in list(self.rebooting.items()):
                instance = self.backend.databases[name]
                instance.status = "rebooting"
                if self.minutes - since > REBOOT_MINUTES:
                    instance.status = "available"
                    self.started[name] = self.get_time() - 50
                    del self.rebooting[name]
            self.publish_uptimes()
            self.invoke_function("Handler", {"detail-type": "Scheduled Event"})

    def drain_escalations(self):
        return sorted(json.loads(notification)["Subject"] for notification in self.drain_queue("EscalationTopicInbox"))


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", REGION)
    # moto responds in this process. Any request that it misses goes to loopback, not to AWS.
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    lambdas._get_client.cache_clear()
    with moto.mock_aws():
        yield Stack(monkeypatch)
    lambdas._get_client.cache_clear()
