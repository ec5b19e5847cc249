import contextlib
from typing import Any

from .._runtime.steps import Steps, wrap_steps
from ._clock import ServerClockStore


class DynamoDBStore(ServerClockStore):
    """Records in a DynamoDB table.

    A global table evaluates conditions only within one region, so keep one region active at a time.

    Args:
        client: A DynamoDB client of boto3 or aiobotocore. With the latter, await the store's methods.
        table: The name of a table whose partition key is the string `key`, as `create_table` creates it.

    Raises:
        TypeError: `client` is not a DynamoDB client.
    """

    _clock_resolution_ms = 1000

    def __init__(self, client: Any, *, table: str = "yanagi_records") -> None:
        if not hasattr(client, "describe_table"):
            raise TypeError(f'client must be a boto3.client("dynamodb"), not a {type(client).__name__}')
        super().__init__()
        self.asynchronous = hasattr(client, "__aenter__")
        self._client = client
        self._table = table

    @wrap_steps
    def create_table(self) -> Steps[None]:
        """Creates an on-demand table if it does not exist, and enables time to live on it.

        Raises:
            ValueError: The table's time to live uses an attribute other than `expires_at`.
        """
        with contextlib.suppress(self._client.exceptions.ResourceInUseException):
            yield self._client.create_table(
                TableName=self._table,
                KeySchema=[{"AttributeName": "key", "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": "key", "AttributeType": "S"}],
                BillingMode="PAY_PER_REQUEST",
            )
        yield self._client.get_waiter("table_exists").wait(TableName=self._table)
        if (yield from self._is_ttl_enabled()):
            return
        try:
            specification = {"Enabled": True, "AttributeName": "expires_at"}
            yield self._client.update_time_to_live(TableName=self._table, TimeToLiveSpecification=specification)
        except self._client.exceptions.ClientError:
            # DynamoDB rejects a second update within an hour, and another process may have made the first.
            if not (yield from self._is_ttl_enabled()):
                raise

    def _is_ttl_enabled(self) -> Steps[bool]:
        expiry = (yield self._client.describe_time_to_live(TableName=self._table))["TimeToLiveDescription"]
        enabled = expiry["TimeToLiveStatus"] in ("ENABLING", "ENABLED")
        if enabled and (attribute := expiry["AttributeName"]) != "expires_at":
            raise ValueError(f"table {self._table!r} has the TTL attribute {attribute!r}, expected 'expires_at'")
        return enabled

    @wrap_steps
    def swap(self, key: bytes, expected: bytes | None, new: bytes | None, expires: int | None, /) -> Steps[Any]:
        item: dict[str, Any] = {"key": {"S": key.hex()}}
        if expected is None and new is None:
            return _get_item_value((yield self._client.get_item(TableName=self._table, Key=item, ConsistentRead=True)))
        request: dict[str, Any] = {
            "TableName": self._table,
            "ConditionExpression": "attribute_not_exists(#value)" if expected is None else "#value = :expected",
            "ExpressionAttributeNames": {"#value": "value"},
            "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
        }
        if expected is not None:
            request["ExpressionAttributeValues"] = {":expected": {"B": expected}}
        # DynamoDB's time to live is in seconds.
        expiry = {} if expires is None else {"expires_at": {"N": str(-(-expires // 1000))}}
        try:
            if new is None:
                yield self._client.delete_item(Key=item, **request)
            else:
                yield self._client.put_item(Item={**item, "value": {"B": new}, **expiry}, **request)
        except self._client.exceptions.ConditionalCheckFailedException as conflict:
            found = _get_item_value(conflict.response)
            # An emulator that ignores ALL_OLD must not make a conflict look like a successful swap.
            if found == expected:
                raise
            return found
        return expected

    @wrap_steps
    def unfinished(self, cursor: Any, /) -> Steps[Any]:
        reply = yield self._client.scan(
            TableName=self._table,
            ConsistentRead=True,
            FilterExpression="attribute_not_exists(expires_at) AND attribute_exists(#value)",
            ExpressionAttributeNames={"#value": "value"},
            **({"ExclusiveStartKey": cursor} if cursor else {}),
        )
        page = [(bytes.fromhex(item["key"]["S"]), item["value"]["B"]) for item in reply["Items"]]
        return page, reply.get("LastEvaluatedKey")

    def _read_server_time(self) -> Steps[int]:
        from email.utils import parsedate_to_datetime

        try:
            reply = yield self._client.get_item(TableName=self._table, Key={"key": {"S": "clock"}})
        except self._client.exceptions.ClientError as error:
            # An error reply also has a Date header, so the role needs no permission for GetItem.
            reply = error.response
        date = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date")
        return self.now() if date is None else int(parsedate_to_datetime(date).timestamp()) * 1000


def _get_item_value(reply: dict[str, Any]) -> Any:
    return reply["Item"]["value"]["B"] if reply.get("Item") else None
