"""Flash, stack and RAM of the C library on Cortex-M. Fails if a figure on the Cortex-M4 passes its limit."""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import stack

M4, M0 = "thumbv7em-none-eabihf", "thumbv6m-none-eabi"

BACKOFF = "backoff_init_abi backoff_next"
LOOP = "config_default policy_init_abi call_start call_report call_resume call_cancel"
LRU = "lru_init_abi lru_claim lru_complete lru_release lru_abandon lru_renew"
SNAPSHOTS = "policy_snapshot policy_restore lru_snapshot lru_restore"


@dataclass
class Part:
    name: str
    functions: str
    flash_limit: int | None = None
    stack_limit: int | None = None
    # Whether its stack can be bounded: not through the attached engine's pointers, nor the parser's recursion.
    traceable: bool = True


# The goals are 400 bytes, 4 KiB and 6 KiB of flash, and 256 bytes of stack. Where one is not met,
# the limit is a little above the best figure so far. Lower it whenever that improves.
PARTS = [
    Part("Backoff with its generator", BACKOFF, 540, 256),
    Part("Minimal call loop", LOOP.replace("policy_init", "policy_init_minimal"), 4096, 400),
    Part("Call loop with the default config", LOOP, 6450, 600),
    Part("Call loop and LRU", f"{LOOP} {LRU}", 10650, 600),
    Part("Config decoder", "config_decode_abi", 3072, 512),
    Part("Call loop, LRU and snapshots", f"{LOOP} {LRU} {SNAPSHOTS}"),
    Part("Call loop and HTTP", f"{LOOP} http_request http_classify"),
    Part("Call loop and attachments", f"{LOOP} policy_attach_abi policy_take_event policy_stats", traceable=False),
    Part("Call loop and JSON parser", f"{LOOP} config_parse_abi", traceable=False),
]
RAM_LIMITS = {"policy": 256, "call": 56, "lru_slot": 64}
OBJECTS = [*RAM_LIMITS, "lru", "backoff", "breaker", "budget", "reconnect", "attachments", "seat", "endpoint_slot"]


def run_command(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def link(archive: Path, functions: str, image: Path) -> None:
    """Nothing but the archive goes in, so the image has every helper that it needs and no other code."""
    roots = [f"--require-defined=yanagi_{name}" for name in functions.split()]
    script = Path(__file__).with_name("image.ld")
    run_command("arm-none-eabi-ld", "--gc-sections", "--entry=0", "-T", script, *roots, archive, "-o", image)


def measure_flash(image: Path) -> int:
    text, data, bss = map(int, run_command("arm-none-eabi-size", image).splitlines()[1].split()[:3])
    if data or bss:
        sys.exit("the library has global state")
    return text


def measure_ram(include: Path, directory: Path) -> dict[str, int]:
    source = '#include "yanagi.h"\n' + "".join(f"yanagi_{name}_t {name};\n" for name in OBJECTS)
    run_command("arm-none-eabi-gcc", f"-I{include}", "-xc", "-c", "-", "-o", directory / "ram.o", text=source)
    symbols = map(str.split, run_command("arm-none-eabi-nm", "--print-size", directory / "ram.o").splitlines())
    return {name: int(size, 16) for _, size, _, name in symbols}


def explain(image: Path, chain: list[stack.Function]) -> str:
    listing = run_command("arm-none-eabi-nm", "--demangle", "--size-sort", "--reverse-sort", "--radix=d", image)
    sizes = [f"{int(size):6} {name[:150]}" for size, name in re.findall(r"(\d+) . (.+)", listing)]
    return "\n".join([*sizes, "deepest stack:", *(f"{step.frame:6} {step.name[:150]}" for step in chain)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the directory that holds lib/TARGET/libyanagi.a")
    parser.add_argument("--why", action="store_true", help="list what fills each limited part")
    arguments = parser.parse_args()
    objdump = Path(run_command("rustc", "--print", "target-libdir").strip()).parent / "bin/llvm-objdump"
    include = Path(__file__).parents[2] / "ffi/include"
    errors, reasons = [], []

    def format_cell(label: str, size: int, limit: int | None) -> str:
        if limit is not None and size > limit:
            errors.append(f"{label}: {size} bytes, over the limit of {limit}")
        return f"{size:,}" + (f" (limit {limit:,})" if limit else "")

    with tempfile.TemporaryDirectory() as directory:
        image = Path(directory, "image.elf")
        print(
            "| Bytes | Cortex-M4 flash | Cortex-M4 stack | Cortex-M0 flash | Cortex-M0 stack |\n|---|--:|--:|--:|--:|"
        )
        for part in PARTS:
            cells = [part.name]
            for target in (M4, M0):
                link(arguments.prefix / "lib" / target / "libyanagi.a", part.functions, image)
                limited = target == M4 and part.flash_limit is not None
                cells.append(
                    format_cell(f"{part.name}, flash", measure_flash(image), part.flash_limit if limited else None)
                )
                if not part.traceable:
                    cells.append("")
                    continue
                depth, chain = stack.find_deepest_stack(
                    run_command(objdump, "--disassemble", "--demangle", "--no-show-raw-insn", image)
                )
                cells.append(format_cell(f"{part.name}, stack", depth, part.stack_limit if limited else None))
                if limited and arguments.why:
                    reasons.append(f"\n{part.name}\n{explain(image, chain)}")
            print(f"| {' | '.join(cells)} |")
        print("\n| Object | Bytes of RAM |\n|---|--:|")
        sizes = measure_ram(include, Path(directory))
        for name in OBJECTS:
            print(f"| `yanagi_{name}_t` | {format_cell(f'yanagi_{name}_t', sizes[name], RAM_LIMITS.get(name))} |")
    print(*reasons, sep="\n", end="\n" if reasons else "")
    if errors:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
