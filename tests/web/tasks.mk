TESTS += test-web

WEB_TESTS = PYTHON=$(PYTHON) node --test --test-concurrency=1 --test-timeout=600000 --test-reporter=spec tests/web/*.test.js

test-web: $(JS_READY) $(PY_READY)
	scripts/need chromium chromium
	WEB_BROWSER=chromium $(WEB_TESTS)

# Newer releases send emulation.setMediaFeaturesOverride, which Firefox ESR 153 does not implement.
FIREFOX_PLAYWRIGHT := $(TOOLS)/playwright-1.63.0/node_modules/playwright-core/index.mjs
$(FIREFOX_PLAYWRIGHT): | $(JS_TOOLS)
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix $(TOOLS)/playwright-1.63.0 playwright-core@1.63.0

# Not part of `make test`.
.PHONY: test-web-firefox
test-web-firefox: $(JS_READY) $(PY_READY) $(FIREFOX_PLAYWRIGHT)
	scripts/need firefox firefox-esr
	WEB_BROWSER=firefox PLAYWRIGHT_MODULE=$(FIREFOX_PLAYWRIGHT) $(WEB_TESTS)
