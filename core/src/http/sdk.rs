//! Cooperation with an SDK that retries above the policy, as those of OpenAI and Anthropic do.

use super::header::{parse_decimal, parse_integer};
use crate::{Ending, MAX_DURATION};

/// Whether a client above the policy must not retry a call with this `ending`. If so, the host sets
/// `x-should-retry: false` on the response. Otherwise the client's own retries are the only ones, and remain.
pub const fn forbids_client_retry(ending: &Ending) -> bool {
    ending.spent
}

/// Whether `header_value`, the value of [`SDK_RETRY_COUNT`](super::header::SDK_RETRY_COUNT), marks the request as
/// the SDK's retry of its previous one.
pub fn is_sdk_retry(header_value: &[u8]) -> bool {
    parse_integer(header_value.trim_ascii()).is_some_and(|retry_count| retry_count > 0)
}

/// Parses the value of [`SDK_TIMEOUT`](super::header::SDK_TIMEOUT) into milliseconds.
pub fn parse_sdk_timeout(header_value: &[u8]) -> Option<u32> {
    let timeout_ms = parse_decimal(header_value.trim_ascii(), 1000).filter(|ms| *ms > 0)?;
    Some(timeout_ms.min(MAX_DURATION.into()) as u32)
}
