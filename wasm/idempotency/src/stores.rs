//! The rules for the servers that hold records.

use wasm_bindgen::prelude::*;
use yanagi::stores;

#[wasm_bindgen(js_name = computeClockOffset)]
pub fn compute_clock_offset(server_ms: f64, resolution_ms: u32, sent_ms: f64, received_ms: f64) -> f64 {
    stores::compute_clock_offset(server_ms as i64, resolution_ms, sent_ms as i64, received_ms as i64) as f64
}

#[wasm_bindgen(js_name = isClockReadingStale)]
pub fn is_clock_reading_stale(wall_elapsed_ms: f64, monotonic_elapsed_ms: f64) -> bool {
    stores::is_clock_reading_stale(wall_elapsed_ms as i64, monotonic_elapsed_ms as i64)
}

/// Returns the error message if the reply to `INFO memory` shows that the server may evict records.
#[wasm_bindgen(js_name = checkRedisEviction)]
pub fn check_redis_eviction(info: &str) -> Option<String> {
    stores::check_redis_eviction(info).err().map(|error| error.to_string())
}
