"""Runs the examples that need no store or database, and checks every page's links.

A code block that follows a line such as "`client.py`:" is saved under that name. A page's other blocks are joined into
one program for each language. The commands of a `console` block must print the lines that follow them, and an `sh`
block that starts Flask replaces the page's server. On a page with no `console` block, each program must exit with 0.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Inside the checkout, where Node finds the package.
WORK_DIRECTORY = ROOT / "build/docs/examples"
# The slowest pages are first.
PAGES = [
    "docs/tutorial.md",
    "docs/python/http.md",
    "docs/javascript/http.md",
    "README.md",
    "docs/concepts/limits.md",
    "docs/concepts/policy.md",
    "docs/javascript/index.md",
    "docs/javascript/testing.md",
    "docs/python/grpc.md",
    "docs/python/index.md",
    "docs/python/testing.md",
    "docs/reference/telemetry.md",
]
BLOCK = re.compile(r"^(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DEFAULT_FILE_NAMES = {"python": "example.py", "js": "example.mjs"}
DOCUMENTED_ORIGINS = re.compile(r"https://stock\.example|http://127\.0\.0\.1:8000")
ENVIRONMENT = os.environ | {"no_proxy": "*"}


def start_stock_server() -> int:
    """Returns the port of a server that fails every second request, so that each example makes a retry."""
    statuses = cycle([503, 200])

    class StockHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(next(statuses))
            self.end_headers()
            self.wfile.write(b"12")

    server = HTTPServer(("127.0.0.1", 0), StockHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def run_command(directory: Path, program: str, *arguments: str) -> str:
    command = [sys.executable if program == "python" else program, *arguments]
    result = subprocess.run(command, cwd=directory, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    if result.returncode:
        sys.exit(f"`{shlex.join(command)}` failed in {directory}:\n{result.stdout}{result.stderr}")
    return result.stdout


def run_program(path: Path) -> None:
    runner = ["node"] if path.suffix == ".mjs" else ["python"]
    if "def test_" in path.read_text():
        runner += ["-m", "pytest"]
    output = run_command(path.parent, *runner, path.name)
    if path.stem == "client" and output != "200 after 2 attempts\n":
        sys.exit(f"{path} printed {output!r}, expected one retry")


def check_transcript(directory: Path, transcript: str) -> None:
    for entry in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, _, expected = entry.partition("\n")
        output = run_command(directory, *shlex.split(command))
        if output != expected:
            sys.exit(f"`{command}` printed:\n{output}expected:\n{expected}")


@contextmanager
def run_flask(directory: Path, command: str, listener: socket.socket) -> Iterator[None]:
    """Serves on `listener` instead of the documented port."""
    # Werkzeug's reloader passes its socket to the serving process in these variables.
    environment = ENVIRONMENT | {"WERKZEUG_RUN_MAIN": "true", "WERKZEUG_SERVER_FD": str(listener.fileno())}
    arguments = [sys.executable, "-m", *shlex.split(command)]
    with (directory / "flask.log").open("a") as log:
        server = subprocess.Popen(arguments, cwd=directory, env=environment, pass_fds=[listener.fileno()], stderr=log)
    try:
        # Waits for Flask to start. It closes a connection with an empty request without calling the application.
        with socket.create_connection(listener.getsockname(), timeout=300) as connection:
            connection.sendall(b"\r\n")
            connection.recv(1)
        yield
    finally:
        server.terminate()
        server.wait()


def run_examples(page: str) -> None:
    text = (ROOT / page).read_text()
    directory = WORK_DIRECTORY / page.removesuffix(".md")
    directory.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as server:
        port = listener.getsockname()[1] if "\nflask " in text else start_stock_server()
        for file_name, language, code in BLOCK.findall(text):
            if language == "console":
                check_transcript(directory, code)
            elif language == "sh" and code.startswith("flask "):
                server.close()
                server.enter_context(run_flask(directory, code, listener))
            elif language != "sh":
                code = DOCUMENTED_ORIGINS.sub(f"http://127.0.0.1:{port}", code)
                if "https://" in code:
                    sys.exit(f"an example in {page} has an origin other than https://stock.example")
                with (directory / (file_name or DEFAULT_FILE_NAMES[language])).open("a") as file:
                    file.write(code)
    programs = [*directory.glob("*.py"), *directory.glob("*.mjs")]
    if not programs:
        sys.exit(f"{page} has no examples")
    if "```console" not in text:
        for path in programs:
            run_program(path)


def find_anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_broken_links(page: Path) -> list[str]:
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    links = [
        (page.parent / (path or page.name), anchor) for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose)
    ]
    return [
        f"{page.relative_to(ROOT)}: broken link to {target.name} {anchor}"
        for target, anchor in links
        if not target.exists() or (anchor and anchor not in find_anchors(target))
    ]


def main() -> None:
    shutil.rmtree(WORK_DIRECTORY, ignore_errors=True)
    WORK_DIRECTORY.mkdir(parents=True)
    (WORK_DIRECTORY / "node_modules").symlink_to(ROOT / "tests/clients-js/node_modules")
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(run_examples, PAGES))

    manual, readme = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/*/*.md")]), ROOT / "README.md"
    errors = [error for page in [readme, ROOT / "CHANGELOG.md", *manual] for error in find_broken_links(page)]
    paths = [page.relative_to(ROOT).as_posix() for page in manual]
    errors += [f"README.md does not list {path}" for path in paths if f"({path})" not in readme.read_text()]
    sys.exit("\n".join(errors) or None)


if __name__ == "__main__":
    main()
