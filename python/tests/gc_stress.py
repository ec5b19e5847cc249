"""A pytest plugin that runs a garbage collection at almost every allocation of each test."""

import gc

import pytest


@pytest.fixture(autouse=True)
def minimal_gc_threshold():
    thresholds = gc.get_threshold()
    gc.set_threshold(1)
    yield
    gc.set_threshold(*thresholds)
