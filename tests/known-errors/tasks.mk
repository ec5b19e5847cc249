TESTS += test-known-errors

test-known-errors: $(PY_READY) $(REDIS) $(POSTGRES) $(MARIADB)
	PYTHONPATH=tests/servers $(PYTHON) -m pytest --quiet tests/known-errors
