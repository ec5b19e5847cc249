LINTS += lint-rust
TESTS += test-core test-bare

lint-rust: $(RUST)
	cargo fmt --all --check
	cargo clippy --quiet --locked -p yanagi --all-targets --all-features -- -D warnings
	cargo clippy --quiet --locked -p yanagi-conformance --all-targets -- -D warnings

test-core: $(RUST)
	cargo test --quiet --locked -p yanagi

# Only `core` is built for the target, so any use of `alloc` or `std` fails.
test-bare: $(RUST)
	$(BARE_CARGO) build --quiet --locked -p yanagi --profile small --target thumbv6m-none-eabi \
		--features json,durable,defmt,embassy
