TESTS += test-api-js

# The documentation test needs the compiler API of the site's TypeScript version.
test-api-js: $(JS_READY) docs/site/node_modules/.ready
	node --test --test-timeout=300000 --test-reporter=spec tests/api-js/*.test.js
