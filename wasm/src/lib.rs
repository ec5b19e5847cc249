//! The WebAssembly binding of the core, for the TypeScript in `wasm/ts`.
//!
//! Objects are stored in tables and identified by integer ids, so the boundary allocates no wrapper objects.
//! Timestamps are `f64` milliseconds. Multi-word and text results are returned through [`registers`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(not(target_family = "wasm"))]
extern crate std;

mod call;
mod classify;
mod components;
mod document;
mod ending;
mod enums;
mod fast_path;
mod gate;
mod health;
mod http;
mod known_errors;
mod limits;
mod policy;
mod polling;
mod registers;
mod sharing;
mod snapshot;
mod stats;
mod stream;
mod table;

#[cfg(target_family = "wasm")]
use yanagi_wasm_support::heap::GeometricGrowth;

/// TLSF compiles to a quarter of the code size of the standard allocator.
#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: GeometricGrowth<rlsf::SmallGlobalTlsf> = GeometricGrowth(rlsf::SmallGlobalTlsf::new());

#[cfg(target_family = "wasm")]
#[panic_handler]
fn handle_panic(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}
