"""The options that classify a handler's failures and encode its results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from ._errors import ResultLost
from ._payloads import decode_key, encode_key
from ._results import Codec, LostResult
from ._run import Run

ReleaseOn: TypeAlias = type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]
OnUnknown: TypeAlias = Literal["refuse", "rerun"] | Callable[[Run], Any]


class Happened(NamedTuple):
    """The return value of an `on_unknown` function which finds that the operation took effect.

    Attributes:
        result: The result to store and return. For the middleware, a `Response`.
    """

    result: Any = None


class Options(TypedDict, total=False):
    release_on: ReleaseOn
    marks_effect: bool
    on_unknown: OnUnknown
    codec: Codec | None


@dataclass(frozen=True)
class HandlerOptions:
    release_on: ReleaseOn = ()
    marks_effect: bool = False
    on_unknown: OnUnknown = "refuse"
    codec: Codec | None = None

    def __post_init__(self) -> None:
        release_on = self.release_on
        if isinstance(release_on, type) or not callable(release_on):
            classes = tuple(release_on) if isinstance(release_on, tuple | list | set) else (release_on,)
            if not all(isinstance(item, type) and issubclass(item, Exception) for item in classes):
                raise TypeError(f"release_on must be subclasses of Exception or a predicate, not {release_on!r}")
            object.__setattr__(self, "release_on", classes)
        if self.on_unknown not in ("refuse", "rerun") and not callable(self.on_unknown):
            raise ValueError(f'on_unknown must be "refuse", "rerun" or a function, not {self.on_unknown!r}')
        if not isinstance(self.marks_effect, bool):
            raise TypeError(f"marks_effect must be True or False, not {self.marks_effect!r}")
        if self.codec is not None and not all(callable(getattr(self.codec, name, None)) for name in Codec._fields):
            raise TypeError(f"codec must be a Codec(encode, decode), not {self.codec!r}")

    def with_overrides(self, options: Options) -> "HandlerOptions":
        if unknown_names := options.keys() - vars(self).keys():
            raise TypeError(f"unknown option {min(unknown_names)!r}; the options are {', '.join(vars(self))}")
        return HandlerOptions(**{**vars(self), **options}) if options else self

    def matches_release_on(self, error: BaseException) -> bool:
        # A cancellation or an interrupt can occur at any point, so it does not prove that nothing happened.
        if not isinstance(error, Exception):
            return False
        release_on: Any = self.release_on
        return isinstance(error, release_on) if isinstance(release_on, tuple) else bool(release_on(error))

    def encode_result(self, result: object) -> object:
        return result if self.codec is None else self.codec.encode(result)

    def decode_result(self, stored: Any, scope: str, key: object) -> Any:
        """Raises `ResultLost` if the result was not stored, or no longer fits the handler's annotation."""
        result = stored if self.codec is None or isinstance(stored, LostResult) else self.codec.decode(stored)
        if isinstance(result, LostResult):
            raise ResultLost(scope, decode_key(encode_key(key)), result.reason)
        return result
