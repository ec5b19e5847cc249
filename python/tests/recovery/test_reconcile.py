import random
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import datetime, timezone

import pytest

from yanagi.recovery import reconcile


@pytest.mark.parametrize("create_id", [int, lambda n: n << 70, lambda n: f"柳{n}", lambda n: b"%d" % n])
def test_result_equals_set_difference_for_unsorted_input(create_id):
    rng = random.Random(1)
    stage, left, right = ([create_id(rng.randrange(-500, 500)) for _ in range(700)] for _ in range(3))
    assert list(reconcile(stage, left, iter(right), before=None)) == sorted(set(stage) - set(left) - set(right))


def test_cutoff_applies_only_to_recorded_ids():
    early, cutoff, late = (datetime(2030, 1, day, tzinfo=timezone.utc) for day in (1, 2, 3))
    a, b, c, d = (uuid.UUID(int=n) for n in range(4))
    assert list(reconcile([(a, early), (b, early), (c, cutoff), (d, late)], [(b, late)], before=cutoff)) == [a]


def test_cursors_are_accepted_and_temporary_file_is_removed(tmp_path):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        missing = reconcile(db.execute("VALUES (1, 5), (2, 5)"), db.execute("VALUES (1)"), before=9, folder=tmp_path)
    assert list(missing) == [2] and not list(tmp_path.iterdir())


@pytest.mark.parametrize("binary_type", [bytearray, memoryview])
def test_binary_ids_are_not_taken_for_rows(binary_type):
    first, second = binary_type(b"t1"), binary_type(b"t2")
    assert list(reconcile([first, second], [first], before=None)) == [b"t2"]
    assert list(reconcile([(first, 1), (second, 1)], [b"t1"], before=2)) == [b"t2"]


def yield_then_fail():
    yield 1
    raise ConnectionError("cursor failed")


@pytest.mark.parametrize(
    ("inputs", "before", "message"),
    [
        (([7], ["7"]), None, "same type"),
        (([None], []), None, "an id is"),
        (([""], []), None, "1 to 4096 bytes"),
        ((["a"], ["a\n"]), None, "line ending"),
        ((["ab"], []), 5, r"\(id, time\)"),
        (([(1, datetime(2030, 1, 1))], []), datetime.now(timezone.utc), "offset-naive"),
        (([(1, float("nan"))], []), 5, "id 1 is nan"),
        (([(1, 2)], []), float("nan"), "before=nan"),
        (([1], bytearray(b"\x01")), None, "collections of ids"),
        ((iter([1]),) * 2, None, "same iterator"),
        ((["a"], "abc"), None, "collections of ids"),
        (([1],), None, "at least one successor"),
        (([1, 2], yield_then_fail()), None, "cursor failed"),
    ],
)
def test_invalid_input_raises(inputs, before, message):
    with pytest.raises((TypeError, ValueError, ConnectionError), match=message):
        reconcile(*inputs, before=before)


def test_peak_memory_is_bounded():
    """Sorts 200 MB of unsorted ids in a subprocess, to measure its peak memory."""
    program = """
import re
from yanagi.recovery import reconcile
create_ids = lambda start: (f"{n * 7919 % 100_003:06}".ljust(1000, "x") for n in range(start, 100_000))
assert [missing[:6] for missing in reconcile(create_ids(0), create_ids(2), before=None)] == ["000000", "007919"]
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 50_000
