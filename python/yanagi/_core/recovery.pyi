import os
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, Literal, TypeAlias, final

_Duration: TypeAlias = str | timedelta | None
_Stored: TypeAlias = bytes | None
_Reading: TypeAlias = tuple[str, bool, str, str, int, int | None]

@final
class Gate:
    def __new__(cls, lease: str | timedelta | None, clock: Any) -> Gate: ...
    def now(self) -> int: ...
    def role(self) -> tuple[Literal["standby", "waiting", "active"], float]: ...
    def record(self, on: bool | None, asked: int) -> float: ...

@final
class Missing:
    def __iter__(self) -> Missing: ...
    def __next__(self) -> Any: ...

def reconcile(
    recorded: Iterable[Any], /, *successors: Iterable[Any], before: Any, folder: str | os.PathLike[str] | None = None
) -> Iterator[Any]: ...

@final
class Order:
    @property
    def instance(self) -> str: ...

@final
class Rules:
    def __new__(
        cls,
        cluster: str,
        min_readers: int | None,
        deadline: _Duration,
        lease: _Duration,
        grace: _Duration,
        clear_for: _Duration,
        dry_run: bool,
    ) -> Rules: ...
    @property
    def key(self) -> bytes: ...
    def advance(
        self, stored: _Stored, now: int, readings: list[_Reading]
    ) -> tuple[_Stored, tuple[Order | None, list[tuple[str, str]]]]: ...
    def stands(self, order: Order, readings: list[_Reading], now: int) -> bool: ...
    @staticmethod
    def alarm(stored: _Stored, instance: str) -> tuple[_Stored, object]: ...
    @staticmethod
    def report(stored: _Stored, order: Order, sent: bool) -> tuple[_Stored, object]: ...
    @staticmethod
    def told(stored: _Stored, instance: str, reason: str) -> tuple[_Stored, object]: ...
    @staticmethod
    def reset(stored: _Stored, instance: str) -> tuple[_Stored, bool]: ...
    @staticmethod
    def escalations(stored: _Stored) -> list[tuple[str, str, str]]: ...
    @staticmethod
    def episodes(stored: _Stored) -> list[tuple[str, str]]: ...
