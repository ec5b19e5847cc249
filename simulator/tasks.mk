LINTS += lint-simulator
TESTS += test-simulator

lint-simulator: $(RUST)
	cargo clippy --quiet --locked -p yanagi-simulator --all-targets -- -D warnings

# The tests simulate millions of calls, so this one crate is optimised.
test-simulator: $(RUST)
	cargo test --quiet --locked -p yanagi-simulator --config 'profile.dev.package.yanagi-simulator.opt-level=2'

# The tables in docs/concepts/defaults.md, and the time for a million attempts, from the release wheel.
BENCHES += bench-simulator
SIMULATOR_VENV := $(BUILD)/simulator-venv

bench-simulator: $(WHEEL_READY)
	$(UV) venv --quiet --clear --python $(PYTHON) $(SIMULATOR_VENV)
	$(UV) pip install --quiet --python $(SIMULATOR_VENV)/bin/python $(WHEEL) -c python/requirements/adapters.txt botocore
	$(SIMULATOR_VENV)/bin/yanagi simulate --summary \
		--against no-retry,plain-retry,dotnet-standard,dotnet-model,botocore,grpc-model
	for seed in 101 102 103 104 105; do \
		$(SIMULATOR_VENV)/bin/yanagi simulate simulator/examples/blocking.json --random 120 --seed $$seed \
			--against default,no-retry,plain-retry,aws-model,grpc-model,dotnet-model || exit; \
	done
	time $(SIMULATOR_VENV)/bin/yanagi simulate -s simulator/examples/million.json --against none --seeds 1
