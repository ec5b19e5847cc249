from django.db.backends.postgresql import base

from .._wrapper import FailoverMixin

__all__ = ["DatabaseWrapper"]


class DatabaseWrapper(FailoverMixin, base.DatabaseWrapper):
    """Django's PostgreSQL backend with failover. Django loads it for the `ENGINE` "yanagi.django.postgresql"."""
