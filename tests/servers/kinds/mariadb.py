import os
import shutil
from urllib.parse import urlsplit

from .process import HOST, Process, wait_until

LOW_RESOURCE_OPTIONS = [
    "--innodb-buffer-pool-size=16M",
    "--innodb-log-file-size=8M",
    "--innodb-flush-log-at-trx-commit=2",
]
# Debian keeps the server in sbin, which only root has on PATH.
SERVER_PROGRAM = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin") or "mariadbd"


class MariaDB(Process):
    """The URL logs in as `app`, to whom `read_only` applies. `root` has no password."""

    ready_text = "ready for connections"

    @property
    def url(self):
        return f"mysql://app@{HOST}:{self.port}/app"

    def build_options(self):
        paths = [f"--datadir={self.directory}/data", f"--tmpdir={self.directory}"]
        return ["--no-defaults", *paths, "--skip-name-resolve"]

    def create_data_directory(self):
        accounts = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        self.run_command("mariadb-install-db", *self.build_options(), *LOW_RESOURCE_OPTIONS, *accounts)

    def build_command(self):
        address = [f"--bind-address={HOST}", f"--port={self.port}", "--socket=socket"]
        return [
            SERVER_PROGRAM,
            *self.build_options(),
            *LOW_RESOURCE_OPTIONS,
            *address,
            "--log-bin=binlog",
            f"--server-id={self.port}",
        ]

    def initialize_server(self):
        self.run_sql("SET sql_log_bin = 0; CREATE DATABASE app; CREATE USER app; GRANT ALL ON app.* TO app")

    def run_sql(self, statements, port=None):
        """Runs `statements` on this server, or on the one at `port`, which may be down."""
        address = [f"--host={HOST}", f"--port={port or self.port}", "--user=root"]
        return self.run_command("mariadb", "--no-defaults", *address, "-BNe", statements, check=not port)

    def demote(self):
        self.run_sql("SET GLOBAL read_only = 1")


class Replica(MariaDB):
    def initialize_server(self):
        super().initialize_server()
        self.demote()
        source = f"MASTER_HOST='{HOST}', MASTER_PORT={urlsplit(self.primary).port}, MASTER_USER='root'"
        self.run_sql(f"CHANGE MASTER TO {source}, MASTER_USE_GTID=slave_pos; START SLAVE")

    def promote(self):
        if position := self.run_sql("SELECT @@gtid_binlog_pos", urlsplit(self.primary).port):
            wait_until(lambda: self.run_sql(f"SELECT MASTER_GTID_WAIT('{position}', 1)") == "0")
        self.run_sql("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL read_only = 0")
