# Every target sets up what it needs, in $(TOOLS). Each directory's tasks.mk adds its own
# lint-*, test-*, dist-* and bench-* targets to the lists below.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.DEFAULT_GOAL := help

# Many tests wait for servers, so one job more than there are cores keeps the cores busy.
JOBS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
ifneq ($(filter test lint,$(MAKECMDGOALS)),)
MAKEFLAGS += --jobs=$(JOBS) --output-sync=target
endif
# Cargo and nested builds would look for make's job server, which ordinary recipes do not inherit.
unexport MAKEFLAGS MFLAGS

TOOLS := $(CURDIR)/.tools
BUILD := $(CURDIR)/build
export PATH := $(TOOLS)/bin:$(TOOLS)/cargo/bin:$(TOOLS)/rust/bin:$(PATH)

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
CORE_SOURCES := Cargo.toml Cargo.lock core/Cargo.toml $(shell find core/src -name '*.rs')
# Bare-metal targets build `core` from source, so no target has to be installed.
BARE_CARGO := RUSTC_BOOTSTRAP=1 cargo -Zbuild-std=core

RUST := $(TOOLS)/rust.ready
$(RUST): scripts/install-rust
	scripts/install-rust $(TOOLS)
	touch $@

LINTS :=
TESTS :=
DISTS :=
BENCHES :=
include $(wildcard tests/servers/tasks.mk)
include core/tasks.mk tests/conformance/tasks.mk ffi/tasks.mk python/tasks.mk wasm/tasks.mk demo/tasks.mk
include $(filter-out tests/conformance/% tests/servers/%,$(wildcard tests/*/tasks.mk))
include $(wildcard simulator/tasks.mk benches/*/tasks.mk docs/tasks.mk docs/images/tasks.mk fuzz/tasks.mk wasm/examples/*/tasks.mk)

.PHONY: help lint test dist bench clean $(LINTS) $(TESTS) $(DISTS) $(BENCHES)
help:
	@echo "make demo    C, Python and JavaScript handle one outage with one policy"
	@echo "make test    linters, type checkers and every test; JOBS=1 runs them one at a time"
	@echo "make dist    the wheel, the npm package and the C archive, in dist/"
	@echo "make bench   benchmarks beside the peers"
	@echo "make fuzz    every parser and the C interface, 10 minutes each"
	@echo "Parts: $(LINTS) $(TESTS) $(DISTS) $(BENCHES)"

lint: $(LINTS)
test: lint $(TESTS)
dist: $(DISTS)
bench: $(BENCHES)

clean:
	rm -rf build dist target
