# Prerequisites for tests that start servers with run.py.
REDIS := need-redis
POSTGRES := need-postgres
MARIADB := need-mariadb

.PHONY: $(REDIS) $(POSTGRES) $(MARIADB)
$(REDIS):
	@scripts/need redis-server redis-server
$(POSTGRES):
	@command -v initdb >/dev/null || scripts/need '/usr/lib/postgresql/*/bin/initdb' postgresql
# The -core packages install the programs without a system service.
$(MARIADB):
	@scripts/need mariadb-install-db mariadb-server-core
	@scripts/need mariadb mariadb-client-core
