LINTS += lint-rust-features
TESTS += test-rust-features

lint-rust-features: $(RUST)
	cargo clippy --quiet --locked -p yanagi-rust-tests --all-targets -- -D warnings

test-rust-features: $(RUST)
	cargo test --quiet --locked -p yanagi-rust-tests
