"""Every public name has a real signature, and documents its parameters, result and errors."""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from pathlib import Path

import pytest

import yanagi

PACKAGE = Path(yanagi.__file__).parent
# Django's MySQL backend imports only with its driver, and the test of `__all__` reads its source instead.
NOT_IMPORTED = {"yanagi.django.mysql.base"}
# yanagi or Django constructs these, and users do not.
RETURNED_CLASSES = {"Attempt", "Claim", "CurrentAttempt", "Ending", "Run", "Subscription", "Ticket"}
RETURNED_CLASSES |= {"DatabaseWrapper", "FailoverMixin"}
# These pass their keywords to another library, whose version decides which exist.
FORWARDED_PARAMETERS = {"options": r"yanagi\.httpx2?\.", "execution_options": r"yanagi\.sqlalchemy\."}
STUBS = {
    node.name: node for node in ast.parse((PACKAGE / "_core/__init__.pyi").read_text()).body if hasattr(node, "name")
}


def list_public_modules():
    for path in sorted(PACKAGE.rglob("*.py")):
        parts = [part for part in path.relative_to(PACKAGE.parent).with_suffix("").parts if part != "__init__"]
        # The modules of `yanagi.cli` implement the command, and an empty file only marks a package.
        if not any(part.startswith("_") for part in parts) and "cli" not in parts[:-1] and path.stat().st_size:
            yield pytest.param(path, ".".join(parts), id=".".join(parts))


def read_section(doc, *titles):
    """Returns the names that have a description in the given Google-style sections."""
    bodies = re.findall(rf"^(?:{'|'.join(titles)}):\n((?:    .*\n?)+)", doc, re.MULTILINE)
    return set(re.findall(r"^    \**([\w.]+): \S", "".join(bodies), re.MULTILINE))


def list_unpacked_keys(parameter):
    """Returns the keys of `Unpack[Name]`. The source is read, because the type exists only for type checkers."""
    pending, keys = re.findall(r"Unpack\[(\w+)\]", str(parameter.annotation)), set()
    for name in pending:
        for path in PACKAGE.rglob("*.py"):
            if f"class {name}(" in (source := path.read_text()):
                node = next(node for node in ast.walk(ast.parse(source)) if getattr(node, "name", None) == name)
                pending += [base.id for base in node.bases]
                keys |= {member.target.id for member in node.body if isinstance(member, ast.AnnAssign)}
    return keys


def list_raised_errors(function):
    """Returns the classes that the body itself raises by name."""
    if not inspect.isfunction(function := inspect.unwrap(function)) or function.__code__.co_filename.startswith("<"):
        return set()
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    statements = [node for node in definition.body if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    raises = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Raise)]
    names = {getattr(getattr(node.exc, "func", None), "id", "") for node in raises}
    return {name for name in names if name[:1].isupper()}


def check_parameters(name, signature, doc):
    documented, expected = read_section(doc, "Args", "Keyword Args", "Attributes"), set()
    for parameter in signature.parameters.values():
        annotation = str(parameter.annotation)
        if "Unpack" in annotation and not re.search(r"(Settings|Keywords)\]", annotation):
            expected |= list_unpacked_keys(parameter)
        elif parameter.name != "self":
            expected.add(parameter.name)
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_forwarded = re.match(FORWARDED_PARAMETERS.get(parameter.name, "$"), name)
        if is_variadic and not is_forwarded and re.search(r"^(typing\.)?(Any|NoReturn)$|object|empty", annotation):
            yield f"{name}: {parameter} is opaque"
    yield from (f"{name}: parameter {parameter} is not documented" for parameter in sorted(expected - documented))
    unknown = read_section(doc, "Args", "Keyword Args") - expected
    yield from (f"{name}: parameter {parameter} does not exist" for parameter in sorted(unknown))


def check_errors(name, function, doc):
    for error in sorted(list_raised_errors(function) - read_section(doc, "Raises")):
        yield f"{name}: {error} is not documented"


def check_function(name, function, doc):
    if not doc:
        yield f"{name}: no description"
        return
    signature = inspect.signature(function)
    yield from check_parameters(name, signature, doc)
    yield from check_errors(name, function, doc)
    has_result = signature.return_annotation is not signature.empty and not re.search(
        r"^None$|Generator\[.*, NoneType\]$", str(signature.return_annotation)
    )
    if has_result and not re.search(r"^(Returns|Yields)\b", doc, re.MULTILINE):
        yield f"{name}: the result is not documented"


def is_own(value):
    return getattr(value, "__module__", "").split(".")[0] == "yanagi"


def check_class(name, cls):
    if not (doc := inspect.cleandoc(vars(cls).get("__doc__") or "")) or doc.startswith(f"{cls.__name__}("):
        yield f"{name}: no description"
        return
    foreign_bases = [base for base in cls.__mro__ if not is_own(base)]
    fields = set()
    if hasattr(cls, "__total__") or hasattr(cls, "_fields") or dataclasses.is_dataclass(cls):
        fields = {field for field in cls.__annotations__ if field.isidentifier()}
    if fields:
        yield from (f"{name}: field {field} is not documented" for field in fields - read_section(doc, "Attributes"))
    elif not (cls.__name__ in RETURNED_CLASSES or issubclass(cls, Exception) or getattr(cls, "_is_protocol", False)):
        yield from check_parameters(name, inspect.signature(cls), doc)
        yield from check_errors(name, cls.__init__, doc)
    members = {key for base in cls.__mro__ if is_own(base) for key in vars(base) if not key.startswith("_")}
    for key in sorted(members - fields):
        member = inspect.getattr_static(cls, key)
        if any(hasattr(base, key) for base in foreign_bases) or inspect.ismemberdescriptor(member):
            continue  # The other library specifies an override, and a slot is an attribute.
        if inspect.isdatadescriptor(member):
            if not inspect.getdoc(member):
                yield f"{name}.{key}: no description"
        elif callable(member := getattr(cls, key)) and not inspect.isclass(member):
            docs = (vars(base)[key].__doc__ for base in cls.__mro__ if key in vars(base))
            yield from check_function(f"{name}.{key}", member, inspect.cleandoc(next(filter(None, docs), "")))


@pytest.mark.parametrize(("path", "module_name"), list(list_public_modules()))
def test_module_lists_every_public_definition_in_all(path, module_name):
    body = ast.parse(path.read_text()).body
    [names] = [node.value for node in body if isinstance(node, ast.Assign) and ast.unparse(node.targets) == "__all__"]
    definitions = {node.name for node in body if hasattr(node, "name") and not node.name.startswith("_")}
    assert definitions <= set(ast.literal_eval(names))


def test_all_has_every_lazy_name():
    assert set(yanagi.__all__) == {"Ending", "Report", "Ticket", *yanagi._LAZY_NAMES}


@pytest.mark.parametrize(
    "module_name", [module.id for module in list_public_modules() if module.id not in NOT_IMPORTED]
)
def test_public_names_are_documented(module_name):
    module, problems = importlib.import_module(module_name), []
    for key in module.__all__:
        value, name = getattr(module, key), f"{module_name}.{key}"
        if inspect.isfunction(value):
            problems += check_function(name, value, inspect.getdoc(value))
        elif inspect.isclass(value) and is_own(value):
            problems += check_class(name, value)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("name", ["Ending", "Report", "Ticket"])
def test_stub_has_the_docstrings_of_the_native_class(name):
    cls, stub = getattr(yanagi, name), STUBS[name]
    expected = {key: member.__doc__ for key, member in vars(cls).items() if not key.startswith("_")}
    expected[name] = cls.__doc__
    nodes = [stub, *(node for node in stub.body if hasattr(node, "name") and not node.name.startswith("_"))]
    assert {node.name: ast.get_docstring(node).split() for node in nodes} == {
        key: doc.split() for key, doc in expected.items()
    }


def test_check_reports_each_kind_of_problem():
    def send(address, retries, **options) -> int:
        """Sends.

        Args:
            address: The address.
            port: The port.
        """
        raise ValueError(address)

    assert list(check_function("send", send, inspect.getdoc(send))) == [
        "send: **options is opaque",
        "send: parameter options is not documented",
        "send: parameter retries is not documented",
        "send: parameter port does not exist",
        "send: ValueError is not documented",
        "send: the result is not documented",
    ]
    assert list(check_function("send", send, None)) == ["send: no description"]
