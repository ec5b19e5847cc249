import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from .._core.recovery import Order, Rules
from ..stores import Store

if TYPE_CHECKING:
    from .._core.recovery import _Observation

T = TypeVar("T")

logger = logging.getLogger("yanagi")


@dataclass(frozen=True, kw_only=True)
class Instance:
    """An observation of one member of the cluster.

    Attributes:
        name: The name by which its alarms identify it, of up to 255 bytes.
        writer: Whether it accepts the cluster's writes. The writer is never restarted.
        health: "up" if it serves, "down" if it does not, or "busy" while it is restarting or being modified.
        alarm: "firing" if any of its alarms is, "clear" if all are, and otherwise "unknown".
        started: When it last started, with a time zone, or None. A later time is the only proof of a restart.
        as_of: If `started` comes from a source that lags, such as a metric, when it was last known to be running.
    """

    name: str
    writer: bool
    health: Literal["up", "down", "busy"]
    alarm: Literal["firing", "clear", "unknown"]
    started: datetime | None
    as_of: datetime | None = None

    def _to_observation(self) -> "_Observation":
        started = self._get_timestamp_ms("started") or 0
        return self.name, self.writer, self.health, self.alarm, started, self._get_timestamp_ms("as_of")

    def _get_timestamp_ms(self, field: str) -> int | None:
        value: datetime | None = getattr(self, field)
        if value and value.utcoffset() is None:
            raise ValueError(f"instance {self.name}: {field} must have a time zone, got {value!r}")
        return max(0, round(value.timestamp() * 1000)) if value else None


class Change(NamedTuple):
    """A change that `Remediator.turn` made to an episode.

    Attributes:
        instance: The instance's name.
        kind: "ordered", "would_restart", "lapsed", "restarted", "ended" or "ignored".
    """

    instance: str
    kind: str


class Escalation(NamedTuple):
    """A problem that needs an operator.

    Attributes:
        cluster: The cluster's name.
        instance: The instance's name.
        reason: "writer", "blocked", "failed", "stuck" or "not_helped".
        message: A description for the operator.
    """

    cluster: str
    instance: str
    reason: str
    message: str


class Remediator:
    """Restarts the alarming readers of one cluster, one at a time and once in each episode.

    Call `alarm` when an alarm arrives. Call `turn` after that, and about once a minute.

    Args:
        cluster: The cluster's name, which identifies its state in `store`.
        store: One of `yanagi.stores`, with a blocking client. Any number of processes may share it.
        observe: Returns the current state of every instance.
        restart: Receives an instance's name, and starts its restart.
        escalate: Notifies an operator. An escalation is delivered again until a call returns.
        min_readers: How many other readers must be up before one that is up is restarted. The default is 1.
        deadline: How long a restart may take, or an alarm stay blocked. The default is 15 minutes.
        lease: How long a restart that its handler never reported may take to become observable. The default is 3
            minutes.
        grace: How long the alarm may keep firing after the restart. The default is 10 minutes.
        clear_for: How long the alarm must stay clear to end the episode. The default is 15 minutes.
        dry_run: Report "would_restart" once in each episode, and restart nothing.

    Raises:
        TypeError: `store` is not a durable store with a blocking client, or a function is async or not callable.
    """

    def __init__(
        self,
        cluster: str,
        *,
        store: Store,
        observe: Callable[[], Iterable[Instance]],
        restart: Callable[[str], object],
        escalate: Callable[[Escalation], object],
        min_readers: int | None = None,
        deadline: str | timedelta | None = None,
        lease: str | timedelta | None = None,
        grace: str | timedelta | None = None,
        clear_for: str | timedelta | None = None,
        dry_run: bool = False,
    ) -> None:
        if not isinstance(store, Store) or store.asynchronous:
            raise TypeError(f"store: expected one of yanagi.stores with a blocking client, got {store!r}")
        for name, function in {"observe": observe, "restart": restart, "escalate": escalate}.items():
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise TypeError(f"{name}: expected a synchronous function, got {function!r}")
        self.cluster = cluster
        self._rules = Rules(cluster, min_readers, deadline, lease, grace, clear_for, dry_run)
        self._store, self._observe, self._restart, self._escalate = store, observe, restart, escalate

    def alarm(self, instance: str) -> None:
        """Records that an alarm fired. Duplicate and late alarms are harmless.

        Args:
            instance: The name of the alarming instance.

        Raises:
            ValueError: `instance` is not a valid name.
        """
        self._update_state(Rules.handle_alarm, instance)

    def turn(self) -> list[Change]:
        """Observes the cluster, starts at most one restart, and delivers pending escalations. It never waits.

        Returns:
            The changes, which are also logged to the "yanagi" logger.

        Raises:
            Exception: The error of the store, or of `observe`, `restart` or `escalate`. The next turn continues.
        """
        order, log = self._update_state(self._advance_episodes)
        for instance, kind in log:
            logger.info("%s: %s %s", self.cluster, instance, kind)
        try:
            if order:
                self._execute_order(order)
        finally:
            self._deliver_escalations()
        return [Change(*entry) for entry in log]

    def episodes(self) -> dict[str, str]:
        """Returns the stage of each open episode by instance: waiting, ordered, restarting, restarted or abandoned."""
        return dict(Rules.list_episodes(self._read_state()))

    def reset(self, instance: str) -> bool:
        """Deletes an episode, so that a stuck restart blocks no other.

        Args:
            instance: The instance's name.

        Returns:
            Whether it had an episode.
        """
        return self._update_state(Rules.reset_episode, instance)

    def _advance_episodes(
        self, stored: bytes | None
    ) -> tuple[bytes | None, tuple[Order | None, list[tuple[str, str]]]]:
        if not Rules.list_episodes(stored):
            return None, (None, [])
        return self._rules.advance_episodes(stored, self._store.now(), self._observe_cluster())

    def _execute_order(self, order: Order) -> None:
        is_valid = False
        try:
            is_valid = self._rules.is_order_valid(order, self._observe_cluster(), self._store.now())
        finally:
            if not is_valid:
                self._update_state(Rules.handle_order_result, order, False)
        if is_valid:
            # If this raises, the restart may still have happened. The order stays open until its lease expires.
            self._restart(order.instance)
            self._update_state(Rules.handle_order_result, order, True)

    def _deliver_escalations(self) -> None:
        for instance, reason, message in Rules.list_pending_escalations(self._read_state()):
            self._escalate(Escalation(self.cluster, instance, reason, f"{instance} of {self.cluster} {message}"))
            self._update_state(Rules.mark_delivered, instance, reason)

    def _observe_cluster(self) -> list["_Observation"]:
        return [instance._to_observation() for instance in self._observe()]

    def _read_state(self) -> bytes | None:
        stored: bytes | None = self._store.swap(self._rules.key, None, None, None)
        return stored

    def _update_state(self, update: Callable[..., tuple[bytes | None, T]], *arguments: Any) -> T:
        stored = self._read_state()
        while True:
            updated, result = update(stored, *arguments)
            # Finding `updated` already stored is a conflict too: another handler may have issued the same order.
            if updated is None or (current := self._store.swap(self._rules.key, stored, updated, None)) == stored:
                return result
            stored = current
