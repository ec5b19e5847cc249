BENCHES += bench-python

# The release wheel beside its peers. `make bench-python ROWS=calls` runs rows_calls.py alone.
BENCH_VENV := $(TOOLS)/bench-venv
bench-python: $(WHEEL_READY) $(REDIS)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(BENCH_VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(BENCH_VENV) --reinstall-package yanagi $(WHEEL) \
		$(addprefix -r ,$(wildcard benches/python/requirements*.txt))
	PYTHONPATH=tests/servers $(BENCH_VENV)/bin/python benches/python/main.py $(ROWS)
