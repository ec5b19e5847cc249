import asyncio
import json
import queue
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
from botocore.exceptions import ClientError

from yanagi.recovery import RegionGate, Route53Control

ARN = "arn:aws:route53-recovery-control::111122223333:controlpanel/p/routingcontrol/c"


class Region:
    def __init__(self, clock, **callbacks):
        self.clock, self.control, self.events = clock, True, []
        self.gate = RegionGate(
            lambda: self.control,
            **{
                "on_active": lambda: self.events.append(("start", clock.now())),
                "on_standby": lambda: self.events.append(("stop", clock.now())),
                **callbacks,
            },
        )

    def run_until(self, seconds):
        while self.clock.now() < seconds:
            self.clock.sleep(self.gate.poll())


def test_gate_activates_after_other_lease_expires_and_stops_when_switched_off(yanagi_clock):
    region = Region(yanagi_clock)
    region.run_until(30)
    assert region.gate.role == "waiting" and not region.gate.active
    region.run_until(60)
    region.control = False
    region.run_until(100)
    assert region.events == [("start", 33), ("stop", 63)]


@pytest.mark.parametrize("invalid_value", [None, "Off"])
def test_gate_returns_to_standby_when_lease_expires(yanagi_clock, invalid_value):
    region = Region(yanagi_clock)
    region.run_until(34)
    region.control = invalid_value
    region.run_until(100)
    assert region.events == [("start", 33), ("stop", 63)]


def test_failed_on_active_calls_on_standby_and_is_retried(yanagi_clock):
    divisors = [0, 1]
    region = Region(yanagi_clock, on_active=lambda: 1 / divisors.pop(0))
    region.run_until(100)
    assert region.events == [("stop", 33)] and not divisors
    region.gate.stop()
    assert len(region.events) == 2 and region.gate.role == "standby"


def test_blocked_read_does_not_keep_region_active():
    events, can_respond = queue.Queue(), threading.Event()
    can_respond.set()
    gate = RegionGate(
        can_respond.wait, on_active=lambda: events.put("start"), on_standby=lambda: events.put("stop"), lease="300ms"
    )
    with gate:
        assert events.get(timeout=60) == "start"
        can_respond.clear()
        assert events.get(timeout=60) == "stop"
    can_respond.set()


def test_forked_child_follows_the_control():
    program = """
import os, queue, sys
from yanagi.recovery import RegionGate
control, events = [True], queue.SimpleQueue()
callbacks = {"on_active": lambda: events.put("start"), "on_standby": lambda: events.put("stop")}
with RegionGate(lambda: control[0], lease="1s", **callbacks) as gate:
    assert events.get(timeout=20) == "start"
    if child_pid := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]))
    for control[0] in (False, True):
        print(events.get(timeout=20))
print(events.get_nowait())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["stop", "start", "stop"]


async def test_async_functions_run_on_the_loop():
    events = asyncio.Queue()

    async def read_control():
        return True

    gate = RegionGate(
        read_control, on_active=lambda: events.put("start"), on_standby=lambda: events.put("stop"), lease="300ms"
    )
    with pytest.raises(TypeError, match="async with"):
        gate.start()
    async with gate:
        assert await events.get() == "start"
    assert events.get_nowait() == "stop"


def test_route53_control_matches_service_model_and_fails_over_between_endpoints(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    session = boto3.Session("test", "test")
    model = session._session.get_service_model("route53-recovery-cluster")
    operation = model.operation_model("GetRoutingControlState")
    on, off = operation.output_shape.members["RoutingControlState"].enum
    errors = {shape.name for shape in operation.error_shapes}
    responses, requests = {}, []

    class ClusterHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            request, region = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.path[1:]
            signed = f"/{region}/{model.signing_name}/" in self.headers["authorization"]
            requests.append((region, self.headers["x-amz-target"], request, signed))
            is_error = responses[region] in errors
            self.send_response(503 if is_error else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"__type" if is_error else "RoutingControlState": responses[region]}).encode())

    with HTTPServer(("127.0.0.1", 0), ClusterHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        regions = ["us-east-1", "us-west-2", "eu-west-1"]
        endpoints = [{"Endpoint": f"http://127.0.0.1:{server.server_port}/{name}", "Region": name} for name in regions]
        read_control = Route53Control(ARN, endpoints, session=session)
        for error in errors:
            responses |= dict.fromkeys(regions, error)
            requests.clear()
            with pytest.raises(ClientError, match=error):
                read_control()
            assert sorted(region for region, *_ in requests) == sorted(regions)
        responses["eu-west-1"] = on
        assert read_control() is True
        responses["eu-west-1"] = off
        requests.clear()
        assert read_control() is False
        server.shutdown()
    target = f"{model.metadata['targetPrefix']}.{operation.name}"
    assert requests == [("eu-west-1", target, dict.fromkeys(operation.input_shape.required_members, ARN), True)]
