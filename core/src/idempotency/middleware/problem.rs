//! The error responses that the middleware generates.

use core::fmt;

use crate::http::header::{RETRY_AFTER, SHOULD_RETRY};
use crate::idempotency::execution::Step;
use crate::idempotency::json;

/// An `application/problem+json` response (RFC 9457).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The status code.
    pub status: u16,
    /// The `title` member.
    pub title: &'static str,
    /// The `detail` member.
    pub detail: &'static str,
    /// Whether a retry of the same request may succeed.
    pub is_retryable: bool,
}

impl Problem {
    /// A key is required, and the request has none.
    pub const MISSING_KEY: Self =
        Self::new(400, "Idempotency-Key is missing", "This operation requires an Idempotency-Key header.");
    /// The header is empty, too long, repeated or malformed.
    pub const INVALID_KEY: Self = Self::new(
        400,
        "Idempotency-Key is not valid",
        "Idempotency-Key must be one key of 1 to 255 printable ASCII characters, bare or in double quotes.",
    );
    /// The request body exceeds `body_limit`.
    pub const BODY_TOO_LARGE: Self = Self::new(
        413,
        "The body is too large",
        "The request body exceeds this server's size limit for requests with an Idempotency-Key.",
    );
    /// The request body ended before its `Content-Length`.
    pub const BODY_TRUNCATED: Self =
        Self::new(400, "The body is truncated", "The request body is shorter than its Content-Length.");
    /// The request body is chunked, and the server does not signal its end.
    pub const LENGTH_REQUIRED: Self = Self::new(
        411,
        "Content-Length is missing",
        "This server requires a Content-Length header in requests with an Idempotency-Key.",
    );
    /// The first request finished, but its record has no response to replay.
    pub const RESPONSE_LOST: Self = Self::new(
        500,
        "The response was not stored",
        "The request with this Idempotency-Key was processed, but its response cannot be replayed.",
    );
    /// Another request with this key is running.
    pub const IN_FLIGHT: Self = Self::new_retryable(
        409,
        "The request is in progress",
        "A request with this Idempotency-Key is still being processed.",
    );
    /// The key was used with a different payload.
    pub const MISMATCH: Self = Self::new(
        422,
        "Idempotency-Key is already used",
        "This Idempotency-Key was used with a different method, URL or body.",
    );
    /// The same key and payload were sent with different credentials.
    pub const CALLER_MISMATCH: Self = Self::new(
        422,
        "Idempotency-Key was used with other credentials",
        "This request was already received with different credentials, so it was neither replayed nor run. \
         To accept a retry with refreshed credentials, the server must set the middleware's `caller` option.",
    );
    /// The first request may have taken effect.
    pub const UNKNOWN: Self = Self::new(
        500,
        "The outcome is unknown",
        "The request with this Idempotency-Key did not complete, and may have taken effect.",
    );
    /// The store is unreachable or full, so the handler did not run. Hosts log the cause.
    pub const UNAVAILABLE: Self = Self::new_retryable(
        503,
        "The key could not be recorded",
        "The idempotency store is unavailable, so the request was not processed. Retry later.",
    );

    /// The response for an execution that ended with `step`, if the middleware must generate one.
    pub const fn from_step(step: Step) -> Option<Self> {
        match step {
            Step::InFlight | Step::LeaseLost => Some(Self::IN_FLIGHT),
            Step::Mismatch | Step::OtherFunction => Some(Self::MISMATCH),
            Step::CallerMismatch => Some(Self::CALLER_MISMATCH),
            Step::Unknown => Some(Self::UNKNOWN),
            Step::Full | Step::StoreFailed | Step::TimedOut | Step::Cancelled => Some(Self::UNAVAILABLE),
            Step::Wait | Step::LookUp | Step::RunHandler => None,
            Step::Succeeded | Step::Failed | Step::Replay | Step::NotUnknown => None,
        }
    }

    /// `Content-Type`, and the header that says whether to retry.
    pub const fn headers(&self) -> [(&'static str, &'static str); 2] {
        let retry_header = if self.is_retryable { (RETRY_AFTER, "1") } else { (SHOULD_RETRY, "false") };
        [("content-type", "application/problem+json"), retry_header]
    }

    /// The response body. `documentation` is the URL for its `type` member.
    pub fn to_json(self, documentation: Option<&str>) -> impl fmt::Display + '_ {
        ProblemJson(self, documentation.filter(|url| !url.is_empty()))
    }

    const fn new(status: u16, title: &'static str, detail: &'static str) -> Self {
        Self { status, title, detail, is_retryable: false }
    }

    const fn new_retryable(status: u16, title: &'static str, detail: &'static str) -> Self {
        Self { status, title, detail, is_retryable: true }
    }
}

struct ProblemJson<'a>(Problem, Option<&'a str>);

impl fmt::Display for ProblemJson<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Problem { status, title, detail, .. }, documentation) = self;
        out.write_str("{")?;
        if let Some(url) = documentation {
            out.write_str(r#""type":"#)?;
            json::write_string(out, url.chars())?;
            out.write_str(",")?;
        }
        write!(out, r#""status":{status},"title":"{title}","detail":"{detail}"}}"#)
    }
}
