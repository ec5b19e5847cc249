"""The caller's side of an execution: calls the user's functions when the state machine requests them.

Each function returns the name of the execution's next step.
"""

import inspect
from collections.abc import Callable
from typing import Any

from ._execution import Execution


def run_execution(execution: Execution, handler: Callable[[], Any]) -> str:
    step = claim_record(execution)
    return _call_user_function(execution, handler, execution.handle_success) if step == "run_handler" else step


async def arun_execution(execution: Execution, handler: Callable[[], Any]) -> str:
    step = await aclaim_record(execution)
    return await acall_user_function(execution, handler, execution.handle_success) if step == "run_handler" else step


def claim_record(execution: Execution, convert_finding: Callable[[Any], object] = lambda finding: finding) -> str:
    """Claims the record, and calls `on_unknown` if the record was unknown."""
    if (step := execution.wait_for_step()) != "look_up":
        return step
    return _call_user_function(
        execution, _bind_lookup(execution), lambda finding: execution.handle_finding(convert_finding(finding))
    )


async def aclaim_record(
    execution: Execution, convert_finding: Callable[[Any], object] = lambda finding: finding
) -> str:
    if (step := await execution.await_step()) != "look_up":
        return step
    return await acall_user_function(
        execution, _bind_lookup(execution), lambda finding: execution.handle_finding(convert_finding(finding))
    )


def _call_user_function(execution: Execution, function: Callable[[], Any], handle_value: Callable[[Any], None]) -> str:
    try:
        with execution:
            value = reject_awaitable(function())
        handle_value(value)
    except BaseException as error:
        execution.handle_failure(error)
        execution.wait_for_step()
        raise
    return execution.wait_for_step()


async def acall_user_function(
    execution: Execution, function: Callable[[], Any], handle_value: Callable[[Any], None]
) -> str:
    try:
        with execution:
            value = await await_result(function())
        handle_value(value)
    except GeneratorExit:
        execution.stop_lease_renewal()
        raise
    except BaseException as error:
        execution.handle_failure(error)
        await execution.await_step()
        raise
    return await execution.await_step()


def _bind_lookup(execution: Execution) -> Callable[[], Any]:
    look_up: Any = execution.options.on_unknown
    return lambda: look_up(execution.run)


def reject_awaitable(result: Any) -> Any:
    """Returns `result`, unless it is lazy: its record would be done before its work had run."""
    if inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError("handler returned an awaitable to a blocking call: make it `async def`, or use arun()")
    return _reject_generator(result)


async def await_result(result: Any) -> Any:
    while inspect.isawaitable(result):
        result = await result
    return _reject_generator(result)


def _reject_generator(result: Any) -> Any:
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("handler returned a generator, whose body would run after its record is done")
    return result
