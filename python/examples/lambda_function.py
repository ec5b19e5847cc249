"""A Lambda handler whose retries end before the invocation does."""

import os
from typing import Any

import httpx

import yanagi

# Built once, at import, so that the breaker and the budget last from one invocation to the next.
stock = yanagi.Policy(name="stock")
client = httpx.Client(base_url=os.environ["STOCK_URL"], transport=yanagi.httpx.Transport(stock))


@yanagi.aws.lambda_handler
def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    try:
        response = client.get("/stock", params={"sku": event["sku"]})
    except (httpx.TransportError, yanagi.Rejected) as error:
        ending = yanagi.ending(error)
        return {"statusCode": 503, "body": ending.reason if ending else ""}
    return {"statusCode": response.status_code, "body": response.text}
