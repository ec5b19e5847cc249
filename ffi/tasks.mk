LINTS += lint-c
DISTS += dist-c

# The library is built in its installed layout.
FFI_PREFIX := $(BUILD)/c
FFI_LIB := $(FFI_PREFIX)/lib/libyanagi.a
FFI_INCLUDE := $(CURDIR)/ffi/include
FFI_LINK := $(FFI_LIB) -Wl,--gc-sections -lpthread -ldl
FFI_EMBED := $(FFI_PREFIX)/bin/yanagi-embed
C_WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror

FFI_TARGETS := thumbv6m-none-eabi thumbv7m-none-eabi thumbv7em-none-eabihf thumbv8m.main-none-eabi \
	riscv32imc-unknown-none-elf riscv32imac-unknown-none-elf riscv32imafc-unknown-none-elf
FFI_BARE_LIBS := $(FFI_TARGETS:%=$(FFI_PREFIX)/lib/%/libyanagi.a)
FFI_SOURCES := $(CORE_SOURCES) ffi/Cargo.toml ffi/scripts/build $(shell find ffi/src -name '*.rs')
# Cached in $(TOOLS), since most of it is Rust's `core` library compiled for each target.
FFI_CARGO := CARGO_TARGET_DIR=$(TOOLS)/ffi-target
C_ARCHIVE := $(CURDIR)/dist/yanagi-c-$(VERSION)-$(shell uname -m)-linux.tar.gz

CBINDGEN_VERSION := 0.29.4
CBINDGEN := $(TOOLS)/cargo/bin/cbindgen
$(CBINDGEN): | $(RUST)
	cargo install --quiet --debug --locked --root $(TOOLS)/cargo cbindgen@$(CBINDGEN_VERSION)

$(FFI_LIB): $(FFI_SOURCES) ffi/include/yanagi.h ffi/tools/embed.c $(wildcard ffi/packaging/yanagi*) | $(RUST)
	scripts/need cc gcc libc6-dev
	$(FFI_CARGO) ffi/scripts/build host $(FFI_PREFIX)
$(FFI_EMBED): $(FFI_LIB) ;

$(FFI_BARE_LIBS): $(FFI_PREFIX)/lib/%/libyanagi.a: $(FFI_SOURCES) | $(RUST)
	$(FFI_CARGO) ffi/scripts/build $* $(FFI_PREFIX)

GENERATE_HEADER := cbindgen --quiet --config ffi/cbindgen.toml ffi/src/lib.rs

.PHONY: header install
header: $(CBINDGEN)
	$(GENERATE_HEADER) --output ffi/include/yanagi.h

lint-c: $(CBINDGEN) $(RUST)
	cargo clippy --quiet --locked -p yanagi-ffi -- -D warnings
	$(GENERATE_HEADER) | diff -u ffi/include/yanagi.h - || { echo "run: make header"; exit 1; }

PREFIX ?= /usr/local
install: $(FFI_LIB)
	mkdir -p "$(DESTDIR)$(PREFIX)"
	tar -C $(FFI_PREFIX) --exclude='*-none-*' -c bin include lib | \
		tar -C "$(DESTDIR)$(PREFIX)" -x --no-same-owner --no-overwrite-dir --keep-directory-symlink

dist-c: $(C_ARCHIVE)
$(C_ARCHIVE): $(FFI_LIB) $(FFI_BARE_LIBS) ffi/scripts/package $(shell find ffi/packaging -type f)
	ffi/scripts/package $(FFI_PREFIX) $(VERSION) $@

include ffi/tests/tasks.mk ffi/fuzz/tasks.mk
