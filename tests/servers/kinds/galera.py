import os
from urllib.parse import urlsplit

from .mariadb import MariaDB
from .process import HOST, reserve_port, wait_until

PROVIDER = "/usr/lib/galera/libgalera_smm.so"
# A state transfer between nodes on one machine. Debian has the usual ones only in the package with a system service.
TRANSFER_SCRIPT = """\
#!/bin/sh
while [ $# -gt 0 ]; do
    case $1 in --role) role=$2 ;; --address) address=$2 ;; --datadir) data=$2 ;; esac
    shift
done
wait_for_file() {
    until [ -s "$data/$1" ]; do [ -d "$data" ] || exit 1; sleep 0.05; done
}
if [ "$role" = donor ]; then
    rm -f "$data/tables_flushed"
    echo "flush tables"
    wait_for_file tables_flushed
    cp -r "$data"/*/ "$data"/ibdata1 "$data"/ib_logfile0 "$data"/aria_log* "/${address#*/}"
    echo continue
    cp "$data/tables_flushed" "/${address#*/}/position"
    echo "done $(cat "$data/tables_flushed")"
else
    echo "ready 127.0.0.1:0$data"
    wait_for_file position
    cat "$data/position"
fi
"""


class Galera(MariaDB):
    """A node of a new cluster, or of the cluster of the node at `primary`."""

    def create_data_directory(self):
        if self.primary:
            self.run_command("mkdir", "data")
        else:
            super().create_data_directory()
        script = self.directory / "wsrep_sst_copy"
        script.write_text(TRANSFER_SCRIPT)
        script.chmod(0o755)

    def build_command(self):
        self.reservations = reserve_port(), reserve_port()
        address, transfer_address = (f"{HOST}:{port.getsockname()[1]}" for port in self.reservations)
        peer = self.run_sql("SELECT @@wsrep_node_address", urlsplit(self.primary).port) if self.primary else ""
        options = f"gmcast.listen_addr=tcp://{address};ist.recv_addr={transfer_address};gcache.size=1M"
        # The first node keeps its quorum when the second leaves.
        options += f";pc.weight={1 if self.primary else 2}"
        timeouts = "evs.keepalive_period=PT0.2S;evs.suspect_timeout=PT2S;evs.inactive_timeout=PT4S"
        return [
            "env",
            f"PATH={self.directory}:{os.environ['PATH']}",
            *super().build_command(),
            "--binlog-format=ROW",
            "--wsrep-on=ON",
            f"--wsrep-provider={PROVIDER}",
            f"--wsrep-provider-options={options};{timeouts}",
            f"--wsrep-cluster-address=gcomm://{peer}",
            f"--wsrep-node-address={address}",
            "--wsrep-sst-method=copy",
        ]

    def initialize_server(self):
        wait_until(self.is_ready)
        if not self.primary:
            super().initialize_server()

    def is_ready(self):
        return self.run_sql("SHOW STATUS LIKE 'wsrep_ready'", self.port).endswith("ON")

    def isolate(self):
        """Disconnects this node from the others, and waits until it has lost its quorum."""
        self.run_sql("SET GLOBAL wsrep_provider_options = 'gmcast.isolate=1'")
        wait_until(lambda: not self.is_ready())
