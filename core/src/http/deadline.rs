//! Deadline propagation between a client and a server.

use super::header::parse_integer;
use crate::{MAX_DURATION, UNLIMITED};

const MAX_MARGIN_MS: u32 = 50;

/// Returns the timeout to send to the server: the attempt's `timeout_ms`, minus a margin for the response's
/// transit time. Returns `None` if `timeout_ms` is unlimited.
pub fn compute_forwarded_timeout(timeout_ms: u32) -> Option<u32> {
    (timeout_ms != UNLIMITED).then(|| timeout_ms - (timeout_ms / 10).min(MAX_MARGIN_MS))
}

/// Limits `configured_ms`, the value of `http.connect_timeout`, so that it expires before the attempt's
/// `remaining_ms`. A connect timeout, unlike an attempt timeout, proves that nothing was sent.
pub fn limit_connect_timeout(configured_ms: u32, remaining_ms: u32) -> u32 {
    configured_ms.min(compute_forwarded_timeout(remaining_ms).unwrap_or(UNLIMITED)).max(1)
}

/// Returns the shortest valid timeout among the values of `x-request-timeout-ms`, `grpc-timeout` and
/// `x-envoy-expected-rq-timeout-ms`. Zero means that the caller's deadline has expired.
pub fn parse_incoming_timeout(
    yanagi: Option<&[u8]>,
    grpc: Option<&[u8]>,
    envoy: Option<&[u8]>,
) -> Option<u32> {
    let yanagi = yanagi.and_then(|value| parse_integer(value.trim_ascii()));
    // Envoy sends zero for no timeout.
    let envoy = envoy.and_then(|value| parse_integer(value.trim_ascii())).filter(|ms| *ms != 0);
    let shortest = [yanagi, grpc.and_then(parse_grpc_timeout), envoy].into_iter().flatten().min()?;
    Some(shortest.min(MAX_DURATION.into()) as u32)
}

fn parse_grpc_timeout(value: &[u8]) -> Option<u64> {
    let (unit, digits) = value.trim_ascii().split_last().filter(|(_, digits)| digits.len() <= 8)?;
    let amount = parse_integer(digits)? as u32;
    match unit {
        b'H' => Some(u64::from(amount) * 3_600_000),
        b'M' => Some(u64::from(amount) * 60_000),
        b'S' => Some(u64::from(amount) * 1000),
        b'm' => Some(amount.into()),
        b'u' => Some((amount / 1000).into()),
        b'n' => Some((amount / 1_000_000).into()),
        _ => None,
    }
}
