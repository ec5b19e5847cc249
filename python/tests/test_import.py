import subprocess
import sys

import pytest
from support import run_python

import yanagi


def list_imported_modules(code):
    script = f"import sys; before = set(sys.modules); {code}; print(*sorted(set(sys.modules) - before))"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_import_loads_only_native_module():
    assert {".".join(name.split(".")[:2]) for name in list_imported_modules("import yanagi")} == {
        "yanagi",
        "yanagi._core",
    }


def test_sync_call_imports_no_slow_module():
    loaded = list_imported_modules("import yanagi; yanagi.Policy().protect(on=OSError)(lambda: 1)()")
    assert not {"asyncio", "inspect", "json", "logging", "threading", "typing"} & set(loaded)


@pytest.mark.parametrize("name", [*yanagi._LAZY_NAMES, *sorted(yanagi._SUBMODULES)])
def test_every_lazy_name_loads(name):
    assert getattr(yanagi, name).__name__.endswith(name)


def test_unknown_name_raises_attribute_error():
    assert not hasattr(yanagi, "Polcy")


def test_native_module_works_without_the_package():
    script = f"""
        import importlib.util, sys
        sys.modules["yanagi"] = None
        spec = importlib.util.spec_from_file_location("_core", {yanagi._core.__file__!r})
        core = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(core)
        call = core.Call(core.Engine(core.Settings(), 1, []), True)
        print(call.start(core.CallOptions(False, False, False), None, False, 0, False, 0).ending.reason)
        try:
            core.Settings().amend(None, {{"retry": None}})
        except core.ConfigError as error:
            print(error.key)
    """
    assert run_python(script).split() == ["deadline", "retry"]


def test_star_import_provides_the_core_names():
    assert run_python("from yanagi import *; print(Policy.__name__, deadline.__name__)").split() == [
        "Policy",
        "deadline",
    ]
