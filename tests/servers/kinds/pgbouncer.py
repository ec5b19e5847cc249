import os
import shutil
from urllib.parse import urlsplit

from .process import HOST, Process
from .tls_postgres import create_certificate

SERVER_PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or "pgbouncer"
SETTINGS = """\
[databases]
postgres = host={host} port={primary_port}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
auth_type = scram-sha-256
auth_file = users.txt
client_tls_sslmode = {sslmode}
client_tls_cert_file = server.crt
client_tls_key_file = server.key
"""


class PgBouncer(Process):
    """Pools transactions in front of the PostgreSQL server at `primary`. `sslmode` applies to its clients."""

    ready_text = "process up"

    def __init__(self, directory, primary, sslmode="disable"):
        super().__init__(directory, primary)
        self.sslmode = sslmode

    @property
    def url(self):
        return f"postgresql://postgres:secret@{HOST}:{self.port}/postgres"

    def create_data_directory(self):
        create_certificate(self)
        (self.directory / "users.txt").write_text('"postgres" "secret"\n')

    def build_command(self):
        ports = {"port": self.port, "primary_port": urlsplit(self.primary).port}
        (self.directory / "pgbouncer.ini").write_text(SETTINGS.format(host=HOST, sslmode=self.sslmode, **ports))
        return [SERVER_PROGRAM, "pgbouncer.ini"]
