# `make docs` builds the site in build/docs/site. Its tools are installed apart from those of the tests.
SITE_VENV := $(TOOLS)/site
SITE_NODE_MODULES := docs/site/node_modules
API_DIRECTORY := $(BUILD)/docs/api

$(SITE_VENV)/requirements.ready: docs/site/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(TOOLS)/uv/bin/python $(SITE_VENV)
	$(UV) pip install --quiet --python $(SITE_VENV) -r $<
	touch $@

$(SITE_NODE_MODULES)/.ready: docs/site/package-lock.json | $(JS_TOOLS)
	cd docs/site && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

$(API_DIRECTORY)/javascript/index.html: $(JS_READY) $(SITE_NODE_MODULES)/.ready docs/site/typedoc.json docs/site/import-paths.js
	$(SITE_NODE_MODULES)/.bin/typedoc --options docs/site/typedoc.json --out $(@D)

$(API_DIRECTORY)/rust/yanagi/index.html: $(CORE_SOURCES) $(shell find core/src -name '*.md') | $(RUST)
	cargo doc --quiet --locked --no-deps -p yanagi --all-features
	rm -rf $(API_DIRECTORY)/rust && mkdir -p $(API_DIRECTORY)
	cp -R $(or $(CARGO_TARGET_DIR),target)/doc $(API_DIRECTORY)/rust

$(API_DIRECTORY)/c/index.html: ffi/include/yanagi.h docs/site/Doxyfile
	scripts/need doxygen doxygen
	mkdir -p $(API_DIRECTORY)
	doxygen docs/site/Doxyfile

.PHONY: docs serve-docs
docs: $(SITE_VENV)/requirements.ready $(patsubst %,$(API_DIRECTORY)/%/index.html,javascript rust/yanagi c)
	PATH=$(SITE_VENV)/bin:$$PATH NO_MKDOCS_2_WARNING=1 mkdocs build --config-file docs/site/mkdocs.yml

serve-docs: docs
	python3 -m http.server --bind 127.0.0.1 --directory $(BUILD)/docs/site 8000
