from .postgres import Postgres


def create_certificate(server):
    """Writes a self-signed `server.crt` and `server.key` to the server's directory."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "server.key"]
    server.run_command("openssl", "req", "-x509", *key, "-subj", "/CN=localhost", "-out", "server.crt")


class TlsPostgres(Postgres):
    """A primary that rejects connections without TLS."""

    def create_data_directory(self):
        super().create_data_directory()
        create_certificate(self)
        (self.directory / "data/pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")

    def build_command(self):
        return [*super().build_command(), "--ssl=on", "--ssl_cert_file=../server.crt", "--ssl_key_file=../server.key"]
