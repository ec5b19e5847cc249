"""Each SDK's package in the release archive: its manifest is valid, and it selects the right archive."""

import json
import os
import subprocess
import sys

import kconfiglib
import pytest
from idf_component_tools.manager import ManifestManager
from platformio.package.manifest.parser import ManifestParserFactory
from platformio.package.manifest.schema import ManifestSchema

ARM, RISCV = "arm-none-eabi-gcc -mthumb", "riscv64-unknown-elf-gcc"
COMPILERS = [
    (f"{ARM} -mcpu=cortex-m0plus", "thumbv6m-none-eabi"),
    (f"{ARM} -mcpu=cortex-m23", "thumbv6m-none-eabi"),
    (f"{ARM} -mcpu=cortex-m3", "thumbv7m-none-eabi"),
    (f"{ARM} -mcpu=cortex-m4", "thumbv7em-none-eabihf"),
    (f"{ARM} -mcpu=cortex-m7 -mfloat-abi=hard", "thumbv7em-none-eabihf"),
    (f"{ARM} -mcpu=cortex-m33 -mfloat-abi=hard", "thumbv8m.main-none-eabi"),
    (f"{RISCV} -march=rv32imc -mabi=ilp32", "riscv32imc-unknown-none-elf"),
    (f"{RISCV} -march=rv32imafc -mabi=ilp32", "riscv32imac-unknown-none-elf"),
    (f"{RISCV} -march=rv32imafc -mabi=ilp32f", "riscv32imafc-unknown-none-elf"),
    (f"{RISCV} -march=rv32imafdc -mabi=ilp32d", None),
    (f"{RISCV} -march=rv32im -mabi=ilp32", None),
    (f"{ARM} -mcpu=cortex-a7", None),
]
MAIN = '#include "yanagi.h"\nconst void *_start(void) { return yanagi_config_default(); }\n'


def run_command(directory, *command, **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=directory, env=os.environ | environment, **options)


def configure_project(directory, body, *options, **environment):
    (directory / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.18)\n{body}")
    return run_command(directory, "cmake", "-S", ".", "-B", "build", *options, **environment)


def assert_target(result, expected):
    if expected is None:
        assert result.returncode != 0
        assert "no archive for" in " ".join(result.stdout.split())
    else:
        assert result.returncode == 0, result.stdout
        assert f"lib/{expected}" in result.stdout


@pytest.mark.parametrize(("compiler", "expected"), COMPILERS)
def test_find_package_selects_the_archive_under_the_pico_sdk(package, tmp_path, compiler, expected):
    """The SDK's toolchain files set the system name and the flags in this way."""
    program, flags = compiler.split(" ", 1)
    (tmp_path / "main.c").write_text(MAIN)
    result = configure_project(
        tmp_path,
        "project(firmware C)\nfind_package(yanagi REQUIRED)\nadd_executable(firmware main.c)\n"
        "target_link_libraries(firmware yanagi::yanagi -nostdlib -Wl,--fatal-warnings)",
        *("-DCMAKE_SYSTEM_NAME=PICO", "-DCMAKE_C_COMPILER_FORCED=1", f"-Dyanagi_DIR={package}/lib/cmake/yanagi"),
        *(f"-DCMAKE_C_COMPILER={program}", f"-DCMAKE_C_FLAGS_INIT={flags} -ffreestanding"),
    )
    if result.returncode == 0:
        result = run_command(tmp_path, "cmake", "--build", "build", "--verbose")
    assert_target(result, expected)


def test_find_package_rejects_linux_on_another_processor(package, tmp_path):
    options = ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=mips", f"-Dyanagi_ROOT={package}")
    assert_target(configure_project(tmp_path, "project(app C)\nfind_package(yanagi REQUIRED)", *options), None)


def test_yanagi_command_embeds_the_same_constant_on_another_host(package, tmp_path):
    (tmp_path / "policy.json").write_text('{"preset": "device"}')
    body = (
        "project(app C)\nfind_package(yanagi REQUIRED)\nadd_library(app OBJECT)\n"
        "target_link_libraries(app yanagi::yanagi)\nyanagi_embed_policy(app uplink policy.json)\n"
        "set(CMAKE_HOST_SYSTEM_NAME Darwin)\nadd_library(other OBJECT)\n"
        "target_link_libraries(other yanagi::yanagi)\nyanagi_embed_policy(other uplink policy.json)"
    )
    configure_project(tmp_path, body, f"-Dyanagi_ROOT={package}", f"-DYANAGI_COMMAND={os.environ['YANAGI_COMMAND']}")
    result = run_command(tmp_path, "cmake", "--build", "build")
    assert result.returncode == 0, result.stdout
    from_tool, from_command = ((tmp_path / f"build/{name}_uplink.c").read_text() for name in ("app", "other"))
    assert "by yanagi-embed" not in from_command
    assert from_tool.replace("yanagi-embed", "yanagi") == from_command


def test_platformio_manifest_is_valid(package):
    manifest = ManifestParserFactory.new_from_dir(str(package)).as_dict()
    assert ManifestSchema().load_manifest(manifest)["headers"] == ["yanagi.h"]


@pytest.mark.parametrize(("compiler", "expected"), [COMPILERS[3], COMPILERS[8], COMPILERS[-1]])
def test_platformio_script_links_the_archive(package, tmp_path, compiler, expected):
    """PlatformIO runs the script in SCons, with these two exports."""
    program, *flags = compiler.split()
    script = package / json.loads((package / "library.json").read_text())["build"]["extraScript"]
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "SConstruct").write_text(
        f"import os, types\nDefaultEnvironment(tools=[])\nflags = {[*flags, '-ffreestanding', '-nostdlib']}\n"
        f"env = Environment(tools=['cc', 'link'], ENV=os.environ, CC='{program}', CCFLAGS=flags, LINKFLAGS=flags)\n"
        f"SConscript('{script}', exports={{'env': env, 'pio_lib_builder': types.SimpleNamespace(path='{package}')}})\n"
        f"env.Program('firmware', 'main.c', CPPPATH=['{package}/include'])\n"
    )
    assert_target(run_command(tmp_path, sys.executable, "-m", "SCons"), expected)


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        ("CPU_CORTEX_M", "thumbv6m-none-eabi"),
        ("CPU_CORTEX_M ARMV7_M_ARMV8_M_MAINLINE", "thumbv7m-none-eabi"),
        ("CPU_CORTEX_M ARMV7_M_ARMV8_M_MAINLINE CPU_CORTEX_M7", "thumbv7em-none-eabihf"),
        ("CPU_CORTEX_M ARMV7_M_ARMV8_M_MAINLINE ARMV8_M_MAINLINE", "thumbv8m.main-none-eabi"),
        ("RISCV_ISA_EXT_M RISCV_ISA_EXT_C", "riscv32imc-unknown-none-elf"),
        ("RISCV_ISA_EXT_M RISCV_ISA_EXT_C RISCV_ISA_EXT_A", "riscv32imac-unknown-none-elf"),
        ("RISCV_ISA_EXT_M RISCV_ISA_EXT_C RISCV_ISA_EXT_A FLOAT_HARD", "riscv32imafc-unknown-none-elf"),
        ("RISCV_ISA_EXT_M RISCV_ISA_EXT_C FLOAT_HARD CPU_HAS_FPU_DOUBLE_PRECISION", ""),
        ("RISCV_ISA_EXT_M RISCV_ISA_EXT_C 64BIT", ""),
        ("XTENSA", ""),
    ],
)
def test_zephyr_kconfig_selects_the_archive(package, tmp_path, symbols, expected):
    definitions = "".join(f"config {symbol}\n\tdef_bool y\n" for symbol in symbols.split())
    (tmp_path / "Kconfig").write_text(f'{definitions}source "{package}/zephyr/Kconfig"\n')
    kconfig = kconfiglib.Kconfig(str(tmp_path / "Kconfig"))
    kconfig.syms["YANAGI"].set_value("y")
    assert not kconfig.warnings
    assert kconfig.syms["YANAGI_TARGET"].str_value == expected
    assert kconfig.syms["YANAGI"].str_value == ("y" if expected else "n")
    assert (package / "lib" / expected / "libyanagi.a").exists()


def test_esp_idf_manifest_is_valid(package):
    manifest = ManifestManager(package / "idf_component.yml", "yanagi")
    assert manifest.is_valid, manifest.validation_errors
    assert str(manifest.load().version) in os.environ["YANAGI_ARCHIVE"]


def configure_esp_idf_project(directory, package, *symbols, **environment):
    """Stands in for the two functions of ESP-IDF that the component calls."""
    body = (
        "project(firmware NONE)\nset(ESP_PLATFORM 1)\nmacro(idf_component_register)\nset(COMPONENT_LIB component)\n"
        "add_library(component INTERFACE)\nendmacro()\n"
        'function(add_prebuilt_library name path)\nmessage("${path}")\nendfunction()\n'
        f"add_subdirectory({package} yanagi)"
    )
    return configure_project(directory, body, *(f"-DCONFIG_{symbol}" for symbol in symbols), **environment)


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        (["IDF_TARGET_ARCH_RISCV=y"], "riscv32imc-unknown-none-elf"),
        (["IDF_TARGET_ARCH_RISCV=y", "SOC_CPU_HAS_FPU=y"], "riscv32imafc-unknown-none-elf"),
        (["IDF_TARGET=linux"], None),
    ],
)
def test_esp_idf_component_selects_the_archive(package, tmp_path, symbols, expected):
    assert_target(configure_esp_idf_project(tmp_path, package, *symbols), expected)


def test_esp_idf_component_builds_the_bundled_sources_for_xtensa(package, tmp_path):
    """Espressif's toolchain is replaced by a script that prints its arguments. The host's compiles the sources."""
    (tmp_path / "cargo").write_text('#!/bin/sh\necho cargo "$@"\n')
    (tmp_path / "cargo").chmod(0o755)
    symbols = ("IDF_TARGET_ARCH_XTENSA=y", "SOC_CPU_HAS_FPU=y", "IDF_TARGET=esp32s3")
    output = configure_esp_idf_project(tmp_path, package, *symbols, PATH=f"{tmp_path}:{os.environ['PATH']}").stdout
    assert "cargo +esp rustc" in output
    assert "target/xtensa-esp32s3-none-elf/small/libyanagi_ffi.a" in output
    result = run_command(tmp_path / "build/yanagi/source", "cargo", "check", "--package", "yanagi-ffi")
    assert result.returncode == 0, result.stdout
