//! The bit set behind `http.methods`.

/// The methods that `http.methods` may list, idempotent methods first.
pub(crate) const METHODS: &[&str] =
    &["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY", "POST", "PATCH", "CONNECT"];
pub(crate) const DEFAULT_METHODS: u32 = (1 << 7) - 1;
pub(crate) const ALL_METHODS: u32 = (1 << METHODS.len()) - 1;

pub(crate) fn get_method_bit(method: &str) -> Option<u32> {
    METHODS.iter().position(|name| name.eq_ignore_ascii_case(method)).map(|index| 1 << index)
}
