//! Conversions between Python's and the core's header names and values.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use yanagi::http::header::Header;

pub type HeaderList = Vec<(&'static str, String)>;

/// Returns the bytes of a header name or value, or `None` unless it is `bytes` or `str`.
pub fn extract_bytes<'a>(value: &'a Bound<'_, PyAny>) -> Option<Cow<'a, [u8]>> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Some(bytes.as_bytes().into());
    }
    Some(match value.cast::<PyString>().ok()?.to_string_lossy() {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    })
}

pub fn collect_headers<'a>(headers: impl Iterator<Item = Header<'a>>) -> HeaderList {
    headers.map(|(name, value)| (name, value.to_string())).collect()
}
