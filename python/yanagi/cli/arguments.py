from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

N = TypeVar("N", int, float)


def create_range_parser(number_type: type[N], minimum: N, maximum: N) -> Callable[[str], N]:
    """Returns an argparse type that accepts a number from `minimum` to `maximum`."""

    def parse_number(text: str) -> N:
        with suppress(ValueError):
            if minimum <= (value := number_type(text)) <= maximum:
                return value
        description = "an integer" if number_type is int else "a number"
        raise ArgumentTypeError(f"{text!r} is not {description} from {minimum:,} to {maximum:,}")

    return parse_number
