"""Detects a `yield` inside a `with` block. Only the bytecode shows it: a context manager is not told of a `yield`."""

import dis
import functools
import itertools
import sys
from types import CodeType

from .callables import CO_ASYNC_GENERATOR

# The low bits of the argument of `RESUME` after a `yield` and a `yield from`. After an `await` they are 3.
_RESUME_AFTER_YIELD = (1, 2)


@functools.lru_cache(maxsize=256)
def has_yield_in_block(code: CodeType, enter_offset: int) -> bool:
    """Whether `code` yields in the `with` block that the instruction at `enter_offset` enters."""
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    if sys.version_info < (3, 11):
        enter = next(instruction for instruction in instructions if instruction.offset == enter_offset)
        # An async generator uses `YIELD_FROM` for `await`.
        opnames = ("YIELD_VALUE",) if code.co_flags & CO_ASYNC_GENERATOR else ("YIELD_VALUE", "YIELD_FROM")
        return enter.opname == "SETUP_WITH" and any(
            enter_offset < instruction.offset < enter.argval and instruction.opname in opnames
            for instruction in instructions
        )

    def list_handlers(offset: int) -> list[int]:
        """Returns the exception handlers that enclose `offset`, innermost first."""
        entries = vars(bytecode)["exception_entries"]
        handlers: list[int] = []
        while entry := next((entry for entry in entries if entry.start <= offset < entry.end), None):
            if (offset := entry.target) in handlers:
                break
            handlers.append(offset)
        return handlers

    # A block's handler is the only one that starts at the instruction after the call of `__enter__`.
    block_offset = next(instruction.offset for instruction in instructions if instruction.offset > enter_offset)
    block_handlers = set(list_handlers(block_offset)) - set(list_handlers(enter_offset))
    return any(
        following.opname == "RESUME"
        and (following.arg or 0) & 3 in _RESUME_AFTER_YIELD
        and block_handlers.intersection(list_handlers(instruction.offset))
        for instruction, following in itertools.pairwise(instructions)
    )
