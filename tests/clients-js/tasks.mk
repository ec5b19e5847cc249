TESTS += test-clients-js

JS_CLIENTS := tests/clients-js/node_modules/.ready
$(JS_CLIENTS): tests/clients-js/package-lock.json | $(JS_TOOLS)
	cd tests/clients-js && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

test-clients-js: $(JS_READY) $(JS_CLIENTS)
	node --test --test-timeout=300000 --test-reporter=spec tests/clients-js/*.test.js
	cd tests/clients-js && node_modules/.bin/jest --runInBand
