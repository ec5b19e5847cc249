/* Preprocess this file with the firmware's compiler and flags. Its output names the archive that fits, if one does. */
#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && !defined(__ARM_BIG_ENDIAN)
#if __ARM_ARCH_ISA_THUMB == 1
yanagi_target "thumbv6m-none-eabi"
#elif __ARM_ARCH >= 8
yanagi_target "thumbv8m.main-none-eabi"
#elif defined(__ARM_FEATURE_DSP)
yanagi_target "thumbv7em-none-eabihf"
#else
yanagi_target "thumbv7m-none-eabi"
#endif

#elif defined(__riscv) && __riscv_xlen == 32 && defined(__riscv_div) && !defined(__riscv_32e) && \
    (defined(__riscv_compressed) || defined(__riscv_zca)) && !defined(__linux__)
#if defined(__riscv_float_abi_single)
yanagi_target "riscv32imafc-unknown-none-elf"
#elif defined(__riscv_float_abi_soft) && defined(__riscv_atomic)
yanagi_target "riscv32imac-unknown-none-elf"
#elif defined(__riscv_float_abi_soft)
yanagi_target "riscv32imc-unknown-none-elf"
#endif
#endif
