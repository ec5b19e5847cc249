//! Error codes that mean the same in every language's client.

use crate::Outcome;
use crate::database::{Dialect, Fault, Phase};

/// The AWS error codes for a request that was throttled, whatever its HTTP status.
pub const AWS_THROTTLING_CODES: &[&str] = &[
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
];
/// The AWS error codes for a temporary failure that may have taken effect, whatever its HTTP status.
pub const AWS_TRANSIENT_CODES: &[&str] =
    &["IDPCommunicationError", "RequestTimeout", "RequestTimeoutException"];

/// Returns the HTTP status to classify for an AWS error. Many services return 400 for retryable errors.
pub fn resolve_aws_status(code: &str, status: u16) -> u16 {
    match code {
        _ if AWS_THROTTLING_CODES.contains(&code) => 429,
        _ if AWS_TRANSIENT_CODES.contains(&code) => 408,
        _ => status,
    }
}

/// Returns the outcome for the error `code` of a statement that may have committed, or `None` if the statement
/// itself is at fault.
pub fn classify_sql_code(dialect: Dialect, code: &str) -> Option<Outcome> {
    classify_sql_error(dialect, code, false, false)
}

/// Extends [`classify_sql_code`] with whether the driver reports the connection as `closed`, and whether the error
/// occurred while `connecting`.
pub fn classify_sql_error(dialect: Dialect, code: &str, closed: bool, connecting: bool) -> Option<Outcome> {
    let phase = if connecting { Phase::Connecting } else { Phase::Committing };
    match dialect.classify_error(code, closed, phase) {
        Fault::None => None,
        Fault::Lost | Fault::TimedOut | Fault::Unresolved if !connecting => Some(Outcome::Ambiguous),
        _ => Some(Outcome::Transient),
    }
}
