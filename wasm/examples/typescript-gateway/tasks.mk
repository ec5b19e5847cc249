TESTS += test-example-gateway

GATEWAY := wasm/examples/typescript-gateway
$(GATEWAY)/node_modules/.ready: $(GATEWAY)/package-lock.json | $(JS_TOOLS)
	cd $(GATEWAY) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

.PHONY: example-gateway
example-gateway: $(JS_READY) $(GATEWAY)/node_modules/.ready
	node_modules/.bin/tsc --project $(GATEWAY)

test-example-gateway: example-gateway
	node --test --test-timeout=300000 --test-reporter=spec $(GATEWAY)/gateway.test.js
