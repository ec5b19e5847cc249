TESTS += test-fleet

FLEET_PYTEST = $(PYTHON) -m pytest --quiet -o pythonpath="tests/servers tests/durable tests/fleet"

test-fleet: $(PY_READY) $(JS_READY) $(REDIS) $(POSTGRES)
	$(FLEET_PYTEST) tests/fleet

# The drills at full length, with the default store timeout and tight bounds. They need an idle machine.
.PHONY: fleet-drills
race: fleet-drills
fleet-drills: $(PY_READY) $(JS_READY) $(REDIS) $(POSTGRES)
	FULL_DRILLS=1 $(FLEET_PYTEST) --capture=no --timeout=300 tests/fleet/test_drills.py
