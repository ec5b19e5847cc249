TESTS += test-images

$(BUILD)/outage.svg: docs/images/outage.json docs/images/plot_outage.py $(PY_READY)
	mkdir -p $(@D)
	$(PYTHON) -m yanagi.cli simulate -s $< --json | $(PYTHON) docs/images/plot_outage.py > $@

.PHONY: images
images: $(BUILD)/outage.svg
	cp $< docs/images/

test-images: $(BUILD)/outage.svg
	cmp $< docs/images/outage.svg || { echo "docs/images/outage.svg is out of date: run make images"; exit 1; }
