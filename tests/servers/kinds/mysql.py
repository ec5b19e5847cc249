import os

from .mariadb import MariaDB
from .process import HOST


class MySQL(MariaDB):
    """Oracle's server, installed under the prefix `MYSQL_PREFIX`."""

    ready_text = "mysqld: ready for connections"

    def build_options(self):
        return [f"{os.environ['MYSQL_PREFIX']}/bin/mysqld", *super().build_options(), "--performance-schema=OFF"]

    def create_data_directory(self):
        self.run_command(*self.build_options(), "--initialize-insecure")
        (self.directory / "init.sql").write_text(
            "CREATE USER IF NOT EXISTS root;\nGRANT ALL ON *.* TO root WITH GRANT OPTION;\n"
        )

    def build_command(self):
        address = [f"--bind-address={HOST}", f"--port={self.port}", "--socket=socket", "--mysqlx=OFF"]
        # A read-only server cannot create the account, which exists after the first start.
        init_file = [] if hasattr(self, "process") else [f"--init-file={self.directory}/init.sql"]
        return [*self.build_options(), *address, *init_file, "--skip-log-bin", "--innodb-flush-log-at-trx-commit=2"]
