"""Runs the Python examples of each documentation page as one program, against real servers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "page",
    [
        "python/idempotency",
        "python/stores",
        "concepts/recovery",
        "concepts/fleet",
    ],
)
def test_documentation_examples_run(page, redis_url, postgres_url, dynamodb_url, tmp_path):
    text = (Path(__file__).parents[2] / f"docs/{page}.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert examples
    servers = {"REDIS_URL": redis_url, "DATABASE_URL": postgres_url, "AWS_ENDPOINT_URL": dynamodb_url, "no_proxy": "*"}
    account = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    environment = {"PATH": os.environ["PATH"], "AWS_EC2_METADATA_DISABLED": "true", **servers, **account}
    subprocess.run([sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, env=environment, check=True)
