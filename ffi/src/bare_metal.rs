//! Runtime support for bare-metal targets: the panic handler and memory intrinsics.

/// Loops forever. It is a weak symbol, so firmware can override it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn yanagi_panic() -> ! {
    loop {
        core::hint::black_box(());
    }
}

#[panic_handler]
fn handle_panic(_: &core::panic::PanicInfo) -> ! {
    yanagi_panic()
}

// No function takes a float, so the archive is marked compatible with every float ABI.
#[cfg(target_arch = "arm")]
core::arch::global_asm!(".eabi_attribute Tag_ABI_VFP_args, 3");

/// The compiler's `memcpy` and `memclr` are optimized for large blocks and take 500 bytes of flash. This
/// library only copies small blocks, outside the success path. The writes are volatile so that the
/// optimizer does not turn the loops into recursive calls.
#[cfg(target_arch = "arm")]
mod memory {
    macro_rules! define_with_aliases {
        ($($name:ident)+, $parameters:tt $body:block) => {
            $(#[unsafe(no_mangle)] unsafe extern "C" fn $name $parameters $body)+
        };
    }

    define_with_aliases!(__aeabi_memcpy __aeabi_memcpy4 __aeabi_memcpy8, (destination: *mut u8, source: *const u8, len: usize) {
        (0..len).for_each(|index| destination.add(index).write_volatile(source.add(index).read()));
    });

    define_with_aliases!(__aeabi_memclr __aeabi_memclr4 __aeabi_memclr8, (destination: *mut u8, len: usize) {
        (0..len).for_each(|index| destination.add(index).write_volatile(0));
    });
}
