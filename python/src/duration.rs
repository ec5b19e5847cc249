//! Converts durations. Inputs are text with a unit or a `timedelta`; outputs are seconds.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDelta, PyString};
use yanagi::UNLIMITED;
use yanagi::bindings::Duration;
use yanagi::config::parse_duration;

/// Extracts a finite, non-negative duration. Errors name the parameter `name`.
pub fn extract_ms(value: &Bound<'_, PyAny>, name: &str) -> PyResult<u32> {
    let ms = u32::try_from(extract_signed_ms(value, name)?).ok().filter(|ms| *ms != UNLIMITED);
    ms.ok_or_else(|| PyValueError::new_err(format!("{name}: {value} is outside the range 0 to 49 days")))
}

/// Like [`extract_ms`], but clamps the value, because a computed duration may be negative or very large.
#[pyfunction]
pub fn extract_clamped_ms(value: &Bound<'_, PyAny>, name: &str) -> PyResult<u32> {
    Ok(extract_signed_ms(value, name)?.clamp(0, (UNLIMITED - 1).into()) as u32)
}

/// Extracts a duration of any sign and size. Errors name the parameter `name`.
pub fn extract_signed_ms(value: &Bound<'_, PyAny>, name: &str) -> PyResult<i128> {
    let format_message = || {
        format!("{name}: {value:?} is not a duration; use a timedelta or text with a unit, such as \"2s\"")
    };
    match value.cast::<PyString>() {
        Ok(text) => parse_duration(text.to_str()?)
            .map(i128::from)
            .ok_or_else(|| PyValueError::new_err(format_message())),
        Err(_) => {
            Ok(extract_microseconds(value)?.ok_or_else(|| PyTypeError::new_err(format_message()))? / 1000)
        }
    }
}

/// Returns None if `value` is not a `timedelta`.
pub fn extract_microseconds(value: &Bound<'_, PyAny>) -> PyResult<Option<i128>> {
    if !value.is_instance_of::<PyDelta>() {
        return Ok(None);
    }
    let get_field = |name| value.getattr(name)?.extract::<i64>().map(i128::from);
    Ok(Some((get_field("days")? * 86_400 + get_field("seconds")?) * 1_000_000 + get_field("microseconds")?))
}

#[pyfunction]
pub fn format_duration(ms: u64) -> String {
    Duration(ms).to_string()
}

/// Returns `None` for [`UNLIMITED`].
pub fn to_seconds(ms: u32) -> Option<f64> {
    (ms != UNLIMITED).then(|| f64::from(ms) / 1000.0)
}
