//! Converts keys, payloads and durations to the core's types.

use std::borrow::Cow;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyString, PyTuple};
use yanagi::idempotency::{IdempotencyError, durable};

use super::canonical::encode_json;

pub fn to_value_error(error: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// Encodes a key, or returns `None` if it is invalid or only Python code can encode it.
pub fn try_encode_key<'a>(key: &'a Bound<'_, PyAny>) -> Option<Cow<'a, [u8]>> {
    let encoded = if let Ok(text) = key.cast::<PyString>() {
        text.to_str().ok()?.as_bytes().into()
    } else if let Ok(bytes) = key.cast::<PyBytes>() {
        bytes.as_bytes().into()
    } else if let Ok(parts) = key.cast::<PyTuple>() {
        // The JSON comes first because it limits the nesting depth.
        let json = try_encode_json(key)?;
        (!parts.is_empty() && parts.iter().all(|part| try_encode_key(&part).is_some())).then_some(json)?
    } else {
        try_encode_json(key.cast_exact::<PyInt>().ok()?)?
    };
    Some(encoded).filter(|encoded| !encoded.is_empty())
}

/// Encodes a payload, or returns `None` if it is invalid or only Python code can encode it.
pub fn try_encode_payload<'a>(payload: &'a Bound<'_, PyAny>) -> Option<Cow<'a, [u8]>> {
    payload.cast::<PyBytes>().map_or_else(|_| try_encode_json(payload), |bytes| Some(bytes.as_bytes().into()))
}

fn try_encode_json(value: &Bound<'_, PyAny>) -> Option<Cow<'static, [u8]>> {
    let (json, deferred) = encode_json(value, 0).ok()?;
    deferred.is_empty().then_some(json.into())
}

/// Raises `ValueError` if `key` is empty.
#[pyfunction]
pub fn validate_key(key: &[u8]) -> PyResult<()> {
    if key.is_empty() { Err(to_value_error(IdempotencyError::EmptyKey)) } else { Ok(()) }
}

/// Returns the SHA-256 digest under which a durable store holds the record of `key`.
#[pyfunction]
pub fn compute_stable_key(scope: &str, key: &[u8]) -> PyResult<[u8; 32]> {
    durable::compute_record_key(scope.as_bytes(), key).map_err(to_value_error)
}

/// Converts a duration that, unlike a policy's, may exceed 49 days.
pub fn extract_long_ms(duration: Option<&Bound<'_, PyAny>>, name: &str) -> PyResult<Option<u64>> {
    let Some(duration) = duration else { return Ok(None) };
    let ms = crate::duration::extract_signed_ms(duration, name)?;
    ms.try_into().map(Some).map_err(|_| to_value_error(format!("{name} must not be negative, got {ms} ms")))
}
