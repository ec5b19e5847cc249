TESTS += test-durable-js

test-durable-js: $(JS_READY) $(PY_READY) $(REDIS) $(POSTGRES)
	PYTHON=$(PYTHON) node --test --test-timeout=900000 --test-reporter=spec tests/durable-js/*.test.js
