"""Selects the adapter for an object of SQLAlchemy or Django. Neither is imported unless the object is its own."""

from typing import Any


def is_from_package(value: object, package: str) -> bool:
    return any(cls.__module__.partition(".")[0] == package for cls in type(value).__mro__)


def create_framework_transaction(handle: object, dialect: str) -> Any:
    """Returns a `Database` that is also the transaction's context manager, or `None` for another kind of `handle`."""
    if is_from_package(handle, "sqlalchemy"):
        from ._sqlalchemy import Transaction as SQLAlchemyTransaction

        return SQLAlchemyTransaction(handle, dialect)
    if is_from_package(handle, "django"):
        from ._django import Transaction as DjangoTransaction

        return DjangoTransaction(handle, dialect)
    return None
