"""Runs the call tests on the sdist and on the wheels for other platforms, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CALL_TESTS = [f"test_{name}.py" for name in ("asyncio", "breaker", "calls", "deadline", "decorator_protocol")]
TEST_REQUIREMENTS = [line for line in (ROOT / "python/requirements/tools.txt").read_text().split() if "pytest" in line]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("pattern", "python", "platform"),
    [
        ("yanagi-[0-9]*.tar.gz", sys.executable, "x86_64-unknown-linux-gnu"),
        ("*manylinux*aarch64.whl", os.environ["ARM64_PYTHON"], "aarch64-manylinux2014"),
        ("*musllinux*x86_64.whl", os.environ["MUSL_PYTHON"], "x86_64-unknown-linux-musl"),
    ],
    ids=["sdist", "arm64", "musl"],
)
def test_call_tests_pass_on_installed_package(tmp_path, pattern, python, platform):
    (package,) = Path(os.environ["YANAGI_DIST"]).glob(pattern)
    site_packages = tmp_path / "site-packages"
    install = [os.environ["YANAGI_UV"], "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run(
        [*install, "--python-platform", platform, "--target", site_packages, package, *TEST_REQUIREMENTS], check=True
    )
    for name in [*CALL_TESTS, "support.py"]:
        shutil.copy(ROOT / "python/tests" / name, tmp_path)
    # Without -S, the checkout's own environment would be importable.
    command = [*python.split(), "-S", "-m", "pytest", "--quiet", "--asyncio-mode=auto", "--timeout=120"]
    subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(site_packages)}, check=True)
