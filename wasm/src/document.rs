//! Policy documents and durations.

use alloc::string::String;

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::{ConfigError, Document};
use yanagi_wasm_support::export_constants;

use crate::policy::POLICIES;
use crate::registers;

export_constants! {
    const MAX_DOCUMENT_LEN: usize = yanagi::config::MAX_DOCUMENT_LEN;
}

/// Returns the duration in `text` as milliseconds, or -1 if it is invalid.
#[wasm_bindgen]
pub fn parse_duration(text: &str) -> f64 {
    yanagi::config::parse_duration(text).map_or(-1.0, |ms| ms as f64)
}

/// Replaces a policy's settings with `json`, or merges them if `amend` is true. On an error, the return buffer
/// holds the invalid key, a newline and the message, and the registers hold the line and column.
#[wasm_bindgen]
pub fn configure_policy(id: usize, json: &[u8], amend: bool, now: f64) -> usize {
    POLICIES.with(id, |entry| {
        let mut document = if amend { entry.settings.amend() } else { Document::new() };
        if let Err(error) = document.read_json(json) {
            return write_config_error(&error);
        }
        match document.finish() {
            Ok(settings) => entry.settings = settings,
            Err(error) => return write_config_error(&error),
        }
        // It has every attachment, so it supports every config.
        let _ = entry.policy.adopt_deferred_calls().reconfigure(*entry.settings.config(), now as u64);
        0
    })
}

fn write_config_error(error: &ConfigError) -> usize {
    let (line, column) = error.position().unwrap_or_default();
    registers::set_first_four_words([line, column, 0, 0]);
    let mut text = String::new();
    text.push_str(error.key().unwrap_or_default());
    text.push('\n');
    let _ = error.write(&mut text);
    registers::set_return_buffer(text)
}

#[wasm_bindgen]
pub fn get_fingerprint(id: usize) -> usize {
    POLICIES.with(id, |entry| registers::set_return_buffer(entry.settings.config().fingerprint().hex()))
}

/// Writes every effective setting to the return buffer, as JSON.
#[wasm_bindgen]
pub fn get_settings_json(id: usize) -> usize {
    POLICIES.with(id, |entry| {
        let mut json = String::new();
        let _ = entry.settings.write_json(&mut json);
        registers::set_return_buffer(json)
    })
}

#[wasm_bindgen]
pub fn get_policy_name(id: usize) -> usize {
    POLICIES.with(id, |entry| registers::set_return_buffer(entry.settings.name()))
}
