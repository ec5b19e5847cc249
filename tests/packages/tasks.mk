TESTS += test-python-free-threaded
DISTS += dist-sdist dist-wheel-arm64 dist-wheel-musl dist-wheel-free-threaded

dist-sdist: $(VENV)/requirements.ready $(RUST)
	$(MATURIN) sdist --out dist

# The standard library is built from source, so no target has to be installed.
BUILD_CROSS_WHEEL = RUSTC_BOOTSTRAP=1 $(MATURIN) build --quiet --release --locked --strip --out dist --zig -Zbuild-std
ARM64_ROOT := /usr/aarch64-linux-gnu

# libgcc is linked for the same reason as in the native wheel.
dist-wheel-arm64: $(VENV)/requirements.ready $(RUST)
	scripts/need $(ARM64_ROOT)/lib/libgcc_s.so.1 libgcc-s1-arm64-cross
	$(BUILD_CROSS_WHEEL) --target aarch64-unknown-linux-gnu --compatibility manylinux2014 \
		-- -C link-arg=$(ARM64_ROOT)/lib/libgcc_s.so.1

dist-wheel-musl: $(VENV)/requirements.ready $(RUST)
	$(BUILD_CROSS_WHEEL) --target x86_64-unknown-linux-musl --compatibility musllinux_1_2

FREE_THREADED_PYTHON := $(TOOLS)/python3.14t/bin/python
$(FREE_THREADED_PYTHON): | $(UV)
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(TOOLS)/python3.14t --channel conda-forge python-freethreading=3.14; \
	else UV_PYTHON_DOWNLOADS=automatic $(UV) venv --quiet --python 3.14t $(TOOLS)/python3.14t; fi

# Free-threaded CPython has no stable ABI, so it needs a wheel of its own.
BUILD_FREE_THREADED_WHEEL = $(MATURIN) build --quiet --locked --strip --interpreter $(FREE_THREADED_PYTHON) \
	--target-dir target/free-threaded
dist-wheel-free-threaded: $(VENV)/requirements.ready $(RUST) | $(FREE_THREADED_PYTHON)
	$(BUILD_FREE_THREADED_WHEEL) --release --out dist $(WHEEL_FLAGS)

FREE_THREADED_VENV := $(TOOLS)/pytest3.14t
FREE_THREADED_TESTS := $(GC_TESTS) $(patsubst %,python/tests/test_%.py,threads soak overload)
$(FREE_THREADED_VENV)/yanagi.ready: $(PY_NATIVE_SOURCES) $(shell find python/yanagi -name '*.py') python/requirements/tools.txt \
		| $(VENV)/requirements.ready $(RUST) $(FREE_THREADED_PYTHON)
	rm -rf $(BUILD)/free-threaded
	$(BUILD_FREE_THREADED_WHEEL) --compatibility linux --out $(BUILD)/free-threaded
	$(UV) venv --quiet --allow-existing --python $(FREE_THREADED_PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --reinstall-package yanagi $(BUILD)/free-threaded/*.whl \
		$$(grep ^pytest python/requirements/tools.txt)
	touch $@

test-python-free-threaded: $(FREE_THREADED_VENV)/yanagi.ready
	$(FREE_THREADED_VENV)/bin/python -m pytest --quiet --noconftest $(FREE_THREADED_TESTS)

ARM64_PYTHON := $(TOOLS)/python-arm64/bin/python3.13
$(ARM64_PYTHON):
	micromamba create --yes --quiet --no-pyc --prefix $(TOOLS)/python-arm64 --platform linux-aarch64 --channel conda-forge python=3.13

MUSL_PYTHON := $(TOOLS)/python-musl/bin/python3
$(MUSL_PYTHON):
	scripts/need musl-gcc musl-tools
	tests/packages/build-musl-python $(TOOLS)/python-musl

# Not part of `make test`, since these packages take minutes to build. Run it after `make dist`.
.PHONY: verify-dist
verify-dist: $(VENV)/requirements.ready $(RUST) $(ARM64_PYTHON) $(MUSL_PYTHON)
	scripts/need qemu-aarch64-static qemu-user-static
	YANAGI_DIST=$(or $(DIST),$(CURDIR)/dist) YANAGI_UV=$(UV) MUSL_PYTHON=$(MUSL_PYTHON) \
		ARM64_PYTHON="qemu-aarch64-static -L $(ARM64_ROOT) $(ARM64_PYTHON)" $(PYTHON) -m pytest --quiet -p no:yanagi tests/packages
