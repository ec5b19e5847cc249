import signal
from pathlib import Path

from .process import HOST, Process, wait_until


def find_program(name):
    # Debian keeps the server's programs off PATH.
    installed = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    return max(installed, key=lambda path: float(path.parts[-3]), default=name)


class Postgres(Process):
    ready_text = "ready to accept"
    crash_signal = signal.SIGQUIT
    shutdown_signal = signal.SIGINT

    @property
    def url(self):
        return f"postgresql://postgres@{HOST}:{self.port}/postgres"

    def create_data_directory(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        self.run_command(find_program("initdb"), "--pgdata=data", "--no-sync", *options)

    def build_command(self):
        settings = [f"--listen_addresses={HOST}", f"--port={self.port}", "--unix_socket_directories=", "--fsync=off"]
        return [find_program("postgres"), "-D", "data", *settings]

    def run_sql(self, statement, url=None):
        """Runs `statement` on this server, or on the one at `url`, which may be down."""
        return self.run_command(find_program("psql"), "-XAt", "-c", statement, url or self.url, check=not url)

    def demote(self):
        self.run_sql("ALTER SYSTEM SET default_transaction_read_only = on")
        self.run_sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.run_sql("SHOW default_transaction_read_only") == "on")
        # A transaction that began earlier may still write.
        demoted_at = self.run_sql("SELECT now()")
        is_earlier = f"backend_type = 'client backend' AND xact_start < '{demoted_at}'"
        wait_until(lambda: self.run_sql(f"SELECT count(*) FROM pg_stat_activity WHERE {is_earlier}") == "0")


class Standby(Postgres):
    def create_data_directory(self):
        options = [f"--dbname={self.primary}", "--write-recovery-conf", "--checkpoint=fast"]
        self.run_command(find_program("pg_basebackup"), "--pgdata=data", "--no-sync", *options)

    def promote(self):
        if position := self.run_sql("SELECT pg_current_wal_flush_lsn()", self.primary):
            wait_until(lambda: self.run_sql(f"SELECT pg_last_wal_replay_lsn() >= '{position}'") == "t")
        self.run_sql("SELECT pg_promote()")
