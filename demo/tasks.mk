LINTS += lint-demo
TESTS += demo
DEMO_DEVICE := $(BUILD)/demo/device

$(DEMO_DEVICE): demo/device.c $(FFI_LIB)
	scripts/need curl-config libcurl4-openssl-dev
	mkdir -p $(@D)
	$(CC) -std=c99 $(C_WARNINGS) -I$(FFI_INCLUDE) $< $(FFI_LINK) -lcurl -o $@

demo: $(DEMO_DEVICE) $(PY_READY) $(JS_READY)
	@$(PYTHON) demo/run.py $(DEMO_DEVICE)

lint-demo: $(PY_READY)
	$(VENV)/bin/mypy --no-error-summary demo
