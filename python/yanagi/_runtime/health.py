"""The health of policies, for a readiness endpoint."""

from collections.abc import Sequence
from typing import TypedDict

from .._core import is_healthy
from ..events import State
from .policy import LIVE_POLICIES, Policy


class PolicyHealth(TypedDict):
    name: str
    healthy: bool
    state: State
    unhealthy_origins: list[str]


class Health(TypedDict):
    healthy: bool
    policies: list[PolicyHealth]


def get_health(*policies: Policy) -> Health:
    """Reports whether the dependencies of some policies are healthy, for a readiness endpoint.

    A policy is unhealthy from the opening of its breaker until it closes, or until it has been idle for 10 seconds
    after its open period. A policy that HTTP clients use is unhealthy if all its origins are.

    Args:
        *policies: The policies to check. The default is every policy in the process.

    Returns:
        A JSON-serializable dict. `healthy` is whether every policy is, and `policies` has the `name`, `healthy`,
        `state` and `unhealthy_origins` of each.

    Raises:
        TypeError: An argument is not a `Policy`.
    """
    entries = [get_policy_health(policy) for policy in select_policies(validate_policies(policies))]
    return {"healthy": all(entry["healthy"] for entry in entries), "policies": entries}


def get_policy_health(policy: Policy) -> PolicyHealth:
    now_ms, origins = policy._state.read_clock_ms(), dict(dict.items(policy._origins))
    unhealthy_origins = [origin for origin, member in origins.items() if not is_healthy(member._state.engine, now_ms)]
    # One failing origin, such as a customer's webhook, must not take the whole service out of rotation.
    has_healthy_origin = not origins or len(unhealthy_origins) < len(origins)
    return {
        "name": policy.name,
        "healthy": has_healthy_origin and is_healthy(policy._state.engine, now_ms),
        "state": policy.state,
        "unhealthy_origins": sorted(unhealthy_origins),
    }


def validate_policies(policies: Sequence[Policy]) -> list[Policy]:
    """Returns `policies` without duplicates."""
    for index, policy in enumerate(policies):
        if not isinstance(policy, Policy):
            raise TypeError(f"policies[{index}]: expected a yanagi.Policy, not {policy!r}")
    return list(dict.fromkeys(policies))


def select_policies(policies: list[Policy]) -> list[Policy]:
    """Returns `policies`, or every live policy if it is empty."""
    # `valuerefs` copies the table atomically, while other threads may be creating policies.
    return policies or [policy for reference in LIVE_POLICIES.valuerefs() if (policy := reference()) is not None]
