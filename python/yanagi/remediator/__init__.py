"""Restarts instances whose alarms fire: one at a time, never the writer, once per episode."""

from ._remediator import Change, Escalation, Instance, Remediator

__all__ = ["Change", "Escalation", "Instance", "Remediator"]
