BENCHES += bench-js

JS_PEERS := benches/js/node_modules/.ready
$(JS_PEERS): benches/js/package-lock.json | $(JS_TOOLS)
	cd benches/js && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

bench-js: $(JS_READY) $(JS_PEERS) need-redis
	for bench in $(filter-out %/harness.js,$(wildcard benches/js/*.js)); do node --expose-gc $$bench; done
