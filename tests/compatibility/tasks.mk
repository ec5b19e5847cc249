TESTS += test-compatibility-python test-compatibility-js

# tests/servers and tests/durable provide the server launchers.
COMPATIBILITY_PYTHON = PYTHONPATH=tests/compatibility/python:tests/servers:tests/durable $(PYTHON)

test-compatibility-python: $(PY_READY) $(REDIS) $(POSTGRES)
	$(COMPATIBILITY_PYTHON) -m pytest --quiet tests/compatibility/python

test-compatibility-js: $(JS_READY) $(REDIS) $(POSTGRES)
	node --test --test-reporter=spec tests/compatibility/javascript/*.test.js

.PHONY: compatibility-fixtures
compatibility-fixtures: $(PY_READY) $(JS_READY) $(REDIS) $(POSTGRES)
	$(COMPATIBILITY_PYTHON) tests/compatibility/python/generate.py tests/compatibility/fixtures/$(VERSION)
