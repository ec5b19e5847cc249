"""The example programs."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "python/examples"


def test_batch_example_completes_all_jobs():
    output = subprocess.check_output([sys.executable, EXAMPLES / "batch.py"], text=True)
    assert output.startswith("500 jobs done in 1")


async def test_api_example_propagates_request_id_and_spent_failure(serve, monkeypatch, yanagi_no_wait):
    backend = serve(503)
    monkeypatch.setenv("BACKEND_URL", backend.url)
    api = runpy.run_path(os.fspath(EXAMPLES / "api.py"))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(api["app"])) as client, api["client"]:
        response = await client.get("http://api.test/stock?sku=a1", headers={"x-request-id": "r1"})
    assert (response.status_code, response.headers["x-should-retry"]) == (503, "false")
    assert [(request.path, request.headers["x-request-id"]) for request in backend.requests] == [
        ("/stock?sku=a1", "r1")
    ] * 4
