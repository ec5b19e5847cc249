"""A PlatformIO library script: links the archive that fits the environment's compiler and flags."""

import re
import subprocess
import sys
from pathlib import Path

from SCons.Script import Import

Import("env", "pio_lib_builder")
environment, library_directory = globals()["env"], Path(globals()["pio_lib_builder"].path, "lib")

compiler, *flags = (str(word) for word in environment.subst_list("$CC $CFLAGS $CCFLAGS")[0])
command = [environment.WhereIs(compiler) or compiler, *flags, "-E", library_directory / "cmake/yanagi/yanagi-target.h"]
target = re.search(r'yanagi_target "(.+)"', subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)
if target is None:
    sys.exit(f"yanagi has no archive for {compiler} with {flags}. For Xtensa, use it as an ESP-IDF component.")
environment.PrependUnique(LIBPATH=[str(library_directory / target[1])], LIBS=["yanagi"])
environment.AppendUnique(LINKFLAGS=["-Wl,--gc-sections"])
