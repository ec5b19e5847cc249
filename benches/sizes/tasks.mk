TESTS += test-sizes

# With WHY=1 it lists the functions that fill each part, and the deepest chain of stack frames.
test-sizes: $(FFI_PREFIX)/lib/thumbv7em-none-eabihf/libyanagi.a $(FFI_PREFIX)/lib/thumbv6m-none-eabi/libyanagi.a
	scripts/need arm-none-eabi-gcc gcc-arm-none-eabi
	python3 benches/sizes/report.py $(FFI_PREFIX) $(if $(WHY),--why)
