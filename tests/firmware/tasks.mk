FIRMWARE_TESTS := $(FFI_TARGETS:%=test-board-%) test-coexistence test-cortex-m test-embassy
TESTS += test-firmware
LINTS += lint-firmware
.PHONY: $(FIRMWARE_TESTS)
test-firmware: $(FIRMWARE_TESTS)

FIRMWARE := $(BUILD)/firmware
FIRMWARE_TOOLS := $(TOOLS)/firmware.ready
$(FIRMWARE_TOOLS): scripts/install-qemu
	scripts/need arm-none-eabi-gcc gcc-arm-none-eabi
	scripts/need '/usr/lib/arm-none-eabi/*/libc.a' libnewlib-arm-none-eabi
	scripts/need riscv64-unknown-elf-gcc gcc-riscv64-unknown-elf
	scripts/need cmake cmake
	scripts/install-qemu $(TOOLS)
	touch $@

# For each target: its compiler, its memory map and the board that QEMU emulates.
ARM_CC := arm-none-eabi-gcc -mthumb -mcpu=
RISCV_CC := riscv64-unknown-elf-gcc -mabi=ilp32 -march=
define_memory_map = -Wl,--defsym=flash_origin=$(1),--defsym=ram_origin=$(2)
CC_thumbv6m-none-eabi := $(ARM_CC)cortex-m0
CC_thumbv7m-none-eabi := $(ARM_CC)cortex-m3
CC_thumbv7em-none-eabihf := $(ARM_CC)cortex-m4 -mfloat-abi=hard
CC_thumbv8m.main-none-eabi := $(ARM_CC)cortex-m33
CC_riscv32imc-unknown-none-elf := $(RISCV_CC)rv32imc
CC_riscv32imac-unknown-none-elf := $(RISCV_CC)rv32imac
CC_riscv32imafc-unknown-none-elf := $(RISCV_CC)rv32imafc -mabi=ilp32f
MEMORY := $(call define_memory_map,0,0x20000000)
$(FIRMWARE)/thumbv8m%: MEMORY := $(call define_memory_map,0x10000000,0x38000000)
$(FIRMWARE)/riscv%: MEMORY := $(call define_memory_map,0x80000000,0x80100000)
BOARD_thumbv6m-none-eabi := qemu-system-arm -M microbit -global nrf51-soc.sram-size=65536
BOARD_thumbv7m-none-eabi := qemu-system-arm -M mps2-an385
BOARD_thumbv7em-none-eabihf := qemu-system-arm -M mps2-an386
BOARD_thumbv8m.main-none-eabi := qemu-system-arm -M mps2-an505
BOARD_riscv32imc-unknown-none-elf := qemu-system-riscv32 -M virt -bios none -cpu rv32,a=false,f=false,d=false
BOARD_riscv32imac-unknown-none-elf := qemu-system-riscv32 -M virt -bios none -cpu rv32,f=false,d=false
BOARD_riscv32imafc-unknown-none-elf := qemu-system-riscv32 -M virt -bios none -cpu rv32,d=false

BOARD_FILES := $(addprefix ffi/examples/board/,board.c string.c board.ld)
BOARD_FLAGS = $(C_TEST_FLAGS) -O2 -ffreestanding -nostdlib $(MEMORY) -Tffi/examples/board/board.ld \
	-Wl,--gc-sections,--fatal-warnings
# Options for -icount. Virtual time skips ahead during WFI. QEMU busy-waits on embassy's WFE, so each instruction
# counts as one microsecond.
SKIP_SLEEP := shift=10,sleep=off
# Usage: $(call run_emulator,TARGET,IMAGE,INPUT_FILE)
run_emulator = timeout 300 $(BOARD_$(1)) -display none -serial none -monitor none -kernel $(2) \
	-semihosting-config enable=on,target=native,arg=$(3)

define board_rules
$(C_PROGRAMS:%=$(FIRMWARE)/$(1)/%.elf): $(FIRMWARE)/$(1)/%.elf: $(foreach program,$(C_PROGRAMS),$(C_SOURCES_$(program))) \
		$(C_TEST_HEADERS) $(BOARD_FILES) $(FFI_PREFIX)/lib/$(1)/libyanagi.a | $(FIRMWARE_TOOLS)
	mkdir -p $$(@D)
	$(CC_$(1)) $$(BOARD_FLAGS) $$(C_SOURCES_$$*) $(filter %.c,$(BOARD_FILES)) $$(filter %.a,$$^) -lgcc -o $$@

test-board-$(1): $(C_PROGRAMS:%=$(FIRMWARE)/$(1)/%.elf) $(C_TESTS)/scenarios.txt
	tests/firmware/check-archive $(FFI_PREFIX)/lib/$(1)/libyanagi.a ffi/include/yanagi.h $(CC_$(1))
	$(call run_emulator,$(1),$(FIRMWARE)/$(1)/unit.elf,none)
	$(call run_emulator,$(1),$(FIRMWARE)/$(1)/documents.elf,tests/conformance/documents.txt)
	$(call run_emulator,$(1),$(FIRMWARE)/$(1)/scenarios.elf,$(C_TESTS:$(CURDIR)/%=%)/scenarios.txt)
endef
$(foreach target,$(FFI_TARGETS),$(eval $(call board_rules,$(target))))

M4 := thumbv7em-none-eabihf
test-coexistence: $(FFI_PREFIX)/lib/thumbv7m-none-eabi/libyanagi.a $(FIRMWARE_TOOLS)
	$(FFI_CARGO) $(BARE_CARGO) build --quiet --locked --manifest-path tests/firmware/other_library/Cargo.toml \
		--profile small --target $(M4)
	mkdir -p $(FIRMWARE)
	$(CC_$(M4)) $(BOARD_FLAGS) tests/firmware/coexistence.c ffi/examples/board/board.c $< \
		$(TOOLS)/ffi-target/$(M4)/small/libother_library.a -lc -lgcc -Wl,-z,noexecstack -o $(FIRMWARE)/coexistence.elf
	$(call run_emulator,$(M4),$(FIRMWARE)/coexistence.elf,none)

# The fingerprint that a server computes from the same policy file.
compute_fingerprint = "$$($(FFI_EMBED) $(1) policy /dev/stdout | grep -o -m1 '[0-9a-f]\{16\}')"

test-cortex-m: $(FFI_LIB) $(FFI_PREFIX)/lib/$(M4)/libyanagi.a $(FIRMWARE_TOOLS)
	cmake --no-warn-unused-cli -S ffi/examples/cortex-m -B $(FIRMWARE)/cortex-m --toolchain cortex-m4.cmake \
		-Dyanagi_ROOT=$(FFI_PREFIX) -DCMAKE_C_FLAGS_MINSIZEREL='-Os $(C_WARNINGS)' -DCMAKE_BUILD_TYPE=MinSizeRel > /dev/null
	cmake --build $(FIRMWARE)/cortex-m > /dev/null
	arm-none-eabi-nm $(FIRMWARE)/cortex-m/telemetry > $(FIRMWARE)/cortex-m.symbols
	! grep -Ei 'alloc|sbrk|panic|json' $(FIRMWARE)/cortex-m.symbols
	$(call run_emulator,$(M4),$(FIRMWARE)/cortex-m/telemetry -icount $(SKIP_SLEEP),none) 2> $(FIRMWARE)/cortex-m.log
	tests/firmware/check-telemetry $(FIRMWARE)/cortex-m.log $(call compute_fingerprint,ffi/examples/cortex-m/policy.json) \
		'retrying in [0-9]+ ms' 'deferred: circuit_open'

EMBASSY := --manifest-path core/examples/embassy/Cargo.toml --release --target $(M4) --quiet --locked
QEMU_RUN := $(TOOLS)/defmt/bin/qemu-run
$(QEMU_RUN): | $(RUST)
	cargo install --quiet --debug --locked --root $(TOOLS)/defmt qemu-run@0.3.1

test-embassy: $(FFI_EMBED) $(QEMU_RUN) $(FIRMWARE_TOOLS)
	DEFMT_LOG=info $(FFI_CARGO) $(BARE_CARGO) build $(EMBASSY)
	mkdir -p $(FIRMWARE)
	timeout 300 $(QEMU_RUN) --machine mps2-an386 --arg icount=$(SKIP_SLEEP) \
		$(TOOLS)/ffi-target/$(M4)/release/telemetry > $(FIRMWARE)/embassy.log
	tests/firmware/check-telemetry $(FIRMWARE)/embassy.log $(call compute_fingerprint,core/examples/embassy/policy.json) \
		'Wait \{ ms: [0-9]+, cause: Backoff' 'Rejected\(Ending \{ reason: CircuitOpen'

lint-firmware: $(RUST)
	cargo fmt --check --manifest-path core/examples/embassy/Cargo.toml
	cargo fmt --check --manifest-path tests/firmware/other_library/Cargo.toml
	$(FFI_CARGO) RUSTC_BOOTSTRAP=1 cargo clippy -Zbuild-std=core $(EMBASSY) -- -D warnings
	$(FFI_CARGO) RUSTC_BOOTSTRAP=1 cargo clippy -Zbuild-std=core --quiet --locked -p yanagi-ffi --release --target $(M4) -- -D warnings

# These need a checkout of the SDK, so `make test` leaves them out.
.PHONY: test-freertos test-pico-sdk test-zephyr
UNPACKED_ARCHIVE := $(FIRMWARE)/yanagi
$(UNPACKED_ARCHIVE): $(C_ARCHIVE)
	rm -rf $@ && mkdir -p $@
	tar -xzmf $< --strip-components=1 -C $@

FREERTOS_PORT = $(FREERTOS_KERNEL)/portable/GCC/ARM_CM3
test-freertos: $(FFI_PREFIX)/lib/thumbv7m-none-eabi/libyanagi.a $(FIRMWARE_TOOLS)
	@test -f "$(FREERTOS_KERNEL)/tasks.c" || { echo "set FREERTOS_KERNEL to a checkout of the kernel"; exit 1; }
	mkdir -p $(FIRMWARE)
	$(CC_thumbv7m-none-eabi) $(filter-out $(C_WARNINGS),$(BOARD_FLAGS)) -Iffi/examples/freertos -I$(FREERTOS_KERNEL)/include \
		-I$(FREERTOS_PORT) ffi/examples/freertos/*.c ffi/examples/board/board.c $(FREERTOS_PORT)/port.c \
		$(addprefix $(FREERTOS_KERNEL)/,tasks.c queue.c list.c) $< -lc -lgcc -o $(FIRMWARE)/freertos.elf
	$(call run_emulator,thumbv7m-none-eabi,$(FIRMWARE)/freertos.elf -icount $(SKIP_SLEEP),none)

test-pico-sdk: $(UNPACKED_ARCHIVE) $(FIRMWARE_TOOLS)
	scripts/need '/usr/lib/arm-none-eabi/*/libstdc++.a' libstdc++-arm-none-eabi-newlib
	for board in pico pico2; do \
		cmake -G "Unix Makefiles" -S ffi/examples/pico -B $(FIRMWARE)/$$board -DPICO_SDK_PATH=$(PICO_SDK_PATH) -DPICO_BOARD=$$board \
			-DPICO_NO_PICOTOOL=1 -Dyanagi_DIR=$</lib/cmake/yanagi > /dev/null; \
		cmake --build $(FIRMWARE)/$$board > /dev/null; \
		grep -o -m1 '[^/]*/libyanagi.a' $(FIRMWARE)/$$board/CMakeFiles/sensor.dir/link.txt; \
	done

ZEPHYR_BOARD ?= qemu_riscv32
test-zephyr: $(UNPACKED_ARCHIVE) $(FIRMWARE_TOOLS)
	cmake -S ffi/examples/zephyr -B $(FIRMWARE)/zephyr -DBOARD=$(ZEPHYR_BOARD) -DEXTRA_ZEPHYR_MODULES=$< $(ZEPHYR_OPTIONS)
	cmake --build $(FIRMWARE)/zephyr
