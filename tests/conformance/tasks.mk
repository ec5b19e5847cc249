TESTS += test-conformance

GENERATED_SCENARIOS := $(BUILD)/conformance/generated.txt
SCENARIOS := $(wildcard $(CURDIR)/tests/conformance/scenarios/*.txt) $(GENERATED_SCENARIOS)

$(GENERATED_SCENARIOS): $(CORE_SOURCES) $(shell find tests/conformance/src -name "*.rs") | $(RUST)
	mkdir -p $(@D)
	cargo run --quiet --locked -p yanagi-conformance > $@

test-conformance: $(GENERATED_SCENARIOS)
	cargo test --quiet --locked -p yanagi-conformance

# The engine's behaviour is pinned, so that a change to it is made on purpose.
.PHONY: conformance-digest
conformance-digest: $(GENERATED_SCENARIOS)
	sha256sum < $< | cut -d' ' -f1 > tests/conformance/generated.sha256
