TESTS += test-c test-c-package test-c-sdks test-mqtt

C_TESTS := $(BUILD)/c-tests
C_TEST_FLAGS := -std=c99 $(C_WARNINGS) -I$(FFI_INCLUDE) -Iffi/tests/support -Iffi/examples/board
C_TEST_HEADERS := ffi/include/yanagi.h $(wildcard ffi/tests/*/*.h ffi/examples/board/*.h)
# Three programs, each of which also runs on the emulated boards.
C_SOURCES_unit := ffi/tests/support/check.c $(wildcard ffi/tests/unit/*.c)
C_SOURCES_scenarios := ffi/tests/conformance/line.c ffi/tests/conformance/scenarios.c
C_SOURCES_documents := ffi/tests/conformance/line.c ffi/tests/conformance/documents.c
C_PROGRAMS := unit scenarios documents
SANITIZE := -g -fsanitize=address,undefined -fno-sanitize-recover=all

$(C_TESTS)/scenarios.txt: $(SCENARIOS)
	mkdir -p $(@D)
	cat $^ > $@

# The Rust side is instrumented too, and keeps its overflow checks and debug assertions.
FFI_SANITIZED_LIB := $(C_TESTS)/libyanagi-sanitized.a
$(FFI_SANITIZED_LIB): $(FFI_SOURCES) | $(RUST)
	RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zsanitizer=address -Zexternal-clangrt -Cdebuginfo=line-tables-only' $(FFI_CARGO) \
		cargo rustc --quiet --locked -p yanagi-ffi --crate-type staticlib --target host-tuple
	mkdir -p $(@D)
	cp $(TOOLS)/ffi-target/$$(rustc --print host-tuple)/debug/libyanagi_ffi.a $@

$(C_TESTS)/unit: $(C_SOURCES_unit) $(wildcard ffi/tests/hosted/*.c)
$(C_TESTS)/scenarios: $(C_SOURCES_scenarios)
$(C_TESTS)/documents: $(C_SOURCES_documents)
$(C_PROGRAMS:%=$(C_TESTS)/%): ffi/tests/support/host.c $(C_TEST_HEADERS) $(FFI_SANITIZED_LIB)
	scripts/need cc gcc libc6-dev
	cc $(C_TEST_FLAGS) $(SANITIZE) $(filter %.c,$^) $(FFI_SANITIZED_LIB) -Wl,--gc-sections -lpthread -ldl -o $@

test-c: $(C_PROGRAMS:%=$(C_TESTS)/%) $(C_TESTS)/scenarios.txt
	timeout 300 $(C_TESTS)/unit
	timeout 300 $(C_TESTS)/scenarios < $(C_TESTS)/scenarios.txt
	timeout 300 $(C_TESTS)/documents < tests/conformance/documents.txt
	python3 ffi/tests/excerpts.py docs/c/index.md docs/c/devices.md

test-c-package: $(C_ARCHIVE)
	scripts/need c++ g++
	scripts/need cmake cmake
	scripts/need pkg-config pkg-config
	$(FFI_CARGO) timeout 600 ffi/tests/package/run $(C_ARCHIVE) $(VERSION)

# The validators pin versions that conflict with the Python package's test requirements.
SDK_VENV := $(TOOLS)/sdks
$(SDK_VENV)/requirements.ready: ffi/tests/sdks/requirements.txt | $(TOOLS)/uv/bin/uv
	$(UV) venv --quiet --allow-existing --python $(TOOLS)/uv/bin/python $(@D)
	$(UV) pip install --quiet --python $(@D) -r $<
	touch $@

test-c-sdks: $(C_ARCHIVE) $(SDK_VENV)/requirements.ready $(TOOLS)/firmware.ready $(TOOLS)/venv/yanagi.ready
	$(FFI_CARGO) YANAGI_ARCHIVE=$(C_ARCHIVE) YANAGI_COMMAND=$(VENV)/bin/yanagi \
		$(SDK_VENV)/bin/python -m pytest --quiet -c /dev/null --rootdir . -p no:cacheprovider ffi/tests/sdks

$(C_TESTS)/mqtt-device: $(wildcard ffi/examples/mqtt/*) $(FFI_LIB) $(FFI_EMBED)
	scripts/need /usr/include/mosquitto.h libmosquitto-dev
	mkdir -p $(@D)
	$(FFI_EMBED) ffi/examples/mqtt/policy.json factory_config $@-config.c
	cc -std=c99 $(C_WARNINGS) -I$(FFI_INCLUDE) $(filter %.c,$^) $@-config.c $(FFI_LINK) -lmosquitto -o $@

test-mqtt: $(C_TESTS)/mqtt-device $(TOOLS)/venv/yanagi.ready
	scripts/need '/usr/*bin/mosquitto' mosquitto
	scripts/need mosquitto_pub mosquitto-clients
	PATH=$$PATH:/usr/sbin YANAGI_DEVICE=$< $(PYTHON) -m pytest --quiet ffi/tests/mqtt
