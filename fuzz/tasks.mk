LINTS += lint-fuzz
FUZZ_SECONDS ?= 600
FUZZ_TARGETS := $(basename $(notdir $(wildcard fuzz/targets/*.rs)))

CARGO_FUZZ := $(TOOLS)/cargo/bin/cargo-fuzz
CARGO_MUTANTS := $(TOOLS)/cargo/bin/cargo-mutants
$(CARGO_FUZZ): | $(RUST)
	scripts/need c++ g++
	cargo install --quiet --debug --locked --root $(TOOLS)/cargo cargo-fuzz@0.13.2
$(CARGO_MUTANTS): | $(RUST)
	cargo install --quiet --debug --locked --root $(TOOLS)/cargo cargo-mutants@27.1.0

.PHONY: fuzz mutants $(FUZZ_TARGETS:%=fuzz-%)
fuzz: $(FUZZ_TARGETS:%=fuzz-%) fuzz-c

# The core has no unsafe code, so overflow checks find more than a sanitizer would.
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: $(CARGO_FUZZ)
	python3 fuzz/seed.py $* $(BUILD)/fuzz/$*
	cargo fuzz run --sanitizer none $* $(BUILD)/fuzz/$* -- -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -verbosity=0 -print_final_stats=1

# Hours on two cores. For a sample: make mutants MUTANTS='--shard 0/10 --sharding round-robin'
mutants: $(CARGO_MUTANTS)
	mkdir -p $(BUILD)
	cargo mutants --package yanagi --test-package yanagi,yanagi-conformance --output $(BUILD) $(MUTANTS)

lint-fuzz: $(RUST)
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	CUSTOM_LIBFUZZER_PATH=./unused.a cargo clippy --quiet --locked --manifest-path fuzz/Cargo.toml --target-dir target/fuzz-lint -- -D warnings
