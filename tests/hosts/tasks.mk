TESTS += test-hosts test-soak-js

JS_HOSTS := tests/hosts/node_modules/.ready
$(JS_HOSTS): tests/hosts/package-lock.json | $(JS_TOOLS)
	cd tests/hosts && npm ci --no-audit --no-fund --loglevel=error
	touch $@

# Installing from git builds the WebAssembly again, so its dependencies are kept between runs.
test-hosts: $(JS_PACKAGE) $(JS_HOSTS)
	scripts/need chromium chromium
	PACKAGE=$(abspath $(JS_PACKAGE)) CARGO_TARGET_DIR=$(BUILD)/git-install \
		node --test --test-timeout=1800000 --test-reporter=spec tests/hosts/{hosts,hono}.test.js

test-soak-js: $(JS_READY)
	node --test --test-reporter=spec tests/hosts/soak.test.js
