"""What an idempotent handler can learn about the protected calls within it."""

import contextlib

import pytest
from support import DRIVERS, ScriptedOperation, capture_outcome

import yanagi
from yanagi._runtime.protect import is_protected_function
from yanagi._runtime.scopes import open_scope


@pytest.mark.parametrize("drive", DRIVERS)
async def test_enclosing_scopes_record_only_writes_that_may_have_taken_effect(drive):
    policy = yanagi.Policy(retry=False)
    with open_scope() as outer, open_scope() as inner:
        await drive(policy, int, on=OSError, idempotent=True)
        await capture_outcome(drive(policy, ScriptedOperation(ConnectionRefusedError), on=OSError))
        assert outer.write_state == inner.write_state == 0
        await drive(policy, int, on=OSError)
        assert outer.write_state == inner.write_state != 0


@pytest.mark.parametrize(("outcome", "has_written"), [("success", True), ("ambiguous", True), ("transient", False)])
def test_step_loop_records_its_write(outcome, has_written):
    call = yanagi.Call(yanagi.Policy(retry=False))
    with open_scope() as scope:
        step = call.start()
        assert scope.write_state != 0
        call.report(step.attempt, outcome)
        assert (scope.write_state != 0) == has_written


def test_only_a_wrapper_without_fallback_is_a_protected_function():
    policy = yanagi.Policy()
    protected = policy.protect(on=())(int)
    assert is_protected_function(protected)
    assert not is_protected_function(policy.protect(on=(), fallback=str)(int))
    assert not is_protected_function(contextlib.contextmanager(protected))
