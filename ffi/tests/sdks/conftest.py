import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """The unpacked release archive."""
    directory = tmp_path_factory.mktemp("package") / "yanagi"
    directory.mkdir()
    subprocess.run(["tar", "-xzf", os.environ["YANAGI_ARCHIVE"], "--strip-components=1", "-C", directory], check=True)
    return directory
