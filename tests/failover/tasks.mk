TESTS += test-failover
BENCHES += bench-failover

FAILOVER_PATH := tests/failover:tests/servers
FAILOVER_PYTHON := PYTHONPATH=$(FAILOVER_PATH) $(PYTHON)

.PHONY: need-pgbouncer need-galera
need-pgbouncer:
	@scripts/need openssl openssl
	@command -v pgbouncer >/dev/null || scripts/need /usr/sbin/pgbouncer pgbouncer
need-galera:
	@scripts/need /usr/lib/galera/libgalera_smm.so galera-4

FAILOVER_SERVERS = $(POSTGRES) $(MARIADB) need-pgbouncer need-galera
test-durable-js: need-pgbouncer

test-failover: $(PY_READY) $(FAILOVER_SERVERS)
	$(FAILOVER_PYTHON) -m pytest --quiet tests/failover

# The MariaDB tests on Oracle's MySQL, which Debian does not package. This needs micromamba, unless
# MYSQL_PREFIX names an existing installation that any user can read.
MYSQL_PREFIX ?= /var/tmp/yanagi-mysql
.PHONY: test-failover-mysql
test-failover-mysql: $(PY_READY) $(FAILOVER_SERVERS)
	test -x $(MYSQL_PREFIX)/bin/mysqld || micromamba create --yes --quiet --prefix $(MYSQL_PREFIX) --channel conda-forge mysql-server
	MYSQL_PREFIX=$(MYSQL_PREFIX) $(FAILOVER_PYTHON) -m pytest --quiet tests/failover -k 'mysql and not drill and not galera'

# The same tests on the oldest frameworks that pyproject.toml allows.
OLDEST_FRAMEWORKS := $(TOOLS)/oldest-frameworks
.PHONY: test-failover-oldest
test-failover-oldest: $(PY_READY) $(FAILOVER_SERVERS)
	$(UV) pip install --quiet --python $(PYTHON) --no-deps --target $(OLDEST_FRAMEWORKS) sqlalchemy==2.0.43 django==5.1
	PYTHONPATH=$(OLDEST_FRAMEWORKS):$(FAILOVER_PATH) $(PYTHON) -m pytest --quiet tests/failover

# The drill with DNS lagging for LAG seconds. It fails unless writes resume within a second.
LAG ?= 20
bench-failover: $(PY_READY) $(POSTGRES) $(MARIADB)
	$(FAILOVER_PYTHON) tests/failover/drill.py $(LAG)

LINTS += lint-template
lint-template: $(VENV)/requirements.ready
	$(VENV)/bin/cfn-lint --region us-east-1 --template python/examples/remediator/template.yaml
