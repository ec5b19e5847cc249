from pathlib import Path

import formats
import pytest

RELEASE_DIRECTORIES = sorted((Path(__file__).parents[1] / "fixtures").iterdir())


@pytest.fixture(scope="session", params=RELEASE_DIRECTORIES, ids=lambda directory: directory.name)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def cases(release):
    return formats.read_json(release / "cases.json")


@pytest.fixture(scope="session")
def changes(release):
    return formats.read_json(release.parents[1] / "changes.json").get(release.name, {})


@pytest.fixture(scope="session")
def python_fixture(release):
    return formats.read_json(release / "python.json")


@pytest.fixture(scope="session", params=["python", "javascript"])
def fixture(request, release):
    return formats.read_json(release / f"{request.param}.json")
