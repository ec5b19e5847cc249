TESTS += test-durable test-durable-race

DURABLE_PYTEST = $(PYTHON) -m pytest --quiet -o pythonpath="tests/servers tests/durable"

test-durable: $(PY_READY) $(REDIS) $(POSTGRES)
	$(DURABLE_PYTEST) tests/durable --ignore tests/durable/test_race.py

# Not part of `make test`: Debian 12 has no Valkey. Install it, or set its path in VALKEY_SERVER.
VALKEY_SERVER ?= valkey-server
.PHONY: valkey
valkey: $(PY_READY) $(JS_READY)
	REDIS_SERVER=$(VALKEY_SERVER) $(DURABLE_PYTEST) tests/durable -k "redis or valkey"

.PHONY: race
test-durable-race: export MOTO_KEYS := 200
test-durable-race race: $(PY_READY) $(JS_READY) $(REDIS) $(POSTGRES)
	$(DURABLE_PYTEST) --capture=no tests/durable/test_race.py
