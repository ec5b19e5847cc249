BENCHES += bench-fleet

# The tables of docs/concepts/fleet.md: the release wheel beside its peers on a real Redis, and then simulated fleets.
FLEET_VENV := $(BUILD)/fleet-venv
bench-fleet: $(WHEEL_READY) $(REDIS)
	$(UV) venv --quiet --clear --python $(PYTHON) $(FLEET_VENV)
	$(UV) pip install --quiet --python $(FLEET_VENV)/bin/python $(WHEEL) -r benches/fleet/requirements.txt
	PYTHONPATH=tests/servers $(FLEET_VENV)/bin/python benches/fleet/round_trips.py
	$(FLEET_VENV)/bin/python benches/fleet/scale.py
