"""The deepest stack that a Thumb function can reach, read from its disassembly."""

import re
from dataclasses import dataclass, field
from functools import cache

LABEL = re.compile(r"^([0-9a-f]+) <(.+)>:$")
PUSH = re.compile(r"\s(v?)push(?:\.w)?\s+\{(.+)\}")
RESERVE = re.compile(r"\ssubw?(?:\.w)?\s+sp, (?:sp, )?#(\w+)|\[sp, #-(\w+)\]!")
BRANCH = re.compile(r"\sb[a-z]{0,2}(?:\.w)?\s+0x([0-9a-f]+) <")
UNBOUNDED = re.compile(r"\s(?:sub|add)(?:\.w)?\s+sp, (?:sp, )?r\d")
CALL_LOOP = re.compile(r"::advance_(minimal_)?call")


@dataclass
class Function:
    name: str
    frame: int = 0
    targets: set[int] = field(default_factory=set)


def parse_disassembly(disassembly: str) -> dict[int, Function]:
    functions: dict[int, Function] = {}
    function = Function("")
    for line in disassembly.splitlines():
        if label := LABEL.match(line):
            function = functions.setdefault(int(label[1], 16), Function(label[2]))
        elif push := PUSH.search(line):
            function.frame += (8 if push[1] else 4) * len(push[2].split(","))
        elif reserve := RESERVE.search(line):
            function.frame += int(reserve[1] or reserve[2], 0)
        elif branch := BRANCH.search(line):
            function.targets.add(int(branch[1], 16))
        elif UNBOUNDED.search(line):
            raise ValueError(f"cannot bound the frame of {function.name}: {line}")
    return functions


def find_deepest_stack(disassembly: str) -> tuple[int, list[Function]]:
    """An upper bound, since a tail call counts as a call. Lock hooks are left out."""
    functions = parse_disassembly(disassembly)
    # The dispatcher calls the selected call loop through a pointer.
    call_loops = {address for address, function in functions.items() if CALL_LOOP.search(function.name)}
    for function in functions.values():
        if function.name.endswith("::dispatch_input"):
            if not call_loops:
                raise ValueError(f"no function matches {CALL_LOOP.pattern}")
            function.targets |= call_loops

    @cache
    def find_deepest_chain(address: int) -> tuple[int, list[Function]]:
        function = functions[address]
        callees = (function.targets & functions.keys()) - {address}
        depth, rest = max(map(find_deepest_chain, callees), key=lambda found: found[0], default=(0, []))
        return function.frame + depth, [function, *rest]

    return max(map(find_deepest_chain, functions), key=lambda found: found[0])
