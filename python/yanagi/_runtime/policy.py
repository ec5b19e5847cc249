"""The public `Policy` class."""

from __future__ import annotations

import functools
import os
import weakref
from collections import OrderedDict

from .._core import MAX_DOCUMENT_LEN, Engine, Settings, parse_origin
from .attempts import Attempts
from .callables import validate_plain_function
from .clocks import resolve_clock, validate_clock
from .direct_calls import DirectCalls
from .endpoints import Endpoint, pop_endpoints, to_native_endpoints
from .options import create_call_config
from .protect import protect_function
from .state import GLOBAL_LISTENERS, PolicyState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Mapping
    from typing import Any, TypeAlias, TypeVar

    from typing_extensions import Unpack

    from .._core import _Duration, _Stats
    from ..events import Clock, Listener, State, Subscription
    from ..settings import EndpointsSettings, LoadedSettings, PolicySettings, _CommonSettings
    from ..stores import Store
    from .active_call import Classifier, On
    from .limits import Cost, LimitKey
    from .options import PollOptions, RunOptions
    from .polling import Poller
    from .probing import Probing

    Result = TypeVar("Result")
    Function = TypeVar("Function", bound=Callable[..., Any])
    Document: TypeAlias = "PolicySettings | LoadedSettings | str | bytes | Policy"

    class SectionKeywords(_CommonSettings, total=False):
        endpoints: EndpointsSettings | LoadedSettings | EndpointList

    class PolicyKeywords(SectionKeywords, total=False):
        name: str

    # Not `Collection`, which would match a dict that has a misspelled key.
    EndpointList: TypeAlias = list[Any] | tuple[Any, ...] | set[Any] | frozenset[Any]


# Bounds the cost of adding an origin while most origins have calls in progress.
_MAX_SKIPPED_ORIGINS = 8
# Every policy by id, for health checks and metrics.
LIVE_POLICIES: weakref.WeakValueDictionary[int, Policy] = weakref.WeakValueDictionary()


def _reject_positional_arguments(protect: Function) -> Function:
    """Explains `@policy.protect` without parentheses, and keeps `*args` out of the method's signature."""

    @functools.wraps(protect)
    def call_protect(self: Policy, *args: object, **options: object) -> object:
        if args:
            raise TypeError(
                f"protect() takes no positional argument, got {args[0]!r}; "
                "specify which errors are safe to retry, as in @policy.protect(on=ConnectionError)"
            )
        return protect(self, **options)

    return call_protect  # type: ignore[return-value]


class Policy:
    """The health of one dependency, and the rules for calling it.

    Create one for each dependency, and share it between threads and tasks. A duration is passed as a `timedelta` or as
    text with a unit, such as "250ms", and is returned as seconds.

    Args:
        document: The settings, as a mapping, JSON text or another policy. To read a file, use `Policy.load`.
        seed: Makes the jitter reproducible. The default is random.
        clock: Replaces the system clock, as in a test.
        env_prefix: With "STOCK_POLICY_", variables such as STOCK_POLICY_RETRY_MAX_ATTEMPTS override the document and
            the keywords. By default no variable is read.
        store: One of `yanagi.stores`. All policies of the same `name` in that store, in any process, share one breaker,
            rate limit and pause. A call never fails because the store does.
        store_timeout: The maximum time that a call waits for `store`. The default is 50 ms.
        **sections: The top-level keys of `yanagi.settings.PolicySettings`, such as `name` or `retry`. They override
            `document`. `endpoints` may also be a list of up to 32 addresses or `Endpoint` objects.

    Raises:
        ConfigError: A key is unknown, a value is out of range, or two values conflict.
        TypeError: `document` is a path, or `store_timeout` is given without `store`.
    """

    def __init__(
        self,
        document: Document | None = None,
        /,
        *,
        seed: int | None = None,
        clock: Clock | None = None,
        env_prefix: str | None = None,
        store: Store | None = None,
        store_timeout: _Duration | None = None,
        **sections: Unpack[PolicyKeywords],
    ) -> None:
        endpoints = pop_endpoints(sections) or ()
        settings = amend_settings(Settings(), document, sections)
        if env_prefix is not None:
            from .documents import apply_environment

            settings = apply_environment(settings, env_prefix)
        engine = Engine(settings, seed, to_native_endpoints(endpoints))
        addresses = tuple(endpoint.address for endpoint in endpoints)
        self._initialize(PolicyState(settings, engine, validate_clock(clock), addresses, [], None), seed, endpoints)
        if store is not None:
            from .._fleet.host import create_fleet

            self._state.fleet = create_fleet(engine, settings.name, store, store_timeout, clock)
        elif store_timeout is not None:
            raise TypeError(f"store_timeout: got {store_timeout!r}, but the policy has no store")
        LIVE_POLICIES[id(self)] = self

    def _initialize(self, state: PolicyState, seed: int | None, endpoints: tuple[Endpoint, ...]) -> None:
        self._state = state
        self._direct_calls = DirectCalls(state)
        self._seed = seed
        self._endpoints = endpoints
        # The policy of each origin that an HTTP client has called, least recently used first.
        self._origins: OrderedDict[str, Policy] = OrderedDict()

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        /,
        *,
        seed: int | None = None,
        clock: Clock | None = None,
        env_prefix: str | None = None,
        store: Store | None = None,
        store_timeout: _Duration | None = None,
        **sections: Unpack[PolicyKeywords],
    ) -> Policy:
        """Creates a policy from a file.

        Args:
            path: A JSON file, or a TOML file whose name ends in `.toml`. On Python 3.10, TOML requires `yanagi[toml]`.
            seed: Makes the jitter reproducible. The default is random.
            clock: Replaces the system clock, as in a test.
            env_prefix: The prefix of the environment variables that override the file and the keywords.
            store: The store through which processes share the policy's state, as for `Policy`.
            store_timeout: The maximum time that a call waits for `store`. The default is 50 ms.
            **sections: The top-level keys of `yanagi.settings.PolicySettings`, such as `name` or `retry`. They override
                the file.

        Returns:
            The new policy.

        Raises:
            ConfigError: The file has a syntax error or an invalid setting, or is larger than 64 KiB.
            OSError: The file cannot be read.
        """
        from .documents import is_toml_path, parse_toml

        with open(os.fspath(path), "rb") as file:
            data = file.read(MAX_DOCUMENT_LEN + 1)  # One more byte is enough to detect an oversized file.
        document = parse_toml(data) if is_toml_path(os.fspath(path)) else data
        return Policy(
            document,
            seed=seed,
            clock=clock,
            env_prefix=env_prefix,
            store=store,
            store_timeout=store_timeout,
            **sections,
        )

    def derive(
        self,
        name: str,
        overrides: Document | None = None,
        /,
        *,
        seed: int | None = None,
        **sections: Unpack[SectionKeywords],
    ) -> Policy:
        """Creates a policy that has this one's settings, clock, endpoints and store, but fresh state.

        Args:
            name: The new policy's name.
            overrides: The settings to change, as a mapping or JSON text.
            seed: Makes the jitter reproducible. The default is this policy's seed.
            **sections: The sections of `yanagi.settings.PolicySettings`, such as `retry`. They override `overrides`.

        Returns:
            The new policy.

        Raises:
            ConfigError: A key is unknown, a value is out of range, or two values conflict.
        """
        endpoints = pop_endpoints(sections)
        settings = amend_settings(self._state.settings, overrides, {**sections, "name": name})
        return Policy(
            settings,  # type: ignore[arg-type]
            seed=self._seed if seed is None else seed,
            clock=self._state.own_clock,
            endpoints=self._endpoints if endpoints is None else endpoints,
            **self._get_store_options(),
        )

    @_reject_positional_arguments
    def protect(
        self,
        *,
        on: On | None = None,
        classify: Classifier | None = None,
        idempotent: bool = False,
        read_only: bool = False,
        fallback: Callable[..., Any] | None = None,
        timeout: _Duration | None = None,
        cost: Cost = None,
        limit_key: LimitKey = None,
    ) -> Callable[[Function], Function]:
        """Creates a decorator that runs a function or generator, plain or async, under this policy.

        The decorated function returns or raises what its last attempt did, or raises `Rejected` if there was no
        attempt. An async attempt is cancelled at its timeout. Blocking code cannot be, so pass it `yanagi.remaining()`.
        A generator is retried until its first item, and never after it.

        Args:
            on: The errors that are safe to retry, as exception classes or a predicate. Any other error is permanent. A
                timeout is safe to retry only if its own class is listed.
            classify: Instead of `on`, a function that maps each result or error to an outcome, a `Report` or None. None
                means success for a result, and permanent for an error.
            idempotent: Allows a retry after an attempt that may have taken effect, and allows hedging. Without `on` or
                `classify`, such a call uses `yanagi.classify_error`.
            read_only: Allows a read-only endpoint to serve the call.
            fallback: Receives the last error, failed result or rejection, and returns the call's result. It is not
                called after a permanent error or a cancellation. If it has further parameters, it also receives the
                call's arguments. A call that has a fallback does not wait for an open breaker, unless its attempts are
                unlimited.
            timeout: Limits the call, with its retries. It cannot extend the policy's timeouts.
            cost: What each attempt is charged against `rate.cost_limit`, or a function of the call's arguments that
                returns it. The default is 1. A call whose cost exceeds that limit raises `ValueError`.
            limit_key: Identifies a tenant that has its own concurrency, rate and cost limits, or is a function of the
                call's arguments that returns such a key.

        Returns:
            A decorator, whose result has the same parameters as the function that it wraps.

        Raises:
            TypeError: An option is invalid, or a call that is not idempotent has neither `on` nor `classify`.
        """
        options = {"on": on, "classify": classify, "idempotent": idempotent, "read_only": read_only}
        limits = {"cost": cost, "limit_key": limit_key}
        config = create_call_config(self, {**options, **limits, "fallback": fallback, "timeout": timeout})
        return functools.partial(protect_function, config)

    def attempts(
        self,
        *,
        on: On | None = None,
        classify: Classifier | None = None,
        idempotent: bool = False,
        read_only: bool = False,
        timeout: _Duration | None = None,
        cost: float | None = None,
        limit_key: str | int | None = None,
    ) -> Attempts:
        """Protects a block of code. Run each attempt in a `with` block, inside `for` or `async for`.

            for attempt in policy.attempts(on=ConnectionError):
                with attempt:
                    send_request()

        The loop ends after a success. Otherwise it raises the last attempt's error, or `Rejected` if there was no
        attempt.

        Args:
            on: The errors that are safe to retry, as exception classes or a predicate. Any other error is permanent. A
                timeout is safe to retry only if its own class is listed.
            classify: Instead of `on`, a function that maps each result or error to an outcome, a `Report` or None. None
                means success for a result, and permanent for an error. It receives `attempt.result` as the result.
            idempotent: Allows a retry after an attempt that may have taken effect. Without `on` or `classify`, such a
                call uses `yanagi.classify_error`.
            read_only: Allows a read-only endpoint to serve the call.
            timeout: Limits the call, with its retries. It cannot extend the policy's timeouts.
            cost: What each attempt is charged against `rate.cost_limit`. The default is 1.
            limit_key: Identifies a tenant that has its own concurrency, rate and cost limits.

        Returns:
            An iterable of `Attempt` objects. Each loop over it is one call.

        Raises:
            TypeError: An option is invalid, or a call that is not idempotent has neither `on` nor `classify`.
        """
        options = {"on": on, "classify": classify, "idempotent": idempotent, "read_only": read_only}
        config = create_call_config(self, {**options, "timeout": timeout, "cost": cost, "limit_key": limit_key})
        return Attempts(config.bind_arguments())

    def run(self, function: Callable[[], Result], /, **options: Unpack[RunOptions]) -> Result:
        """Calls a blocking function under this policy.

        Args:
            function: One attempt. It takes no arguments.

        Keyword Args:
            on: The errors that are safe to retry, as exception classes or a predicate. Any other error is permanent. A
                timeout is safe to retry only if its own class is listed.
            classify: Instead of `on`, a function that maps each result or error to an outcome, a `Report` or None. None
                means success for a result, and permanent for an error.
            idempotent: Allows a retry after an attempt that may have taken effect, and allows hedging. Without `on` or
                `classify`, such a call uses `yanagi.classify_error`.
            read_only: Allows a read-only endpoint to serve the call.
            fallback: Receives the last error, failed result or rejection, and returns the call's result. It is not
                called after a permanent error or a cancellation.
            timeout: Limits the call, with its retries. It cannot extend the policy's timeouts.
            cost: What each attempt is charged against `rate.cost_limit`. The default is 1.
            limit_key: Identifies a tenant that has its own concurrency, rate and cost limits.

        Returns:
            The result of the last attempt, or of `fallback`.

        Raises:
            Rejected: There was no attempt.
            TypeError: An option is invalid, or `function` is async or a generator.
            Exception: The error of the last attempt.
        """
        result: Result = self._direct_calls.bind_call(function, options, False)()
        return result

    async def arun(self, function: Callable[[], Awaitable[Result]], /, **options: Unpack[RunOptions]) -> Result:
        """Calls an async function under this policy, on asyncio.

        Args:
            function: Takes no arguments, and returns a new awaitable for each attempt.

        Keyword Args:
            on: The errors that are safe to retry, as exception classes or a predicate. Any other error is permanent. A
                timeout is safe to retry only if its own class is listed.
            classify: Instead of `on`, a function that maps each result or error to an outcome, a `Report` or None. None
                means success for a result, and permanent for an error.
            idempotent: Allows a retry after an attempt that may have taken effect, and allows hedging. Without `on` or
                `classify`, such a call uses `yanagi.classify_error`.
            read_only: Allows a read-only endpoint to serve the call.
            fallback: Receives the last error, failed result or rejection, and returns the call's result. It is not
                called after a permanent error or a cancellation.
            timeout: Limits the call, with its retries. It cannot extend the policy's timeouts.
            cost: What each attempt is charged against `rate.cost_limit`. The default is 1.
            limit_key: Identifies a tenant that has its own concurrency, rate and cost limits.

        Returns:
            The result of the last attempt, or of `fallback`.

        Raises:
            Rejected: There was no attempt.
            TimeoutError: The last attempt was cancelled at its timeout.
            TypeError: An option is invalid, or `function` is a generator or returns no awaitable.
            Exception: The error of the last attempt.
        """
        result: Result = await self._direct_calls.bind_call(function, options, True)()
        return result

    def poll_until(
        self,
        function: Callable[[], Result],
        predicate: Callable[[Result], object],
        *,
        interval: _Duration = "1s",
        timeout: _Duration | None,
        **options: Unpack[PollOptions],
    ) -> Result:
        """Calls a blocking function under this policy until its result is final.

        Args:
            function: One poll. Each is a protected call, with its own retries and timeouts.
            predicate: Whether a result is final. Any other result is a success for the breaker and the budget.
            interval: The wait after each result that is not final.
            timeout: Limits all the polls together. With None, only an enclosing deadline does.

        Keyword Args:
            on: The errors that are safe to retry, as for `protect`.
            classify: Instead of `on`, a function that classifies each result or error, as for `protect`.
            idempotent: Allows a retry after an attempt that may have taken effect. The default is True.
            read_only: Allows a read-only endpoint to serve the call.
            fallback: Receives the cause of a failed poll, and returns its result. Return one that is not final to
                continue.
            cost: What each attempt is charged against `rate.cost_limit`. The default is 1.
            limit_key: Identifies a tenant that has its own concurrency, rate and cost limits.

        Returns:
            The first result for which `predicate` is true.

        Raises:
            TimeoutError: `timeout` or an enclosing deadline leaves no time for another poll.
            Rejected: The policy rejected a poll.
            Exception: The error of a poll that failed, or of `predicate`.
        """
        poll = self._direct_calls.bind_call(function, {"idempotent": True, **options}, False)
        result: Result = self._create_poller(predicate, interval, timeout).run(poll)
        return result

    async def apoll_until(
        self,
        function: Callable[[], Awaitable[Result]],
        predicate: Callable[[Result], object],
        *,
        interval: _Duration = "1s",
        timeout: _Duration | None,
        **options: Unpack[PollOptions],
    ) -> Result:
        """Calls an async function under this policy until its result is final.

        Args:
            function: Returns a new awaitable for each attempt. Each poll has its own retries and timeouts.
            predicate: A plain function that returns whether a result is final.
            interval: The wait after each result that is not final.
            timeout: Limits all the polls together. With None, only an enclosing deadline does.

        Keyword Args:
            on: The errors that are safe to retry, as for `protect`.
            classify: Instead of `on`, a function that classifies each result or error, as for `protect`.
            idempotent: Allows a retry after an attempt that may have taken effect. The default is True.
            read_only: Allows a read-only endpoint to serve the call.
            fallback: Receives the cause of a failed poll, and returns its result. Return one that is not final to
                continue.
            cost: What each attempt is charged against `rate.cost_limit`. The default is 1.
            limit_key: Identifies a tenant that has its own concurrency, rate and cost limits.

        Returns:
            The first result for which `predicate` is true.

        Raises:
            TimeoutError: `timeout` or an enclosing deadline leaves no time for another poll.
            Rejected: The policy rejected a poll.
            Exception: The error of a poll that failed, or of `predicate`.
        """
        poll = self._direct_calls.bind_call(function, {"idempotent": True, **options}, True)
        result: Result = await self._create_poller(predicate, interval, timeout).arun(poll)
        return result

    def probing(self, check: Callable[[Any], object]) -> Probing:
        """Probes the health of each endpoint, every `endpoints.probe_every`, within a `with` or `async with` block.

        Args:
            check: Receives an endpoint's address. The probe fails if it raises, returns False, or is still running when
                the next one is due. `with` runs it on a thread. `async with` runs it in a task, and it may then be
                async.

        Returns:
            The context manager.

        Raises:
            ValueError: The policy has no endpoints.
            TypeError: `check` is not callable.
        """
        from .probing import Probing

        return Probing(self._state, check)

    def listen(self, listener: Listener) -> Subscription:
        """Subscribes to the events of this policy and of its origins.

        Args:
            listener: A plain function of one `Event`. It runs synchronously, with no lock held. If it raises, the error
                goes to `sys.unraisablehook` and the call continues.

        Returns:
            The subscription. Close it to remove the listener.

        Raises:
            TypeError: `listener` is async or not callable.
        """
        return _subscribe(self._state.listeners, listener)

    @property
    def name(self) -> str:
        """The name of the dependency, which appears in errors, events and logs."""
        return self._state.settings.name

    @property
    def fingerprint(self) -> str:
        """A digest of the effective settings, without the name. It is the same in every language of one release."""
        return self._state.settings.fingerprint

    @property
    def endpoints(self) -> tuple[Endpoint, ...]:
        """The endpoints among which attempts are distributed. It is empty by default."""
        return self._endpoints

    @property
    def state(self) -> State:
        """The state of the breaker: "closed", "open" or "half_open". With several origins, the least healthy one's."""
        return self._state.engine.get_breaker_state(self._list_origin_engines(), self._state.read_clock_ms())

    @property
    def _clock(self) -> Clock | None:
        return resolve_clock(self._state.own_clock)

    def settings(self) -> dict[str, Any]:
        """Returns every effective setting, as a document that loads to the same fingerprint."""
        import json

        document: dict[str, Any] = json.loads(self._state.settings.to_json())
        return document

    def stats(self) -> _Stats:
        """Reads the policy's counters and gauges, combined over its origins.

        Returns:
            A dict with the counts of `calls`, `attempts`, `retries`, `hedges`, `successes`, `failures`, `rejections`
            and `breaker_openings`; `endings`, the count of each end reason that has occurred; `budget`, the tokens
            left; `in_progress`, `queued` and `limit`, of the concurrency limit; and `endpoints`, each with its
            `address`, whether it is `up`, and its `load`.
        """
        state, now_ms = self._state, self._state.read_clock_ms()
        stats = state.engine.get_stats(self._list_origin_engines(), now_ms)
        stats["endpoints"] = [
            {"address": address, "up": is_up, "load": load}
            for address, (is_up, load) in zip(state.addresses, state.engine.get_endpoint_stats(now_ms), strict=True)
        ]
        return stats

    def for_origin(self, url: str) -> Policy:
        """Finds or creates the policy with which the HTTP clients track the health of one origin.

        Args:
            url: Any URL of that origin.

        Returns:
            A policy that has this one's settings and listeners, and its own breaker, budget and limits.

        Raises:
            ValueError: `url` is not an http or https URL with an ASCII host.
        """
        if parse_origin(url) is None:  # The message omits the URL, which may contain credentials.
            raise ValueError("url: expected an http or https URL with an ASCII host")
        return get_origin_policy(self, url)

    def open(self) -> None:
        """Opens the breaker and holds it open until `reset()`. With a store, it does so in every process."""
        self._send_command(is_open=True)

    def reset(self) -> None:
        """Closes the breaker and clears its statistics. With a store, it does so in every process."""
        self._send_command(is_open=False)

    def reconfigure(self, document: Document | None = None, /, **sections: Unpack[PolicyKeywords]) -> None:
        """Changes the settings, and preserves the policy's health.

        Calls in progress keep their deadlines, and follow the new settings from their next step.

        Args:
            document: Replaces all the settings, but keeps the name unless it has one. Without it, the keywords amend
                the current settings.
            **sections: The top-level keys of `yanagi.settings.PolicySettings`, such as `name` or `retry`.

        Raises:
            ConfigError: A key is unknown, a value is out of range, or two values conflict.
            ValueError: The policy has a store, and `name` would change.
        """
        base = self._state.settings if document is None else Settings().amend(None, {"name": self.name})
        settings = amend_settings(base, document, sections)
        if self._state.fleet is not None and settings.name != self.name:
            raise ValueError(f"name: a policy with a store cannot change from {self.name!r} to {settings.name!r}")
        self._update_states(lambda state: state.reconfigure(settings))

    def snapshot(self) -> bytes:
        """Returns the state of the breaker, budget and random generator, as bytes that every language can restore.

        It does not include the origins of HTTP clients. Take their snapshots from `for_origin`.
        """
        return self._state.engine.save_snapshot(self._state.read_clock_ms())

    def restore(self, snapshot: bytes | bytearray, elapsed: _Duration) -> None:
        """Restores the state that `snapshot` returned, as after a restart.

        Args:
            snapshot: The bytes of the snapshot.
            elapsed: The time since it was taken.

        Raises:
            ValueError: `snapshot` is invalid. Nothing changes.
        """
        self._state.engine.restore_snapshot(snapshot, elapsed, self._state.read_clock_ms())
        self._state.dispatch_events()

    def next_probe(self) -> tuple[int | None, float | None]:
        """Schedules health probes, for a program that runs them without `probing`.

        Returns:
            `(index, None)` if the endpoint at `index` is due: probe it, and call `record_probe`. Otherwise `(None,
            seconds)` until the next one is due, where `seconds` is None if there are no endpoints.
        """
        return self._state.poll_probe()

    def record_probe(self, index: int, healthy: bool) -> None:
        """Records the result of a health probe.

        Args:
            index: The endpoint's index in `endpoints`.
            healthy: Whether the probe succeeded.

        Raises:
            IndexError: There is no endpoint at `index`.
        """
        if not 0 <= index < len(self._endpoints):
            raise IndexError(f"index: {index} is out of range for {len(self._endpoints)} endpoints")
        self._state.record_probe(index, healthy)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled policy keeps its settings, and starts with fresh state."""
        options = {"seed": self._seed, "clock": self._state.own_clock, "endpoints": self._endpoints}
        options |= self._get_store_options()
        return functools.partial(Policy, **options), (self._state.settings.to_json(),)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f'<yanagi.Policy "{self.name}" {self.fingerprint}>'

    def _create_poller(
        self, predicate: Callable[[Any], object], interval: _Duration, timeout: _Duration | None
    ) -> Poller:
        from .polling import Poller

        return Poller(self._state, predicate, interval, timeout)

    def _get_store_options(self) -> dict[str, Any]:
        fleet = self._state.fleet
        return {} if fleet is None else {"store": fleet.store, "store_timeout": fleet.store_timeout}

    def _send_command(self, is_open: bool) -> None:
        self._update_states(lambda state: state.send_command(is_open))
        if self._state.fleet is not None:
            self._state.fleet.flush()

    def _list_origin_engines(self) -> list[Engine]:
        return [policy._state.engine for policy in list(dict.values(self._origins))]

    def _update_states(self, update: Callable[[PolicyState], None]) -> None:
        # Update this policy before listing its origins: an origin that is added in between copies from it.
        update(self._state)
        self._state.dispatch_events()
        for policy in list(dict.values(self._origins)):
            update(policy._state)
            policy._state.dispatch_events()

    def _add_origin(self, origin: str) -> Policy:
        state, settings = self._state, self._state.settings
        engine, policy = state.engine.create_origin_engine(), Policy.__new__(Policy)
        policy._initialize(PolicyState(settings, engine, state.own_clock, (), state.listeners, origin), self._seed, ())
        if state.fleet is not None:
            policy._state.fleet = state.fleet.create_for_origin(engine, origin)
        policy = self._origins.setdefault(origin, policy)
        # Another thread may have called `open` or `reconfigure` since the engine was created.
        if state.engine.is_held_open:
            policy._state.send_command(is_open=True)
        if state.settings is not settings:
            policy._state.reconfigure(state.settings)
        self._evict_origins(origin)
        return policy

    def _evict_origins(self, new_origin: str) -> None:
        """Keeps an origin whose limits are in use, because a replacement would start with none of them used."""
        state, skipped_count = self._state, 0
        while len(self._origins) > state.settings.max_origins and skipped_count < _MAX_SKIPPED_ORIGINS:
            now_ms = state.read_clock_ms()
            try:
                origin, policy = next(iter(self._origins.items()))
                if origin == new_origin or policy._state.engine.has_active_limits(now_ms):
                    skipped_count += 1
                    self._origins.move_to_end(origin)
                    continue
                del self._origins[origin]
            except (KeyError, RuntimeError, StopIteration):  # Another thread has changed the table.
                continue
            state.engine.add_evicted_origin(policy._state.engine)


def listen(listener: Listener) -> Subscription:
    """Subscribes to the events of every policy, including those created later.

    Args:
        listener: A plain function of one `Event`. It runs synchronously, with no lock held. If it raises, the error
            goes to `sys.unraisablehook` and the call continues.

    Returns:
        The subscription. Close it to remove the listener.

    Raises:
        TypeError: `listener` is async or not callable.
    """
    return _subscribe(GLOBAL_LISTENERS, listener)


def _subscribe(listeners: list[Listener], listener: Listener) -> Subscription:
    from ..events import Subscription

    validate_plain_function(listener, "listener", "one event")
    return Subscription(listeners, listener)


def amend_settings(
    base: Settings, document: Document | None, keys: Mapping[str, object], section: str = ""
) -> Settings:
    return base.amend(document._state.settings if isinstance(document, Policy) else document, dict(keys), section)


def get_settings(policy: Policy) -> Settings:
    return policy._state.settings


def get_origin_policy(policy: Policy, url: str) -> Policy:
    """Returns the policy for the origin of `url`, or `policy` itself if `url` has no HTTP origin."""
    origin = parse_origin(url)
    if origin is None or policy._state.origin is not None:
        return policy
    try:
        policy._origins.move_to_end(origin)
        return policy._origins[origin]
    except KeyError:
        pass
    return policy._add_origin(origin)
