//! The policy's side of sharing. The protocol is in another module, which only a store's users bundle.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi_wasm_support::gate::{Arguments, GateProxy, Reply, Transport};

use crate::registers;

#[wasm_bindgen(raw_module = "../native/gate.js")]
extern "C" {
    /// Writes the reply to the first four registers. It must not call an export that uses a table.
    #[allow(clippy::too_many_arguments, reason = "an array would be allocated on every call")]
    fn call_gate(id: usize, method: u32, now: f64, a: u32, b: u32, c: u32, d: u32, e: u32, f: u32);
}

/// Holds the id of its policy.
pub struct JavaScriptTransport(pub usize);

pub type PolicyGate = GateProxy<JavaScriptTransport>;

impl Transport for JavaScriptTransport {
    #[inline(never)]
    fn send(&mut self, method: u32, [a, b, c, d, e, f]: Arguments, now: u64) -> Reply {
        registers::set_first_four_words([0; 4]);
        call_gate(self.0, method, now as f64, a, b, c, d, e, f);
        core::array::from_fn(registers::get_word)
    }
}
