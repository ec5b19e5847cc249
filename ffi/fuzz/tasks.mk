LINTS += lint-fuzz-c
C_FUZZ := --manifest-path ffi/fuzz/Cargo.toml

# AddressSanitizer is an unstable Rust feature, so it needs RUSTC_BOOTSTRAP.
.PHONY: fuzz-c
fuzz-c: $(TOOLS)/cargo/bin/cargo-fuzz
	mkdir -p $(BUILD)/fuzz/c
	RUSTC_BOOTSTRAP=1 cargo fuzz run --fuzz-dir ffi/fuzz calls $(BUILD)/fuzz/c -- \
		-max_total_time=$(FUZZ_SECONDS) -max_len=4096 -verbosity=0 -print_final_stats=1

lint-fuzz-c: $(RUST)
	cargo fmt --check $(C_FUZZ)
	CUSTOM_LIBFUZZER_PATH=./unused.a cargo clippy --quiet --locked $(C_FUZZ) --target-dir target/fuzz-lint -- -D warnings
