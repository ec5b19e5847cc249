"""Durable stores. Each implements compare-and-swap on a client that you supply. This module imports no driver."""

from ._dynamodb import DynamoDBStore
from ._postgres import PostgresStore
from ._redis import RedisStore
from ._sqlite import SQLiteStore
from ._store import Store

__all__ = ["DynamoDBStore", "PostgresStore", "RedisStore", "SQLiteStore", "Store"]
