"""Database failover for SQLAlchemy engines, on PostgreSQL, MySQL and MariaDB."""

from ._failover import AsyncFailover, Failover

__all__ = ["AsyncFailover", "Failover"]
