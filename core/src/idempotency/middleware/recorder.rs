//! What part of a response is stored, and how long its handler may run after the client disconnects.

use core::fmt;

use super::headers::{find_values, parse_content_length};
use crate::http::server::KEYED_GRACE_MS;
use crate::idempotency::codec::allows_content_length;
use crate::idempotency::durable::MAX_RESULT_LEN;

/// How long a handler may run after its client disconnects, so that a retry can replay its response.
pub const DISCONNECT_TIMEOUT_MS: u64 = KEYED_GRACE_MS as u64;

/// Tracks one response as it is sent. The host keeps the bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recorder {
    status: u16,
    content_length: Option<u64>,
    /// The body's length so far, up to `content_length`: a client reads no more than that.
    body_len: u64,
    may_be_endless: bool,
    has_ended: bool,
    disconnected_at: Option<u64>,
}

impl Recorder {
    /// A recorder for a response that has not started.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reports the response's `status` and `headers`. A later call replaces them.
    pub fn handle_head<'a>(
        &mut self,
        status: u16,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    ) {
        self.status = status;
        self.content_length = parse_content_length(headers.clone());
        self.may_be_endless = status == 101 || find_values(headers, "content-type").any(is_event_stream);
    }

    /// Reports a body chunk of `len` bytes. Returns how many of its leading bytes the host appends to its copy.
    pub fn handle_chunk(&mut self, len: usize) -> usize {
        let accepted_len =
            (len as u64).min(self.content_length.unwrap_or(u64::MAX).saturating_sub(self.body_len));
        self.body_len = self.body_len.saturating_add(accepted_len);
        if self.is_too_large() { 0 } else { accepted_len as usize }
    }

    /// Reports that the application ended the body.
    pub fn handle_end(&mut self) {
        self.has_ended = true;
    }

    /// Reports that the client disconnected. Only the first report counts.
    pub fn handle_disconnect(&mut self, now: u64) {
        self.disconnected_at.get_or_insert(now);
    }

    /// When to stop the handler, or `None` while the client is connected. Every input can change it.
    pub fn poll_timeout(&self) -> Option<u64> {
        let timeout_ms =
            if self.is_worth_finishing() && !self.is_complete() { DISCONNECT_TIMEOUT_MS } else { 0 };
        self.disconnected_at.map(|disconnected_at| disconnected_at.saturating_add(timeout_ms))
    }

    /// The status code, or 0 if the response has not started.
    pub const fn status(&self) -> u16 {
        self.status
    }

    /// Whether the latest chunk completes the response for the client. Write the record before sending it.
    pub fn is_complete(&self) -> bool {
        self.has_ended || self.content_length.is_some_and(|len| self.body_len >= len)
    }

    /// Whether waiting for the end of the body can be expected to produce a response that can be stored.
    pub const fn is_worth_finishing(&self) -> bool {
        !self.may_be_endless && !self.is_too_large()
    }

    /// Whether the host's copy can be stored. If not, the record is completed with a lost result.
    pub fn check_body(&self) -> Result<(), BodyError> {
        if self.is_too_large() {
            Err(BodyError::TooLarge)
        } else if !self.is_complete() {
            Err(BodyError::Unfinished)
        } else if allows_content_length(self.status) && self.body_len < self.content_length.unwrap_or(0) {
            // A replay has its own `Content-Length`, so a client could not detect the truncation.
            Err(BodyError::Truncated)
        } else {
            Ok(())
        }
    }

    const fn is_too_large(&self) -> bool {
        self.body_len > MAX_RESULT_LEN as u64
    }
}

fn is_event_stream(content_type: &[u8]) -> bool {
    let media_type = content_type.split(|byte| *byte == b';').next().unwrap_or_default();
    media_type.trim_ascii().eq_ignore_ascii_case(b"text/event-stream")
}

/// Why a response body cannot be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BodyError {
    /// It exceeds [`MAX_RESULT_LEN`].
    TooLarge,
    /// It is shorter than its `Content-Length`.
    Truncated,
    /// The host did not read it to its end.
    Unfinished,
}

impl BodyError {
    /// The error message, which is the same in every language.
    pub const fn message(self) -> &'static str {
        match self {
            Self::TooLarge => "the response body is larger than 384 KiB",
            Self::Truncated => "the response body is shorter than its Content-Length",
            Self::Unfinished => "the response body is a stream that was not read to its end",
        }
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl core::error::Error for BodyError {}
