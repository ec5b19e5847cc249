"""Database failover for Django. Set a database's `ENGINE` to `yanagi.django.postgresql` or `yanagi.django.mysql`."""

from ._atomic import atomic
from ._wrapper import FailoverMixin

__all__ = ["FailoverMixin", "atomic"]
