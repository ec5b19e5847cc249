"""Estimates the memory that a `MemoryStore` holds for a result."""

import gc
import sys
import types

from .._core.idempotency import measure_plain_result

# `copy.deepcopy` shares these with the original, and through them most of the program is reachable.
_SHARED_TYPES = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


def measure_result(result: object) -> int:
    """Returns the size in bytes of `result` and of the objects that it refers to."""
    if (size := measure_plain_result(result)) is not None:
        return size
    size, pending, visited_ids = 0, [result], set()
    while pending:
        if id(item := pending.pop()) not in visited_ids and not isinstance(item, _SHARED_TYPES):
            visited_ids.add(id(item))
            size += sys.getsizeof(item, 0)
            pending += gc.get_referents(item)
            if isinstance(item, dict):  # The garbage collector skips `str` keys.
                pending += dict.keys(item)
    return size
