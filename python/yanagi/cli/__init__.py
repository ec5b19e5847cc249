"""The `yanagi` command."""

from .command import main

__all__ = ["main"]
