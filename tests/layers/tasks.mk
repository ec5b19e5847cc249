TESTS += test-layers

test-layers: $(DEMO_DEVICE) $(PY_READY) $(JS_READY) $(RUST)
	cargo build --quiet --locked -p yanagi-rust-tests --bins
	DEVICE=$(DEMO_DEVICE) RUST_PROGRAMS=$${CARGO_TARGET_DIR:-target}/debug PYTHONPATH=tests/layers \
		$(PYTHON) -m pytest --quiet --capture=no tests/layers
