//! The configuration of one idempotency scope.

use wasm_bindgen::prelude::*;
use yanagi::idempotency::{IdempotencyError, Retention, batch, durable};

yanagi_wasm_support::export_constants! {
    const EMPTY_KEY_MESSAGE: &str = IdempotencyError::EmptyKey.message();
}

/// A scope's name and retention, copied into the module once rather than on each call.
#[wasm_bindgen]
#[derive(Clone)]
pub struct ScopeConfig {
    pub(crate) name: Vec<u8>,
    pub(crate) retention: Retention,
}

#[wasm_bindgen]
impl ScopeConfig {
    #[wasm_bindgen(constructor)]
    pub fn new(
        name: &str,
        ttl: Option<f64>,
        lease: Option<f64>,
        keep_at_least: Option<f64>,
    ) -> Result<Self, JsError> {
        if name.is_empty() {
            return Err(to_js_error(IdempotencyError::EmptyScope));
        }
        let [ttl, lease, keep_at_least] = [ttl, lease, keep_at_least].map(|ms| ms.map(|ms| ms as u64));
        let mut retention = Retention::new(ttl, lease, keep_at_least).map_err(to_js_error)?;
        if ttl.is_some() && keep_at_least.is_none() {
            retention = retention.with_guaranteed_ttl();
        }
        Ok(Self { name: name.into(), retention })
    }

    /// Extends `ttl`, so that a record outlives every copy of its queue message.
    #[wasm_bindgen(js_name = applyBatchRetention)]
    pub fn apply_batch_retention(&mut self) {
        self.retention = batch::extend_retention(self.retention);
    }

    /// Returns the key of a record in a durable store, in hex. It is also the handler's stable key.
    #[wasm_bindgen(js_name = computeStableKey)]
    pub fn compute_stable_key(&self, key: &str) -> Result<String, JsError> {
        durable::compute_record_key(&self.name, key.as_bytes())
            .map(|key| encode_hex(&key))
            .map_err(to_js_error)
    }
}

pub fn encode_hex(bytes: &[u8]) -> String {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect()
}

fn to_js_error(error: IdempotencyError) -> JsError {
    JsError::new(error.message())
}
