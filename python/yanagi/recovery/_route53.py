import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._runtime import forks

# Five endpoints that all hang must time out within one default lease. Failover replaces the SDK's retries.
_CLIENT_SETTINGS: dict[str, Any] = {"connect_timeout": 2, "read_timeout": 2, "retries": {"total_max_attempts": 1}}


class Route53Control:
    """Reads whether a routing control of Amazon Application Recovery Controller is on. It is a `RegionGate`'s `read`.

    Args:
        arn: The routing control's ARN.
        endpoints: The cluster's `ClusterEndpoints`, each with an `Endpoint` and a `Region`. Keep them in your own
            configuration, since the API that lists them may be unavailable during the outage.
        session: The boto3 session. The default is a new one.

    Raises:
        ValueError: `endpoints` is empty, or an entry lacks a key.
    """

    def __init__(self, arn: str, endpoints: Iterable[Mapping[str, str]], *, session: Any = None) -> None:
        import boto3
        from botocore.config import Config

        endpoints = list(endpoints)
        if not endpoints or not all(
            isinstance(entry, Mapping) and {"Endpoint", "Region"} <= set(entry) for entry in endpoints
        ):
            raise ValueError(f'endpoints: expected a list of {{"Endpoint": url, "Region": name}}, got {endpoints!r}')
        session, config = session or boto3.Session(), Config(**_CLIENT_SETTINGS)
        self._arn, self._fork_count = arn, forks.get_fork_count()
        self._create_clients: Callable[[], list[Any]] = lambda: [
            session.client("route53-recovery-cluster", entry["Region"], endpoint_url=entry["Endpoint"], config=config)
            for entry in random.sample(endpoints, len(endpoints))
        ]
        self._clients = self._create_clients()

    def __call__(self) -> bool:
        """Tries each endpoint, starting with the last that responded. If all fail, raises the last error."""
        # A child that shared its parent's connections could read the parent's replies.
        if self._fork_count != forks.get_fork_count():
            self._clients, self._fork_count = self._create_clients(), forks.get_fork_count()
        remaining_count = len(self._clients)
        while True:
            try:
                state = self._clients[0].get_routing_control_state(RoutingControlArn=self._arn)["RoutingControlState"]
                return {"On": True, "Off": False}[state]
            except Exception:
                self._clients, remaining_count = [*self._clients[1:], self._clients[0]], remaining_count - 1
                if not remaining_count:
                    raise
