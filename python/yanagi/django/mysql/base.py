from django.db.backends.mysql import base

from .._wrapper import FailoverMixin

__all__ = ["DatabaseWrapper"]


class DatabaseWrapper(FailoverMixin, base.DatabaseWrapper):
    """Django's MySQL backend with failover. Django loads it for the `ENGINE` "yanagi.django.mysql"."""
