import re

import pytest
from drill import MAX_LATE_ERRORS, WRITER_COUNT, run_drill

import yanagi


@pytest.mark.parametrize(
    "client_name",
    ["sqlalchemy-psycopg", "sqlalchemy-asyncpg", "sqlalchemy-pymysql", "django-postgresql-pool", "django-mysql"],
)
def test_planned_failover_loses_and_duplicates_no_write(client_name):
    result = run_drill(client_name)
    assert (result.errors, result.find_lost_writes(), result.find_duplicate_writes(), result.find_partial_writes()) == (
        {},
        [],
        [],
        [],
    )
    assert result.rows.keys() == result.acknowledged.keys()
    # `make bench-failover` measures elapsed time. This checks the backoff's share of the delay.
    assert len(result.get_resume_delays()) == WRITER_COUNT and 0 < max(result.waits) <= 0.5
    assert (result.read_error_count, result.reader_reconnections) == (0, 0)


@pytest.mark.parametrize("client_name", ["sqlalchemy-psycopg", "django-mysql"])
def test_client_without_yanagi_does_not_recover(client_name):
    result = run_drill(client_name, guarded=False)
    # A pool that happens to grow reaches the new writer too, but its old connections keep failing.
    assert len(result.late_errors) >= MAX_LATE_ERRORS
    assert all(re.search("read.only", str(error)) for error in result.late_errors)


def test_crash_duplicates_no_write_and_fails_only_in_doubt_commits():
    result = run_drill("sqlalchemy-psycopg", crash=True)
    assert (result.find_duplicate_writes(), result.find_partial_writes()) == ([], [])
    assert all(yanagi.ending(error).reason == "outcome_unknown" for error in result.errors.values())
