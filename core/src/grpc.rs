//! gRPC statuses: their outcomes for a client, and the status with which a server reports a failure.

use crate::{Outcome, Report, named_enum};

/// The trailer in which a server sets a retry's delay. A negative or malformed value forbids the retry.
pub const PUSHBACK: &str = "grpc-retry-pushback-ms";

named_enum! {
    /// A gRPC status code.
    Code {
        /// The RPC succeeded.
        Ok = 0 "OK",
        /// The RPC was cancelled.
        Cancelled = 1 "CANCELLED",
        /// The handler raised an error that has no other code.
        Unknown = 2 "UNKNOWN",
        /// The request is invalid.
        InvalidArgument = 3 "INVALID_ARGUMENT",
        /// The deadline expired, possibly after the RPC took effect.
        DeadlineExceeded = 4 "DEADLINE_EXCEEDED",
        /// The entity does not exist.
        NotFound = 5 "NOT_FOUND",
        /// The entity already exists.
        AlreadyExists = 6 "ALREADY_EXISTS",
        /// The caller is not authorised.
        PermissionDenied = 7 "PERMISSION_DENIED",
        /// A quota or another resource is exhausted, or a message is too large.
        ResourceExhausted = 8 "RESOURCE_EXHAUSTED",
        /// The system's state does not allow the operation.
        FailedPrecondition = 9 "FAILED_PRECONDITION",
        /// A concurrent operation conflicts, so the caller must restart its read-modify-write sequence.
        Aborted = 10 "ABORTED",
        /// An argument is outside the valid range.
        OutOfRange = 11 "OUT_OF_RANGE",
        /// The server has no such method.
        Unimplemented = 12 "UNIMPLEMENTED",
        /// The server or the transport failed.
        Internal = 13 "INTERNAL",
        /// The service is unreachable, or the connection was lost.
        Unavailable = 14 "UNAVAILABLE",
        /// Data is lost or corrupt.
        DataLoss = 15 "DATA_LOSS",
        /// The caller has no valid credentials.
        Unauthenticated = 16 "UNAUTHENTICATED",
    }
}

impl Code {
    /// Whether a client may retry an RPC that ends with this code, so that a server's [`PUSHBACK`] applies.
    pub const fn is_retryable(self) -> bool {
        use Code::{DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
        matches!(self, Unknown | DeadlineExceeded | ResourceExhausted | Internal | Unavailable)
    }

    /// The code for the `status` of a server's [`Reply`](crate::http::server::Reply).
    pub const fn from_reply_status(status: u16) -> Self {
        match status {
            429 => Self::ResourceExhausted,
            503 => Self::Unavailable,
            504 => Self::DeadlineExceeded,
            _ => Self::Unknown,
        }
    }
}

/// The status that a client received.
///
/// ```
/// use yanagi::grpc::{Code, Status};
///
/// let report = Status { code: Code::Unavailable, details: "", pushback: Some("-1") }.classify();
/// assert!(report.spent);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status<'a> {
    /// The status code.
    pub code: Code,
    /// The status message.
    pub details: &'a str,
    /// The value of the [`PUSHBACK`] trailer.
    pub pushback: Option<&'a str>,
}

impl Status<'_> {
    /// Returns the report for the attempt.
    ///
    /// `UNAVAILABLE` is ambiguous even if `details` describes a refused connection: a handler that forwards the
    /// status of its own failed RPC sends the same text, possibly after a side effect.
    pub fn classify(&self) -> Report {
        let hint_ms = self.pushback.map(|text| text.trim_ascii().parse::<i32>().map(u32::try_from));
        let (hint_ms, spent) = match hint_ms {
            None => (None, false),
            Some(Ok(Ok(hint_ms))) => (Some(hint_ms), false),
            Some(_) => (None, true),
        };
        let unrepeatable = Report::new(Outcome::Ambiguous).last(true);
        let report = match self.code {
            Code::Internal if self.details.starts_with("Exception serializing request") => {
                Report::new(Outcome::Permanent)
            }
            // The oversized message may be the response.
            Code::ResourceExhausted if self.details.contains("message larger than max") => {
                unrepeatable.client_side(true)
            }
            Code::Cancelled => unrepeatable.client_side(true),
            Code::DataLoss => unrepeatable,
            // Without a pushback, it may mean that the handler ran out of memory or disk space.
            Code::ResourceExhausted if hint_ms.is_some() => Report::new(Outcome::Throttled),
            code if code.is_retryable() => {
                Report::new(Outcome::Ambiguous).timed_out(code == Code::DeadlineExceeded)
            }
            // Like a 404, any other code is a healthy server's response.
            _ => return Report::new(Outcome::Success),
        };
        report.hint(hint_ms.unwrap_or(0)).spent(spent)
    }
}

/// Returns the [`PUSHBACK`] for a server's failure, from its reply's `Retry-After` and spent mark.
pub fn compute_pushback_ms(retry_after_seconds: Option<u32>, spent: bool) -> Option<i32> {
    let to_ms = |seconds: u32| i32::try_from(seconds.saturating_mul(1000)).unwrap_or(i32::MAX);
    if spent { Some(-1) } else { retry_after_seconds.map(to_ms) }
}
