//! Whether a request passes through, is rejected, or claims a key.

use core::fmt;

use super::caller::Caller;
use super::credentials::hash_credentials;
use super::headers::{find_values, parse_content_length};
use super::key::{MAX_KEY_LEN, parse_key};
use super::problem::Problem;
use crate::http::header::IDEMPOTENCY_KEY;
use crate::http::method_uses_key;
use crate::idempotency::codec::Replay;

/// The default limit on the body of a request that has a key, in bytes.
pub const DEFAULT_BODY_LIMIT: u64 = 1024 * 1024;

/// The parts whose concatenation is the request's payload. `target` is the path and the query, as sent.
pub const fn join_payload<'a>(method: &'a str, target: &'a [u8], body: &'a [u8]) -> [&'a [u8]; 5] {
    [method.as_bytes(), b"\n", target, b"\n", body]
}

/// Decodes a `stored` response for a request with these [`credentials`](Admission::credentials).
pub fn decode_replay(stored: &[u8], credentials: Option<[u8; 32]>) -> Result<Replay<'_>, Problem> {
    let replay = Replay::decode(stored).ok_or(Problem::RESPONSE_LOST)?;
    let is_other_caller = replay.credentials.zip(credentials).is_some_and(|(stored, sent)| stored != sent);
    if is_other_caller { Err(Problem::CALLER_MISMATCH) } else { Ok(replay) }
}

/// The host's next action for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmissionStep {
    /// Call the application without idempotency.
    PassThrough,
    /// Evaluate the `required` option, and call [`Admission::handle_required`].
    CheckRequired,
    /// Read the body, and call [`Admission::handle_body`].
    ReadBody {
        /// Stop after this many bytes, if the body has not ended.
        max_len: u64,
    },
    /// Respond with this problem.
    Reject(Problem),
    /// Start an execution for [`Admission::record_key`] and [`join_payload`].
    Claim,
}

/// The validation of one request.
///
/// ```
/// use yanagi::idempotency::middleware::{Admission, AdmissionStep};
///
/// let headers: [(&[u8], &[u8]); 1] = [(b"Idempotency-Key", b"k-1")];
/// let mut admission = Admission::new("POST", headers.into_iter(), 100, true);
/// assert_eq!(admission.poll_step(), AdmissionStep::ReadBody { max_len: 101 });
/// admission.handle_body(3);
/// assert_eq!(admission.poll_step(), AdmissionStep::Claim);
/// assert_eq!(admission.record_key().to_string(), "\nk-1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    step: AdmissionStep,
    key: heapless::String<MAX_KEY_LEN>,
    caller: Caller,
    credentials: Option<[u8; 32]>,
    body_limit: u64,
    content_length: Option<u64>,
}

impl Admission {
    /// `headers` are all of the request's names and values. `can_read_to_end` is whether the server signals the
    /// end of the body; if not, as in WSGI, only `Content-Length` bytes may be read.
    pub fn new<'a>(
        method: &str,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        body_limit: u64,
        can_read_to_end: bool,
    ) -> Self {
        let mut admission = Self {
            step: AdmissionStep::PassThrough,
            key: heapless::String::new(),
            caller: Caller::ANONYMOUS,
            credentials: None,
            body_limit,
            content_length: None,
        };
        if method_uses_key(method) {
            admission.step = admission.check_headers(headers, can_read_to_end);
        }
        admission
    }

    /// The host's next action.
    pub const fn poll_step(&self) -> AdmissionStep {
        self.step
    }

    /// Reports whether this request, which has no key, must have one.
    pub fn handle_required(&mut self, is_required: bool) {
        if self.step == AdmissionStep::CheckRequired {
            self.step = if is_required {
                AdmissionStep::Reject(Problem::MISSING_KEY)
            } else {
                AdmissionStep::PassThrough
            };
        }
    }

    /// Reports that `len` bytes of the body were read.
    pub fn handle_body(&mut self, len: u64) {
        if !matches!(self.step, AdmissionStep::ReadBody { .. }) {
            return;
        }
        self.step = if len > self.body_limit {
            AdmissionStep::Reject(Problem::BODY_TOO_LARGE)
        } else if len < self.content_length.unwrap_or(0) {
            AdmissionStep::Reject(Problem::BODY_TRUNCATED)
        } else {
            AdmissionStep::Claim
        };
    }

    /// Identifies the caller by the `name` that the `caller` option returned, instead of by its credentials.
    pub fn handle_caller(&mut self, name: &[u8]) {
        (self.caller, self.credentials) = (Caller::from_name(name), None);
    }

    /// A digest of every header that may identify the caller, unless the `caller` option has identified it. A
    /// request that differs from an earlier one only in this digest may be a retry or another user's, so it is
    /// neither replayed nor run.
    pub const fn credentials(&self) -> Option<[u8; 32]> {
        self.credentials
    }

    /// [`decode_replay`] with this request's credentials.
    pub fn decode_replay<'a>(&self, stored: &'a [u8]) -> Result<Replay<'a>, Problem> {
        decode_replay(stored, self.credentials)
    }

    /// The record's key: the caller's digest in hex, a newline, and the request's key.
    pub fn record_key(&self) -> impl fmt::Display + '_ {
        RecordKey(self)
    }

    fn check_headers<'a>(
        &mut self,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        can_read_to_end: bool,
    ) -> AdmissionStep {
        let mut values = find_values(headers.clone(), IDEMPOTENCY_KEY);
        let Some(value) = values.next() else { return AdmissionStep::CheckRequired };
        let (Some(key), None) = (parse_key(value), values.next()) else {
            return AdmissionStep::Reject(Problem::INVALID_KEY);
        };
        self.key = key;
        self.caller = Caller::from_credentials(headers.clone());
        self.credentials = Some(hash_credentials(headers.clone()));
        self.content_length = parse_content_length(headers.clone());
        match self.content_length {
            Some(len) if len > self.body_limit => AdmissionStep::Reject(Problem::BODY_TOO_LARGE),
            // One extra byte shows that the body is over the limit.
            _ if can_read_to_end => AdmissionStep::ReadBody { max_len: self.body_limit.saturating_add(1) },
            None if find_values(headers, "transfer-encoding").next().is_some() => {
                AdmissionStep::Reject(Problem::LENGTH_REQUIRED)
            }
            len => AdmissionStep::ReadBody { max_len: len.unwrap_or(0) },
        }
    }
}

struct RecordKey<'a>(&'a Admission);

impl fmt::Display for RecordKey<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}\n{}", self.0.caller, self.0.key.as_str())
    }
}
