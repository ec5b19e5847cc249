//! Static words of memory from which JavaScript reads the fields of the latest result.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering};

use spin::mutex::SpinMutex;
use wasm_bindgen::prelude::wasm_bindgen;
use yanagi_wasm_support::export_constants;

export_constants! {
    /// The word that encodes an unlimited duration, or an absent value.
    const UNLIMITED: u32 = yanagi::UNLIMITED;
    const REGISTER_COUNT: usize = 6;
    /// The register that holds the handle of a new call.
    pub const HANDLE_REGISTER: usize = 4;
    /// The register that holds the address of the return buffer.
    const BUFFER_REGISTER: usize = 5;
}

static REGISTERS: [AtomicU32; REGISTER_COUNT] = [const { AtomicU32::new(0) }; REGISTER_COUNT];
static RETURN_BUFFER: SpinMutex<Vec<u8>> = SpinMutex::new(Vec::new());

#[wasm_bindgen]
pub fn get_registers_address() -> usize {
    REGISTERS.as_ptr() as usize
}

/// Stores `bytes` in the return buffer, writes its address to [`BUFFER_REGISTER`] and returns its length.
/// An export that returned both values would add a millisecond of compilation to Node's startup.
pub fn set_return_buffer(bytes: impl Into<Vec<u8>>) -> usize {
    let mut buffer = RETURN_BUFFER.lock();
    *buffer = bytes.into();
    set_word(BUFFER_REGISTER, buffer.as_ptr() as u32);
    buffer.len()
}

pub fn get_word(index: usize) -> u32 {
    REGISTERS[index].load(Ordering::Relaxed)
}

#[inline(always)]
pub fn set_word(index: usize, word: u32) {
    REGISTERS[index].store(word, Ordering::Relaxed);
}

#[inline(always)]
pub fn set_first_four_words([first, second, third, fourth]: [u32; 4]) {
    set_word(0, first);
    set_word(1, second);
    set_word(2, third);
    set_word(3, fourth);
}
