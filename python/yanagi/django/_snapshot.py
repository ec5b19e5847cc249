"""Restores model instances and querysets after a rolled-back attempt. Django keeps their ids and cached rows."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet, signals
from django.utils.functional import SimpleLazyObject, empty

from .._database.snapshot import Snapshot, active_snapshots


class ModelSnapshot(Snapshot):
    def __init__(self, alias: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__(function, args, kwargs)
        self._alias = alias

    def list_containers(self, value: Any) -> list[Any] | None:
        if issubclass(type(value), Model):
            return [vars(value), vars(value._state)]
        if issubclass(type(value), QuerySet):
            return [vars(value)]
        if type(value) is SimpleLazyObject:
            self._save_lazy_object(vars(value))
        return None

    def handle_write(self, alias: str, instances: Iterable[Any]) -> None:
        if alias == self._alias:
            self.save_objects(instances)
            return
        # A row that is inserted into another database is not rolled back with this transaction.
        for instance in instances:
            if isinstance(instance, Model) and instance._state.adding:
                self.discard_object(instance)

    def restore_objects(self) -> None:
        instances = [value for value in self.list_objects() if isinstance(value, Model)]
        previous_ids = [(instance, instance.pk) for instance in instances]
        super().restore_objects()
        rolled_back_ids = {
            (model, previous_id)
            for instance, previous_id in previous_ids
            if instance._state.adding and instance.pk != previous_id
            for model in (instance._meta.concrete_model, *instance._meta.get_parent_list())
        }
        # An instance that was first seen in `save` had already copied the id. Its cache is kept, from which
        # Django copies the new id.
        for instance in instances:
            for field in instance._meta.concrete_fields:
                if field.is_relation and _get_target(instance, field) in rolled_back_ids:
                    vars(instance)[field.attname] = None

    def _save_lazy_object(self, attributes: dict[str, Any]) -> None:
        """`request.user` may be loaded only inside the attempt, and is then cached for the rerun."""
        if attributes["_wrapped"] is not empty:
            if issubclass(type(attributes["_wrapped"]), Model):
                self.save_objects([attributes["_wrapped"]])
        elif not isinstance(attributes["_setupfunc"], _SavingLoader):
            attributes["_setupfunc"] = _SavingLoader(attributes["_setupfunc"])


class _SavingLoader:
    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    def __call__(self) -> Any:
        value = self._load()
        for snapshot in _list_snapshots():
            snapshot.save_objects([value])
        return value


def _get_target(instance: Model, field: Any) -> tuple[type, Any] | None:
    """Returns the model and the primary key that a foreign key refers to."""
    if not field.target_field.primary_key:
        return None
    return field.related_model._meta.concrete_model, vars(instance).get(field.attname)


def _list_snapshots() -> list[ModelSnapshot]:
    return [snapshot for snapshot in active_snapshots.get() if isinstance(snapshot, ModelSnapshot)]


def observe_bulk_writes(database: BaseDatabaseWrapper) -> None:
    """`bulk_create` and `bulk_update` send no signal, but pass their instances to the backend's `bulk_batch_size`."""
    get_batch_size = database.ops.bulk_batch_size

    def bulk_batch_size(fields: Any, objs: Any) -> int:
        for snapshot in _list_snapshots():
            snapshot.handle_write(database.alias, objs)
        return get_batch_size(fields, objs)

    database.ops.bulk_batch_size = bulk_batch_size  # type: ignore[method-assign]


def _handle_save(instance: Model, using: str, **_: object) -> None:
    for snapshot in _list_snapshots():
        snapshot.handle_write(using, [instance])


# There is no receiver for `pre_delete`, since one would disable Django's fast deletes for every model.
signals.pre_save.connect(_handle_save)
