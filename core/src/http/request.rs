//! Requests: their retry semantics, the headers that a client adds, and endpoint base URLs.

use super::deadline::compute_forwarded_timeout;
use super::header::{self, Header, Value};
use crate::Config;
use crate::config::get_method_bit;
use crate::config::origin::split_url;

const MAX_REQUEST_ID_LEN: usize = 200;

/// The properties of a request that determine how it is retried and routed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Whether it may be retried after an attempt that may have taken effect.
    pub idempotent: bool,
    /// Whether it has an `Idempotency-Key`, set by the caller or generated.
    pub keyed: bool,
    /// Whether the host must generate that key, once for all attempts.
    pub needs_key: bool,
    /// Whether a read-only endpoint can serve it.
    pub read_only: bool,
}

impl Request {
    /// Classifies a request by its `method`. `has_key` is the result of [`has_idempotency_key`].
    pub fn new(config: &Config, method: &str, has_key: bool) -> Self {
        let listed = get_method_bit(method).is_some_and(|bit| config.methods() & bit != 0);
        let needs_key = !listed && !has_key && config.generate_key();
        let keyed = has_key || needs_key;
        Self { idempotent: listed || keyed, keyed, needs_key, read_only: is_read_only_method(method) }
    }
}

pub(super) fn is_read_only_method(method: &str) -> bool {
    ["GET", "HEAD", "OPTIONS", "QUERY"].iter().any(|safe| safe.eq_ignore_ascii_case(method))
}

/// Whether `header_value`, the value of a request's `Idempotency-Key`, is present and not blank.
pub fn has_idempotency_key(header_value: Option<&[u8]>) -> bool {
    header_value.is_some_and(|key| !key.trim_ascii().is_empty())
}

/// Whether a server stores and replays its response to a request that has this `method` and an `Idempotency-Key`.
pub fn method_uses_key(method: &str) -> bool {
    ["POST", "PATCH"].iter().any(|keyed_method| keyed_method.eq_ignore_ascii_case(method))
}

/// Parses an `x-request-id` value. The id is copied into logs and outgoing headers, so it must be 1 to 200
/// visible ASCII characters.
pub fn parse_request_id(value: &[u8]) -> Option<&str> {
    let id = value.trim_ascii();
    let valid = (1..=MAX_REQUEST_ID_LEN).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic);
    core::str::from_utf8(id).ok().filter(|_| valid)
}

/// Returns the headers for an attempt to an origin in `http.propagate_to`. Omits an invalid `request_id`.
pub fn build_propagation_headers(
    attempt_number: u32,
    remaining_ms: u32,
    request_id: &str,
) -> impl Iterator<Item = Header<'_>> {
    let headers = [
        compute_forwarded_timeout(remaining_ms).map(|ms| (header::TIMEOUT, Value::Integer(ms))),
        Some((header::ATTEMPT, Value::Integer(attempt_number))),
        parse_request_id(request_id.as_bytes()).map(|id| (header::REQUEST_ID, Value::Text(id))),
    ];
    headers.into_iter().flatten()
}

/// Returns the only header for an attempt to an origin that is not in `http.propagate_to`, but has responded with
/// [`ACCEPTS_TIMEOUT`](header::ACCEPTS_TIMEOUT). `has_timeout` is whether the caller has set that header itself.
pub fn build_timeout_header(remaining_ms: u32, has_timeout: bool) -> Option<Header<'static>> {
    let timeout_ms = compute_forwarded_timeout(remaining_ms).filter(|_| !has_timeout)?;
    Some((header::TIMEOUT, Value::Integer(timeout_ms)))
}

/// Whether `url` is a valid endpoint address: an `http` or `https` URL with no credentials, query or fragment.
pub fn is_base_url(url: &str) -> bool {
    split_url(url.as_bytes()).is_some_and(|(_, authority, path)| {
        !authority.is_empty() && !authority.contains(&b'@') && !path.iter().any(|byte| b"?#".contains(byte))
    })
}

/// Returns the remainder of `url` after the longest of `base_urls` that it is under. A base URL must have no
/// trailing slash.
pub fn strip_base_url<'a>(url: &'a str, base_urls: &[impl AsRef<str>]) -> Option<&'a str> {
    let remainders = base_urls.iter().filter_map(|base_url| url.strip_prefix(base_url.as_ref()));
    remainders
        .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
        .min_by_key(|rest| rest.len())
}
