//! The core's table of known errors.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::database::Dialect;
use yanagi::known_errors::{self, javascript};
use yanagi_wasm_support::export_constants;

export_constants! {
    const NOT_SENT_ERRORS: &[&str] = javascript::NOT_SENT;
    const FETCH_NOT_SENT_ERRORS: &[&str] = javascript::FETCH_NOT_SENT;
    const FETCH_FAILED_ERRORS: &[&str] = javascript::FETCH_FAILED;
    const INTERRUPTED_ERRORS: &[&str] = javascript::INTERRUPTED;
    const POOL_TIMEOUT_ERRORS: &[&str] = javascript::POOL_TIMEOUT;
    const PERMANENT_ERRORS: &[&str] = javascript::PERMANENT;
    const UNUSABLE_RESPONSE_ERRORS: &[&str] = javascript::UNUSABLE_RESPONSE;
    const SDK_DEFAULT_TIMEOUT_MS: u32 = javascript::SDK_DEFAULT_TIMEOUT_MS;
}

#[wasm_bindgen]
pub fn resolve_aws_status(code: &str, status: u16) -> u16 {
    known_errors::resolve_aws_status(code, status)
}

/// Returns the outcome for a SQLSTATE, or -1 if the statement itself is at fault.
#[wasm_bindgen]
pub fn classify_postgres_code(code: &str) -> i32 {
    known_errors::classify_sql_code(Dialect::Postgres, code).map_or(-1, |outcome| outcome as i32)
}
