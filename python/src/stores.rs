//! `yanagi._core.stores`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use yanagi::idempotency::{Status, durable};
use yanagi::stores;

/// Scope, key, function, effect, and when the record became unknown.
type UnknownRecord<'a> = (&'a [u8], &'a [u8], &'a [u8], &'static str, Option<u64>);

#[pyfunction]
fn compute_clock_offset(server_ms: i64, resolution_ms: u32, sent_ms: i64, received_ms: i64) -> i64 {
    stores::compute_clock_offset(server_ms, resolution_ms, sent_ms, received_ms)
}

#[pyfunction]
fn is_clock_reading_stale(wall_elapsed_ms: i64, monotonic_elapsed_ms: i64) -> bool {
    stores::is_clock_reading_stale(wall_elapsed_ms, monotonic_elapsed_ms)
}

/// Returns the error message if the reply to `INFO memory` shows that the server may evict records.
#[pyfunction]
fn check_redis_eviction(info: &str) -> Option<String> {
    stores::check_redis_eviction(info).err().map(|error| error.to_string())
}

/// Returns `None` unless `value` is a record that is unknown at `now`, and belongs to `scope` if that is given.
#[pyfunction]
fn describe_unknown_record<'a>(
    value: &'a [u8],
    scope: Option<&str>,
    now: u64,
) -> PyResult<Option<UnknownRecord<'a>>> {
    let decoded = match scope {
        Some(scope) => durable::decode_unknown(value, scope.as_bytes(), now),
        None => durable::decode_any_unknown(value, now),
    };
    Ok(decoded.map_err(|error| PyValueError::new_err(error.message()))?.map(|stored| {
        let lease_end = (stored.record.status == Status::Running).then_some(stored.record.until);
        let durable::Contents { scope, key, function, .. } = stored.contents;
        (scope, key, function, stored.effect().name(), lease_end.or(stored.written_at()))
    }))
}

/// Unlike a policy's durations, it may exceed 49 days.
#[pyfunction]
fn parse_duration_ms(text: &Bound<'_, PyAny>) -> PyResult<u64> {
    let ms = crate::duration::extract_signed_ms(text, "duration")?;
    ms.try_into().map_err(|_| PyValueError::new_err(format!("duration must not be negative, got {ms} ms")))
}

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(compute_clock_offset, module)?)?;
    module.add_function(wrap_pyfunction!(is_clock_reading_stale, module)?)?;
    module.add_function(wrap_pyfunction!(describe_unknown_record, module)?)?;
    module.add_function(wrap_pyfunction!(parse_duration_ms, module)?)?;
    module.add_function(wrap_pyfunction!(check_redis_eviction, module)?)
}
