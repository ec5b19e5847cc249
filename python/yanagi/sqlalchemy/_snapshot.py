"""Restores mapped objects after a rolled-back attempt.

SQLAlchemy keeps their generated ids, and considers their changes flushed, so a rerun would not write them.
"""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, event, inspect
from sqlalchemy.orm import Session
from sqlalchemy.orm.collections import collection_adapter

from .._database.snapshot import Snapshot, active_snapshots


class EntitySnapshot(Snapshot):
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(function, args, kwargs)
        self.connection: Connection | None = None
        self._attached_ids: set[int] = set()

    def handle_attach(self, session: Session, instance: object) -> None:
        if session.bind is self.connection:
            self.save_objects([instance])
            self._attached_ids.add(id(instance))
        else:
            # What another session writes is not rolled back with this transaction.
            self.discard_object(instance)

    def handle_permanent_rollback(self) -> None:
        """The objects of the session would look saved, so adding them to another would write nothing."""
        for value in self.list_objects():
            if id(value) not in self._attached_ids:
                self.discard_object(value)
        self.restore_objects()

    def list_containers(self, value: Any) -> list[Any] | None:
        if not hasattr(type(value), "__mapper__"):
            return None
        state = inspect(value)
        # An object of another session cannot be written by this attempt.
        if state.session is not None:
            return None
        collections = map(vars, _list_collections(value))
        return [state.dict, vars(state), state.committed_state, state.expired_attributes, *collections]

    def restore_objects(self) -> None:
        super().restore_objects()
        # A rollback expires the objects of its session, which invalidates their collections.
        for value in self.list_objects():
            for collection in _list_collections(value):
                collection_adapter(collection).invalidated = False


def _list_collections(instance: object) -> list[Any]:
    return [value for value in vars(instance).values() if hasattr(type(value), "_sa_adapter")]


@event.listens_for(Session, "before_attach")
def _handle_attach(session: Session, instance: object) -> None:
    for snapshot in active_snapshots.get():
        if isinstance(snapshot, EntitySnapshot):
            snapshot.handle_attach(session, instance)
