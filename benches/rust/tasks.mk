LINTS += lint-bench-rust
BENCHES += bench-rust
RUST_BENCHES := --manifest-path benches/rust/Cargo.toml

lint-bench-rust: $(RUST)
	cargo fmt --check $(RUST_BENCHES)
	cargo clippy --quiet --locked $(RUST_BENCHES) -- -D warnings

bench-rust: $(RUST)
	cargo run --quiet --locked --release $(RUST_BENCHES)
