"""Regional failover: deciding when to take over, finding the records lost in flight, and replaying them."""

from ._gate import RegionGate
from ._reconcile import reconcile
from ._replay import ReplayIncomplete, areplay, replay
from ._route53 import Route53Control

__all__ = ["RegionGate", "ReplayIncomplete", "Route53Control", "areplay", "reconcile", "replay"]
