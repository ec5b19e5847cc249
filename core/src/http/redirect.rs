//! The Fetch standard's redirect rules, for hosts that follow redirects manually.

use super::header::{ATTEMPT, REQUEST_ID, TIMEOUT};
use super::request::is_read_only_method;

/// The maximum number of redirects for one request.
const MAX_REDIRECTS: u32 = 20;

/// The effect of a redirect response on its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redirect {
    /// The server processed the request, regardless of the outcome at the next URL.
    pub processed: bool,
    /// The next request is a GET with no body.
    pub becomes_get: bool,
    /// The redirect can be followed. Otherwise the request fails with a network error.
    pub followable: bool,
}

/// Whether a request's body can be sent again to another URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// It is buffered in memory, or the request has no body.
    Buffered,
    /// It is longer than [`MAX_BUFFERED_BYTES`](Self::MAX_BUFFERED_BYTES).
    TooLarge,
    /// The caller passed it as a stream.
    Stream,
}

impl Body {
    /// The maximum size of a body that a host buffers in order to send it again.
    pub const MAX_BUFFERED_BYTES: usize = 1024 * 1024;
}

impl Redirect {
    /// The request headers to remove when a redirect leads to another origin.
    pub const SAME_ORIGIN_HEADERS: &[&str] =
        &["authorization", "proxy-authorization", "cookie", "host", TIMEOUT, ATTEMPT, REQUEST_ID];
    /// The request headers to remove when the request [becomes a GET](Self::becomes_get).
    pub const BODY_HEADERS: &[&str] =
        &["content-encoding", "content-language", "content-location", "content-type", "content-length"];

    /// Whether a response with this `status` is a redirect after a request that may have taken effect.
    pub fn follows_write(status: u16, method: &str) -> bool {
        Self::from_status(status, method, Body::Buffered, 0).is_some_and(|redirect| redirect.processed)
            && !is_read_only_method(method)
    }

    /// Returns `None` if `status` is not a redirect. `redirect_count` is the number already followed.
    pub fn from_status(status: u16, method: &str, body: Body, redirect_count: u32) -> Option<Self> {
        let is_method = |name| method.eq_ignore_ascii_case(name);
        let (processed, becomes_get) = match status {
            301 | 302 => (true, is_method("POST")),
            303 => (true, !is_method("GET") && !is_method("HEAD")),
            307 | 308 => (false, false),
            _ => return None,
        };
        let can_send = match body {
            Body::Buffered => true,
            Body::TooLarge => becomes_get,
            Body::Stream => status == 303,
        };
        Some(Self { processed, becomes_get, followable: can_send && redirect_count < MAX_REDIRECTS })
    }
}
