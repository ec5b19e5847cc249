LINTS += lint-bench-c
BENCHES += bench-c
C_BENCHES := --manifest-path benches/c/Cargo.toml
C_BENCH_FLAGS := -std=c99 -O2 $(C_WARNINGS) -I$(FFI_INCLUDE)

lint-bench-c: $(RUST)
	cargo fmt --check $(C_BENCHES)
	$(FFI_CARGO) cargo clippy --quiet --locked $(C_BENCHES) -- -D warnings
	cc $(C_BENCH_FLAGS) -fsyntax-only benches/c/main.c

bench-c: $(FFI_LIB)
	$(FFI_CARGO) cargo build --quiet --locked --release $(C_BENCHES)
	cc $(C_BENCH_FLAGS) benches/c/main.c $(TOOLS)/ffi-target/release/libyanagi_bench_c.a $(FFI_LINK) -o $(BUILD)/bench-c
	$(BUILD)/bench-c
