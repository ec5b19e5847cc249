"""The fixtures of `yanagi.testing`, which pytest loads through an entry point."""

from collections.abc import Iterator

import pytest

from . import testing


@pytest.fixture
def yanagi_clock() -> Iterator[testing.VirtualClock]:
    """Resets and seeds every policy, and runs it on this virtual clock."""
    with testing.virtual_clock() as clock:
        yield clock


@pytest.fixture
def yanagi_no_wait() -> Iterator[testing.VirtualClock]:
    """Resets and seeds every policy, and runs it in real time with its waits skipped."""
    with testing.no_wait() as clock:
        yield clock
