"""Real servers for tests, each on a free loopback port with a temporary data directory.

From any language: run `python3 run.py KIND [URL]` with a pipe as its standard input. It prints the server's URL
once the server accepts connections. When the pipe closes, even because its owner was killed, the server is killed
and its files are removed.

Each line written to the pipe is a command. The reply is one line of JSON, printed when the command has finished.

    redis
    postgres, mariadb             a primary
        demote                    reject writes but keep every connection open, as after an Aurora failover
    standby URL, replica URL      a read-only replica of that PostgreSQL or MariaDB primary
        promote                   catch up with the primary, if it is running, then accept writes
    tlspostgres                   a PostgreSQL primary that requires TLS
    pgbouncer URL [SSLMODE]       PgBouncer in transaction mode, in front of that server
    mysql                         Oracle's MySQL, from the installation at MYSQL_PREFIX
    galera [URL]                  a node of a new Galera cluster, or of that node's cluster
        isolate                   lose the connection to the other nodes, and so the quorum
    any of those
        crash                     stop immediately
        restart [OPTION...]       shut down, if it is running, and start on the same port with these options
    proxy URL                     simulates a DNS name: the URL that it prints forwards to this one
        set-target URL [SECONDS]  after this delay, forward new connections there; open ones are unaffected
        drop-request TEXT         close the next connection that sends TEXT, before the server receives it
        drop-reply TEXT           close it after the server has replied, before the client receives the reply
        cancel-drop               cancel a pending drop, and return its TEXT if no connection sent it
        get-stats                 {"connections": total, "open": current, "round_trips": total}

From Python: `with start_server("postgres") as primary, start_server("standby", primary) as standby:
primary.send_command("demote")`
"""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


class Server(str):
    """A server's URL, with a method that sends commands to the server's supervisor process."""

    def send_command(self, *command):
        print(*command, file=self.supervisor.stdin, flush=True)
        reply = self.supervisor.stdout.readline()
        if not reply:
            raise RuntimeError(f"command {command[0]!r} failed; see standard error for the cause")
        return json.loads(reply)

    def __reduce__(self):
        return str, (str(self),)


@contextlib.contextmanager
def start_server(*arguments):
    """Yields the URL of a new server, which stops at the end of the block or of this process."""
    command = [sys.executable, __file__, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as supervisor:
        server = Server(supervisor.stdout.readline().strip())
        if not server:
            raise RuntimeError(f"server {arguments[0]!r} did not start; see standard error for its log")
        server.supervisor = supervisor
        yield server


def main(kind=None, *arguments):
    from kinds import KINDS

    if kind not in KINDS:
        sys.exit(__doc__)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="yanagi-") as directory, KINDS[kind](Path(directory), *arguments) as server:
        print(server.url, flush=True)
        for line in sys.stdin:
            command, *tokens = line.split()
            print(json.dumps(getattr(server, command.replace("-", "_"))(*tokens)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
