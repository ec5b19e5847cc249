"""moto's DynamoDB on loopback. When run as a script, it prints its URL, and serves until its standard input closes."""

import contextlib
import logging
import subprocess
import sys
import threading


@contextlib.contextmanager
def serve_dynamodb():
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as moto:
        url = moto.stdout.readline().strip()
        assert url, "the moto server exited before printing its URL"
        yield url


def create_dynamodb_client(url):
    import boto3
    from botocore.config import Config

    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client("dynamodb", "us-east-1", endpoint_url=url, config=Config(proxies={}), **credentials)


def main():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    # One request at a time: unlike in DynamoDB, a conditional write in moto is not atomic.
    server = make_server("127.0.0.1", 0, create_backend_app("dynamodb"), threaded=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.port}", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
