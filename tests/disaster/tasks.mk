TESTS += test-disaster

.PHONY: drill
drill: $(PY_READY) $(REDIS) $(POSTGRES)
	PYTHONPATH=tests/servers $(PYTHON) tests/disaster/drill.py

test-disaster: $(PY_READY) $(REDIS) $(POSTGRES)
	$(PYTHON) -m pytest --quiet -o pythonpath="tests/servers tests/disaster" tests/disaster
