LINTS += lint-python
TESTS += test-python test-python-gc test-python-packaging
DISTS += dist-python

VENV := $(TOOLS)/venv
PYTHON := $(VENV)/bin/python
UV := $(TOOLS)/uv/bin/uv
# The venv, with every requirements file installed and the extension built in place.
PY_READY := $(VENV)/yanagi.ready
# The release wheel is the one file that this pattern matches, once $(WHEEL_READY) is built.
WHEEL := $(CURDIR)/dist/yanagi-$(VERSION)-cp310-abi3-$(if $(filter Linux,$(shell uname)),manylinux*_$(shell uname -m),*).whl
WHEEL_READY := $(BUILD)/wheel.ready

export UV_PYTHON_DOWNLOADS := never
export AWS_EC2_METADATA_DISABLED := true

PY_REQUIREMENTS := $(wildcard python/requirements/*.txt)
PY_NATIVE_SOURCES := $(CORE_SOURCES) pyproject.toml python/Cargo.toml $(wildcard python/*.rs) $(shell find python/src simulator/src -name '*.rs')
# maturin configures pyo3 in its own way, so sharing cargo's target directory would cause a rebuild at each switch.
MATURIN := VIRTUAL_ENV=$(VENV) PATH=$(VENV)/bin:$(dir $(UV)):$$PATH CARGO_TARGET_DIR=$(CURDIR)/target/python maturin

$(UV):
	@python3 -c 'import ensurepip' 2>/dev/null || scripts/need '/usr/lib/python3*/ensurepip' python3-venv
	python3 -m venv $(TOOLS)/uv
	$(TOOLS)/uv/bin/pip install --quiet uv==0.14.0

$(VENV)/requirements.ready: $(PY_REQUIREMENTS) | $(UV)
	$(UV) venv --quiet --allow-existing --python $(TOOLS)/uv/bin/python $(VENV)
	$(UV) pip install --quiet --python $(PYTHON) $(addprefix -r ,$(PY_REQUIREMENTS))
	touch $@

$(PY_READY): $(PY_NATIVE_SOURCES) | $(VENV)/requirements.ready $(RUST)
	$(MATURIN) develop --quiet --uv
	touch $@

# zig links against an old glibc, so that the wheel also loads on Lambda's Amazon Linux 2.
# Its own unwinder would crash when glibc unwinds a daemon thread, so the system's is linked instead.
WHEEL_FLAGS := $(if $(filter Linux,$(shell uname)),\
	--zig --compatibility manylinux2014 -- -C link-arg=$$(cc -print-file-name=libgcc_s.so.1))
$(WHEEL_READY): $(PY_NATIVE_SOURCES) $(shell find python/yanagi -name '*.py*' -not -name '*.pyc') | $(VENV)/requirements.ready $(RUST)
	rm -f $(WHEEL)
	$(MATURIN) build --quiet --release --locked --strip --out dist $(WHEEL_FLAGS)
	mkdir -p $(@D) && touch $@

lint-python: $(VENV)/requirements.ready $(RUST)
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/ruff format --quiet --check
	$(VENV)/bin/mypy --no-error-summary
	cargo clippy --quiet --locked -p yanagi-python -- -D warnings

test-python: $(PY_READY) $(GENERATED_SCENARIOS)
	YANAGI_SCENARIOS="$(SCENARIOS)" $(PYTHON) -m pytest --quiet python/tests

dist-python: $(WHEEL_READY)

# Run it after changing a key of the policy document.
.PHONY: settings-types
settings-types: schema
	python3 scripts/generate_settings_types.py

OTHER_PYTHONS := $(TOOLS)/python3.10/bin/python $(TOOLS)/python3.13/bin/python
$(TOOLS)/python3.%/bin/python: | $(UV)
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(TOOLS)/python3.$* --channel conda-forge python=3.$*; \
	else UV_PYTHON_DOWNLOADS=automatic $(UV) venv --quiet --python 3.$* $(TOOLS)/python3.$*; fi

# The call tests, with a garbage collection at almost every allocation. The abi3 extension serves every version.
GC_VENVS := $(TOOLS)/pytest3.10 $(TOOLS)/pytest3.13
GC_TESTS := $(patsubst %,python/tests/test_%.py,asyncio breaker calls deadline decorator_protocol fast_path streams)
$(TOOLS)/pytest3.%/requirements.ready: python/requirements/tools.txt | $(TOOLS)/python3.%/bin/python
	$(UV) venv --quiet --allow-existing --python $(TOOLS)/python3.$*/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) $$(grep ^pytest $<)
	touch $@

test-python-gc: $(PY_READY) $(GC_VENVS:=/requirements.ready) | $(OTHER_PYTHONS)
	for venv in $(VENV) $(GC_VENVS); do \
		PYTHONPATH=python:python/tests PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $$venv/bin/python -m pytest --quiet --noconftest \
			-p pytest_asyncio.plugin -p pytest_timeout -p yanagi._pytest_plugin -p gc_stress $(GC_TESTS) || exit; \
	done

test-python-packaging: $(PY_READY) $(WHEEL_READY) | $(OTHER_PYTHONS)
	YANAGI_WHEEL=$$(echo $(WHEEL)) YANAGI_UV=$(UV) YANAGI_PYTHONS="$(OTHER_PYTHONS)" $(PYTHON) -m pytest --quiet python/packaging
