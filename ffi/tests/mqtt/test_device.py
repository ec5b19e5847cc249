"""The MQTT example, against a Mosquitto broker that restarts. Each step waits for a line of the device's log."""

import getpass
import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from yanagi.cli import main

pytestmark = pytest.mark.timeout(180)


class Broker:
    def __init__(self, directory, stack):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.config_path, self.stack = directory / "mosquitto.conf", stack
        self.config_path.write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nuser {getpass.getuser()}\nlog_dest none\n"
            f"persistence true\npersistence_location {directory}/\n"
        )
        self.client_options = ["-h", "127.0.0.1", "-p", str(self.port), "-q", "1"]

    def start(self):
        self.process = self.stack.enter_context(subprocess.Popen(["mosquitto", "-c", self.config_path]))
        self.stack.callback(self.process.kill)
        while not self.is_listening():
            assert self.process.poll() is None, "the broker exited"
            time.sleep(0.02)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def publish(self, topic, payload):
        command = ["mosquitto_pub", *self.client_options, "-t", f"device/in/{topic}", "-s"]
        subprocess.run(command, input=payload, check=True)

    def get_reading(self):
        command = ["mosquitto_sub", *self.client_options, "-t", "device/reading", "-C", "1"]
        return subprocess.check_output(command, text=True).strip()


class Device:
    def __init__(self, state_path, port):
        self.arguments, self.log = [os.environ["YANAGI_DEVICE"], str(port), state_path], []

    @contextmanager
    def wake(self, reading):
        with subprocess.Popen([*self.arguments, reading], stdout=subprocess.PIPE, text=True) as self.process:
            try:
                yield
                self.process.terminate()
                self.log += self.process.stdout.read().splitlines()
                assert self.process.wait() == 0
            finally:
                self.process.kill()

    def wait_for_line(self, prefix):
        for line in self.process.stdout:
            self.log.append(line.strip())
            if line.startswith(prefix):
                return line.strip()
        pytest.fail(f"the device exited before it printed {prefix!r}: {self.log}")


@pytest.fixture
def broker(tmp_path):
    with ExitStack() as stack:
        yield Broker(tmp_path, stack)


@pytest.fixture
def device(tmp_path, broker):
    return Device(tmp_path / "retained", broker.port)


@pytest.fixture
def encode_policy(tmp_path):
    def encode_document(document):
        (tmp_path / "policy.json").write_text(json.dumps(document))
        assert main(["check", "-q", str(tmp_path / "policy.json"), "--encode", str(tmp_path / "policy.bin")]) == 0
        return (tmp_path / "policy.bin").read_bytes()

    return encode_document


def test_reading_is_retried_until_the_broker_starts(broker, device):
    with device.wake("21.5"):
        for _ in range(3):
            device.wait_for_line("reconnecting")
        broker.start()
        result = device.wait_for_line("reading").split()
    assert result[1] == "success"
    assert int(result[3]) > 1
    assert broker.get_reading() == "21.5"


def test_command_runs_once_across_a_broker_restart_and_a_sleep(broker, device):
    broker.start()
    with device.wake("1"):
        device.wait_for_line("reading: success")
        for expected in ("command 7 executed", "command 7 dropped"):
            broker.publish("command/7", b"open")
            device.wait_for_line(expected)
        broker.stop()
        device.wait_for_line("reconnecting")
        broker.start()
        device.wait_for_line("connected")
        broker.publish("command/7", b"open")
        device.wait_for_line("command 7 dropped")
    broker.publish("command/7", b"open")
    broker.publish("command/8", b"close")
    with device.wake("2"):
        device.wait_for_line("command 8 executed")
    assert [line for line in device.log if "executed" in line] == ["command 7 executed", "command 8 executed"]
    assert device.log.count("command 7 dropped") >= 3
    assert broker.get_reading() == "2"


def test_valid_policy_update_survives_invalid_ones_and_a_sleep(broker, device, encode_policy):
    valid = encode_policy({"retry": {"base": "77ms", "jitter": "none", "max_attempts": 2}})
    broker.start()
    with device.wake("1"):
        device.wait_for_line("reading: success")
        for encoded, expected in [
            (valid, "policy applied"),
            (valid[:-1], "policy unchanged"),
            (encode_policy({"rate": {"limit": 5}}), "policy unchanged"),
        ]:
            broker.publish("policy", encoded)
            assert device.wait_for_line("policy") == expected
    broker.stop()
    with device.wake("2"):
        assert device.wait_for_line("reconnecting") == "reconnecting in 77 ms"
        assert device.wait_for_line("reading") == "reading: attempts after 2 attempts"
