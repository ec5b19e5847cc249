"""Wraps a function in a `def` or `async def` that has the same parameters.

The wrapper is generated from source, as `dataclasses` generates `__init__`, because frameworks inspect a function's
code object. It runs the first attempt on the native fast path, and passes every other case to the general loop.
"""

from __future__ import annotations

import functools
import sys
from types import FunctionType, MethodType

from .._core import Ending, FastPath, FirstAttempt
from .active_call import FAULT_INJECTORS, ActiveCall, CallConfig, start_call
from .callables import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS, get_code_flags
from .calls import handle_blocking_result, run_loop
from .scopes import get_scope, set_scope
from .state import GLOBAL_LISTENERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal

    Template = Literal["sync", "async", "sync_stream", "async_stream"]
    Runner = Callable[[Callable[[], Any]], Any]

# In the templates, `$` is replaced with a prefix, so that no parameter of the wrapped function shadows a name.
_PREFIX = "_yanagi_"
_FILENAME = "<yanagi.protect>"

# The built-in classifier reports only on errors and HTTP responses, so the fast path skips it for these other types.
_plain_result_types: set[type] = set()
_MAX_PLAIN_RESULT_TYPES = 256
_CLASSIFY_RESULT = "$is_plain = $type($result) in $plain_result_types or $is_plain_result($config.classify, $result)"

_SYNC_TEMPLATE = """
def create_wrapper($function, $config, $start):
    def protected({parameters}):
        $attempt = $start($get_scope())
        if $type($attempt) is not $FirstAttempt:
            if $type($attempt) is $Ending:
                raise $config.state.rejections.create_error($attempt)
            return $run_loop($start_call({call_config}, False, $attempt), $partial($function, {arguments}))
        try:
            $set_scope($attempt)
            $result = $function({arguments})
            {classify_result}
        except $BaseException as $error:
            $call = $ActiveCall({call_config}, $attempt.take_call())
            $call.handle_error($attempt, $error)
        else:
            if {result_check}$attempt.try_succeed($result):
                return $result
            $call = $ActiveCall({call_config}, $attempt.take_call())
            $handle_blocking_result($call, $attempt, $function, $result)
        return $run_loop($call, $partial($function, {arguments}))

    return protected
"""

_ASYNC_TEMPLATE = """
def create_wrapper($function, $config, $start):
    async def protected({parameters}):
        $queue = $latest_queue[0]()
        if $queue is not None and ({is_queue_loop_running}):
            $task = $get_task($queue.loop)
            $attempt = $start($get_scope(), $queue.timers, $task)
        else:
            $attempt = None
        if $type($attempt) is not $FirstAttempt:
            $task = None
            if $type($attempt) is $Ending:
                raise $config.state.rejections.create_error($attempt)
            return await $run_loop($start_call({call_config}, True, $attempt), $partial($function, {arguments}))
        $cancel_count = {cancel_count}
        try:
            $set_scope($attempt)
            $result = await $function({arguments})
            {classify_result}
        except $BaseException as $error:
            $timer = $TaskTimer($queue.timers, $attempt.deadline_ms, $attempt.timer_id, $task, $cancel_count)
            $call = $ActiveCall({call_config}, $attempt.take_call())
            $call.handle_error($attempt, $error, $timer.stop_after_error($error))
        else:
            if {result_check}$attempt.try_succeed_async($queue.timers):
                return $result
            $TaskTimer($queue.timers, $attempt.deadline_ms, $attempt.timer_id, $task, $cancel_count).stop()
            $call = $ActiveCall({call_config}, $attempt.take_call())
            $call.handle_result($attempt, $result)
        $task = None  # A failed task refers to this frame through its error's traceback.
        return await $run_loop($call, $partial($function, {arguments}))

    return protected
"""

# An async generator has no `yield from`, so the wrapper forwards each `send`, `throw` and `close` itself.
_STREAM_TEMPLATE = """
def create_wrapper($function, $config, $start):
    {async}def protected({parameters}):
        $stream = $Stream({call_config}, $partial($function, {arguments}))
        try:
            $item = {await}$stream.start()
            while not $stream.is_exhausted:
                try:
                    $value = yield $item
                except $GeneratorExit:
                    raise
                except $BaseException as $error:
                    $item = {await}$stream.throw($error)
                else:
                    $item = {await}$stream.send($value)
            return {return_value}
        finally:
            {await}$stream.close()

    return protected
"""


def protect_function(config: CallConfig, function: Any) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(protect_function(config, function.__func__))
    if not callable(function):
        raise TypeError(f"only a function can be protected, not {function!r}")
    flags = get_code_flags(function)
    is_async = bool(flags & (CO_COROUTINE | CO_ASYNC_GENERATOR))
    config = config.bind_function(function, is_async)
    template: Template = "async" if is_async else "sync"
    if flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
        config = config.replace(options=config.options.with_kept_permit())
        template = "async_stream" if is_async else "sync_stream"
    wrapper = _create_wrapper(template, config, function, *_format_signature(function))
    if type(function) is FunctionType:
        wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return functools.update_wrapper(wrapper, function)


def create_runner(config: CallConfig, is_async: bool) -> Runner:
    """Returns a wrapper whose only parameter is the function to call."""
    runner: Runner = _create_wrapper("async" if is_async else "sync", config, None, f"{_PREFIX}function", "")
    return runner


def _create_wrapper(template: Template, config: CallConfig, function: object, parameters: str, arguments: str) -> Any:
    start: Callable[..., object] = _skip_fast_path
    state, has_builtin_classifier = config.state, is_builtin_classifier(config.classify)
    # The fast path cannot run a user's classifier, read a custom clock, look up an address, compute a limit key or
    # call a store.
    if (
        template in ("sync", "async")
        and (config.classify is None or has_builtin_classifier)
        and state.own_clock is None
        and not state.addresses
        and config.limit_options is None
        and state.fleet is None
    ):
        fast_path = FastPath(state.engine, config.options, [state.listeners, GLOBAL_LISTENERS, FAULT_INJECTORS])
        start = fast_path.start_async if template == "async" else fast_path.start
    return _compile_factory(template, has_builtin_classifier, parameters, arguments)(function, config, start)


def is_protected_function(function: object) -> bool:
    """Whether `function` is itself a wrapper with no fallback, so that everything it does is part of one call."""
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is not FunctionType or function.__code__.co_filename != _FILENAME:
        return False
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells[f"{_PREFIX}config"].cell_contents.fallback is None


def is_builtin_classifier(classify: object) -> bool:
    module = sys.modules.get("yanagi._known_errors")  # It is not imported for a program that does not use it.
    return classify is not None and classify is getattr(module, "classify_error", None)


def _is_plain_result(classify: Callable[[object], object], result: object) -> bool:
    is_plain = classify(result) is None and not isinstance(result, BaseException)
    if is_plain and len(_plain_result_types) < _MAX_PLAIN_RESULT_TYPES:
        _plain_result_types.add(type(result))
    return is_plain


def _skip_fast_path(*_args: object) -> None:
    return None


def _format_signature(function: object) -> tuple[str, str]:
    """Returns the source of the wrapper's parameter list, and of the arguments that forward those parameters."""
    if type(function) is not FunctionType or not all(map(str.isidentifier, function.__code__.co_varnames)):
        return "*args, **kwargs", "*args, **kwargs"
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    variadic_names = iter(code.co_varnames[code.co_argcount + code.co_kwonlyargcount :])
    var_positional = [f"*{next(variadic_names)}"] if code.co_flags & CO_VARARGS else []
    var_keyword = [f"**{next(variadic_names)}"] if code.co_flags & CO_VARKEYWORDS else []

    parameters = [*positional, *(var_positional or (["*"] if keyword_only else [])), *keyword_only, *var_keyword]
    if code.co_posonlyargcount:
        parameters.insert(code.co_posonlyargcount, "/")
    arguments = [*positional, *var_positional, *(f"{name}={name}" for name in keyword_only), *var_keyword]
    return ", ".join(parameters), ", ".join(arguments)


@functools.lru_cache(maxsize=1024)
def _compile_factory(kind: Template, checks_result: bool, parameters: str, arguments: str) -> Callable[..., Any]:
    if kind.endswith("stream"):
        template, names = _get_stream_template(is_async=kind == "async_stream")
    else:
        template, names = _get_async_template() if kind == "async" else _get_sync_template()
    template = template.replace("{call_config}", "$config.bind_arguments({arguments})")
    template = template.replace("{classify_result}", _CLASSIFY_RESULT if checks_result else "")
    template = template.replace("{result_check}", "$is_plain and " if checks_result else "")
    names |= {
        "ActiveCall": ActiveCall,
        "BaseException": BaseException,
        "Ending": Ending,
        "FirstAttempt": FirstAttempt,
        "get_scope": get_scope,
        "is_plain_result": _is_plain_result,
        "partial": functools.partial,
        "plain_result_types": _plain_result_types,
        "set_scope": set_scope,
        "start_call": start_call,
        "type": type,
    }
    namespace = {_PREFIX + name: value for name, value in names.items()}
    namespace["__name__"] = __name__
    source = template.replace("$", _PREFIX).format(parameters=parameters, arguments=arguments)
    exec(compile(source, _FILENAME, "exec"), namespace)
    factory: Callable[..., Any] = namespace["create_wrapper"]
    return factory


def _get_sync_template() -> tuple[str, dict[str, Any]]:
    return _SYNC_TEMPLATE, {"handle_blocking_result": handle_blocking_result, "run_loop": run_loop}


def _get_stream_template(is_async: bool) -> tuple[str, dict[str, Any]]:
    from .streams import AsyncStream, BlockingStream

    template = _STREAM_TEMPLATE.replace("{return_value}", "" if is_async else "$item")
    for keyword in ("async", "await"):
        template = template.replace(f"{{{keyword}}}", f"{keyword} " if is_async else "")
    return template, {"GeneratorExit": GeneratorExit, "Stream": AsyncStream if is_async else BlockingStream}


def _get_async_template() -> tuple[str, dict[str, Any]]:
    """Specializes the template for this version of asyncio, which a blocking program should not import."""
    import asyncio
    import threading

    from .async_calls import run_async_loop
    from .timers import HAS_CANCEL_COUNT, LATEST_QUEUE, TaskTimer

    get_task: Callable[..., object] = asyncio.current_task
    is_queue_loop_running = "$get_running_loop() is $queue.loop"
    if sys.version_info < (3, 12):
        # Here `get_running_loop` makes a system call and `current_task` is written in Python, which together cost as
        # much as the rest of a call. These versions get only security fixes, so their private names are stable.
        get_task = vars(asyncio.tasks)["_current_tasks"].get
        is_queue_loop_running = (
            f"$queue.has_thread_id and $queue.loop._thread_id == $get_ident() or {is_queue_loop_running}"
        )
    template = _ASYNC_TEMPLATE.replace("{is_queue_loop_running}", is_queue_loop_running)
    return template.replace("{cancel_count}", "$task.cancelling()" if HAS_CANCEL_COUNT else "0"), {
        "TaskTimer": TaskTimer,
        "get_ident": threading.get_ident,
        "get_running_loop": asyncio._get_running_loop,  # The exported variant that returns None instead of raising.
        "get_task": get_task,
        "run_loop": run_async_loop,
        "latest_queue": LATEST_QUEUE,
    }
