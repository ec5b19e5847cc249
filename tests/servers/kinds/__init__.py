from .galera import Galera
from .mariadb import MariaDB, Replica
from .mysql import MySQL
from .pgbouncer import PgBouncer
from .postgres import Postgres, Standby
from .proxy import Proxy
from .redis import Redis
from .tls_postgres import TlsPostgres

KINDS = {
    kind.__name__.lower(): kind
    for kind in (Redis, Postgres, TlsPostgres, Standby, PgBouncer, MariaDB, Replica, MySQL, Galera, Proxy)
}
