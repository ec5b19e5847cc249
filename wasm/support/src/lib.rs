//! Code that the WebAssembly modules share.

#![no_std]

mod constants;
pub mod ending;
pub mod gate;
#[cfg(target_family = "wasm")]
pub mod heap;

#[doc(hidden)]
pub use const_str;
pub use ending::decode_ending;
