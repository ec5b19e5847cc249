import socket

import pytest
from server import Server


@pytest.fixture
def serve():
    """Starts scripted HTTP servers, and stops them after the test."""
    servers = []

    def start_server(*script, **options):
        servers.append(Server(*script, **options))
        return servers[-1]

    yield start_server
    for server in servers:
        server.kill()


@pytest.fixture
def refusing_url():
    """The URL of a port that is bound but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
