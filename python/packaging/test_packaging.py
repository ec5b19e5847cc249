"""The package as users install it, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from server import Server, build_responder, wait_for_disconnect
from support import wait_until

PACKAGE = Path(__file__).parents[1]
WHEEL = Path(os.environ["YANAGI_WHEEL"])
SMOKE_TEST = """
import yanagi
assert "site-packages" in yanagi.__file__
failures = [OSError()]

@yanagi.Policy(retry={"base": "1ms"}).protect(on=OSError)
def flaky():
    if failures:
        raise failures.pop()
    return yanagi.current_attempt().number

print(flaky())
"""


def run_command(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def get_pinned_requirements(*names):
    lines = [line for path in PACKAGE.glob("requirements/*.txt") for line in path.read_text().split()]
    return [line for line in lines if line.split("==")[0] in names]


def create_environment(directory, *packages, python=sys.executable):
    uv = os.environ["YANAGI_UV"]
    run_command(uv, "venv", "--quiet", "--python", python, directory / "venv")
    run_command(uv, "pip", "install", "--quiet", "--python", directory / "venv", *packages)
    return directory / "venv/bin/python"


def test_wheel_is_typed_abi3_and_manylinux():
    assert "-cp310-abi3-manylinux2014_" in WHEEL.name
    names = zipfile.ZipFile(WHEEL).namelist()
    assert {"yanagi/py.typed", "yanagi/_core/__init__.pyi"} <= set(names)
    assert [name for name in names if name.endswith((".so", ".pyc"))] == ["yanagi/_core.abi3.so"]


@pytest.mark.parametrize("python", os.environ["YANAGI_PYTHONS"].split(), ids=lambda path: Path(path).parts[-3])
def test_call_tests_pass_on_other_python_versions(tmp_path, python):
    python = create_environment(
        tmp_path, WHEEL, *get_pinned_requirements("pytest", "pytest-asyncio", "pytest-timeout", "gevent"), python=python
    )
    assert run_command(python, "-c", SMOKE_TEST, cwd=tmp_path) == "2\n"
    assert "usage" in run_command(python.with_name("yanagi"), "--help").lower()
    tests = [
        f"test_{name}.py" for name in ("asyncio", "calls", "deadline", "decorator_protocol", "fast_path", "processes")
    ]
    for name in [*tests, "support.py", "daemon_threads.py"]:
        shutil.copy(PACKAGE / "tests" / name, tmp_path)
    subprocess.run([python, "-m", "pytest", "--quiet", "--asyncio-mode=auto", "--timeout=60"], cwd=tmp_path, check=True)


def test_optimized_build_survives_garbage_collection(tmp_path):
    """A traversal of an uninitialized object crashes only when the compiler has removed the null checks."""
    python = create_environment(tmp_path, WHEEL, *get_pinned_requirements("pytest"))
    for name in ("test_garbage_collection.py", "support.py"):
        shutil.copy(PACKAGE / "tests" / name, tmp_path)
    subprocess.run([python, "-m", "pytest", "--quiet"], cwd=tmp_path, check=True)


def test_adapter_tests_pass_on_minimum_dependency_versions(tmp_path):
    minimum_versions = re.findall(r'"([\w-]+)>=([\d.]+),', (PACKAGE.parent / "pyproject.toml").read_text())
    oldest = [
        f"{name}=={version}" for name, version in minimum_versions if name not in ("maturin", "django", "sqlalchemy")
    ]
    assert len(oldest) == 8
    tools = [
        *get_pinned_requirements("pytest", "pytest-asyncio", "pytest-timeout", "trustme", "grpcio"),
        "opentelemetry-sdk",
    ]
    # The oldest httpcore excludes the h11 that httpcore2 requires, but works with it.
    (overrides := tmp_path / "overrides.txt").write_text("h11>=0.16")
    python = create_environment(
        tmp_path, WHEEL, *oldest, *tools, f"--overrides={overrides}", python=os.environ["YANAGI_PYTHONS"].split()[0]
    )
    names = ("clients", "client_options", "known_errors", "transports", "aws", "listeners")
    tests = [PACKAGE / f"tests/test_{name}.py" for name in names]
    subprocess.run([python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *tests], cwd=tmp_path, check=True)


def test_mypy_infers_signature_of_protected_function(tmp_path):
    (tmp_path / "use.py").write_text("""
import yanagi

@yanagi.Policy().protect(on=OSError)
async def read(sku: str) -> int:
    return 1

reveal_type(read)
""")
    python = create_environment(tmp_path, WHEEL)
    checked = run_command(
        sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "use.py", cwd=tmp_path
    )
    assert "def (sku: str) -> typing.Coroutine[Any, Any, int]" in checked.replace("builtins.", "")


def test_lambda_responds_before_deadline_under_runtime_client(tmp_path):
    python = create_environment(tmp_path, WHEEL, "awslambdaric==4.2.3", *get_pinned_requirements("httpx"))
    shutil.copy(PACKAGE / "examples/lambda_function.py", tmp_path)

    def create_invocation(seconds):
        def send_invocation(handler):
            deadline = round((time.time() + seconds) * 1000)
            headers = {"Lambda_Runtime_Aws_Request_Id": "id-1", "Lambda_Runtime_Deadline_Ms": deadline}
            build_responder(200, b'{"sku": "a1"}', Content_Type="application/json", **headers)(handler)

        return send_invocation

    stock = Server(503, build_responder(200, b"7"), wait_for_disconnect)
    runtime = Server(create_invocation(60), 202, create_invocation(0.5), 202, wait_for_disconnect)
    variables = {"AWS_LAMBDA_RUNTIME_API": runtime.url.removeprefix("http://"), "STOCK_URL": stock.url}
    command = [python, "-m", "awslambdaric", "lambda_function.handler"]
    with subprocess.Popen(command, cwd=tmp_path, env=variables) as process:
        try:
            wait_until(lambda: len(runtime.requests) >= 4 or process.poll() is not None)
        finally:
            process.kill()
            stock.kill()
            runtime.kill()
    responses = [json.loads(request.body) for request in runtime.requests if request.path.endswith("/id-1/response")]
    assert responses == [{"statusCode": 200, "body": "7"}, {"statusCode": 503, "body": "deadline"}]


@pytest.mark.timeout(900)
def test_pip_installs_from_git_url(tmp_path):
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # An unoptimised build exercises the same installation steps, and is much faster.
    debug_build_variables = {
        "MATURIN_PEP517_ARGS": "--profile dev",
        "CARGO_TARGET_DIR": str(PACKAGE.parent / "target/python-from-git"),
    }
    run_command(
        python,
        "-m",
        "pip",
        "install",
        "--quiet",
        f"git+{PACKAGE.parent.as_uri()}",
        env=os.environ | debug_build_variables,
        cwd=tmp_path,
    )
    assert run_command(python, "-c", SMOKE_TEST, cwd=tmp_path) == "2\n"
