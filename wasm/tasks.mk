LINTS += lint-js
TESTS += test-js
DISTS += dist-js

WASM_BINDGEN_VERSION := $(shell sed -n 's/^wasm-bindgen = .*"=\([0-9.]*\)".*/\1/p' wasm/Cargo.toml)
WASM_BINDGEN := $(TOOLS)/wasm-bindgen-$(WASM_BINDGEN_VERSION).ready
WASM_TARGET := $(or $(CARGO_TARGET_DIR),target)/wasm32-unknown-unknown
JS_TOOLS := node_modules/.ready
JS_WASM := $(BUILD)/wasm/core.js $(BUILD)/wasm/fleet.js $(BUILD)/wasm/idempotency.js
WASM_SHARED_SOURCES := $(CORE_SOURCES) $(shell find wasm/support -type f)
JS_SOURCES := $(shell find wasm/ts wasm/scripts -path wasm/ts/generated -prune -o -type f -print)
# The dependencies are installed and the package is built: "yanagi" imports anywhere in the checkout.
JS_READY := $(BUILD)/wasm/ready
JS_PACKAGE := dist/yanagi-$(VERSION).tgz

$(WASM_BINDGEN): | $(RUST)
	[[ $$(wasm-bindgen --version 2>/dev/null) == *" $(WASM_BINDGEN_VERSION)" ]] || \
		cargo install --quiet --locked --debug --force --root $(TOOLS)/cargo \
			--bin wasm-bindgen wasm-bindgen-cli@$(WASM_BINDGEN_VERSION)
	touch $@

$(JS_TOOLS): package-lock.json
	scripts/need npm nodejs npm
	npm ci --ignore-scripts --no-audit --no-fund
	ln -s .. node_modules/yanagi
	touch $@

# One crate at a time, so that Cargo does not unify their features. The second argument is the profile:
# idempotency is optimised for speed, since it hashes payloads and only its users bundle it.
define bind_wasm
cargo build --quiet --locked -p $(1) --profile $(2) --target wasm32-unknown-unknown
wasm-bindgen --target web --omit-default-module-path --out-dir $(@D) --out-name $(basename $(@F)) \
	$(WASM_TARGET)/$(2)/$(subst -,_,$(1)).wasm
endef

$(BUILD)/wasm/core.js: $(WASM_SHARED_SOURCES) wasm/Cargo.toml $(shell find wasm/src -type f) | $(WASM_BINDGEN)
	$(call bind_wasm,yanagi-wasm,small)

$(BUILD)/wasm/fleet.js: $(WASM_SHARED_SOURCES) $(shell find wasm/fleet -type f) | $(WASM_BINDGEN)
	$(call bind_wasm,yanagi-wasm-fleet,small)

$(BUILD)/wasm/idempotency.js: $(WASM_SHARED_SOURCES) $(shell find wasm/idempotency -type f) | $(WASM_BINDGEN)
	$(call bind_wasm,yanagi-wasm-idempotency,release)

$(JS_READY): $(JS_TOOLS) $(JS_WASM) $(JS_SOURCES) wasm/tsconfig.json
	node wasm/scripts/build.js
	touch $@

$(JS_PACKAGE): $(JS_READY) package.json $(wildcard README.md docs/policy.schema.json)
	mkdir -p dist
	npm pack --ignore-scripts --silent --pack-destination dist

.PHONY: js js-wasm
js: $(JS_READY)
js-wasm: $(JS_WASM)
dist-js: $(JS_PACKAGE)

# Building the package runs the type checker.
lint-js: $(JS_READY)
	node_modules/.bin/biome ci --error-on-warnings
	cargo clippy --quiet --locked -p yanagi-wasm --target wasm32-unknown-unknown -- -D warnings
	cargo clippy --quiet --locked -p yanagi-wasm-fleet --target wasm32-unknown-unknown -- -D warnings
	cargo clippy --quiet --locked -p yanagi-wasm-idempotency --target wasm32-unknown-unknown -- -D warnings

test-js: $(JS_READY) $(GENERATED_SCENARIOS)
	node --expose-gc --test --test-timeout=300000 --test-reporter=spec $$(find wasm/tests -name '*.test.js')
