//! A third-party Rust library with its own panic handler and compiler intrinsics.

#![no_std]

#[unsafe(no_mangle)]
pub extern "C" fn other_library_divide(dividend: u64, divisor: u64) -> u64 {
    dividend / divisor
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
