//! Header names, in lowercase, and header values.

use core::fmt;

/// Makes a request idempotent.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The retry hint, in seconds or as a date.
pub const RETRY_AFTER: &str = "retry-after";
/// The retry hint, in milliseconds.
pub const RETRY_AFTER_MS: &str = "retry-after-ms";
/// The server's current time, which is the reference for a date in [`RETRY_AFTER`].
pub const DATE: &str = "date";
/// The value `false` marks a failure as spent.
pub const SHOULD_RETRY: &str = "x-should-retry";
/// Stripe's equivalent of [`SHOULD_RETRY`].
pub const STRIPE_SHOULD_RETRY: &str = "stripe-should-retry";
/// The value `true` marks a response as the stored one of an earlier request with the same [`IDEMPOTENCY_KEY`].
pub const REPLAYED: &str = "idempotent-replayed";
/// How often the OpenAI or Anthropic SDK has already retried this request.
pub const SDK_RETRY_COUNT: &str = "x-stainless-retry-count";
/// The timeout of the OpenAI or Anthropic SDK, in seconds.
pub const SDK_TIMEOUT: &str = "x-stainless-timeout";
/// The caller's timeout, in milliseconds.
pub const TIMEOUT: &str = "x-request-timeout-ms";
/// gRPC's equivalent of [`TIMEOUT`].
pub const GRPC_TIMEOUT: &str = "grpc-timeout";
/// Envoy's equivalent of [`TIMEOUT`].
pub const ENVOY_TIMEOUT: &str = "x-envoy-expected-rq-timeout-ms";
/// The attempt number, starting at 1.
pub const ATTEMPT: &str = "x-request-attempt";
/// The request id, which all attempts of a call share.
pub const REQUEST_ID: &str = "x-request-id";

/// A response header by which the server middleware shows that it reads [`TIMEOUT`].
pub const ACCEPTS_TIMEOUT: &str = "x-accepts-request-timeout";
/// The value of [`ACCEPTS_TIMEOUT`]. Clients test only whether the header is present.
pub const ACCEPTS_TIMEOUT_VALUE: &str = "1";

/// The name and value of a header that the host must set.
pub type Header<'a> = (&'static str, Value<'a>);

/// The value of a header that the host must set. Format it with [`Display`](fmt::Display).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// Visible ASCII characters.
    Text(&'a str),
    /// A decimal integer.
    Integer(u32),
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => formatter.write_str(text),
            Self::Integer(integer) => integer.fmt(formatter),
        }
    }
}

/// Parses a header value that consists of decimal digits. Saturates at `u64::MAX`.
pub(super) fn parse_integer(text: &[u8]) -> Option<u64> {
    let is_number = !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    is_number.then(|| crate::config::number::parse_digits(text).unwrap_or(u64::MAX))
}

/// Parses a decimal number of units of `unit_ms` into milliseconds. Rounds up, because a hint is a lower bound.
pub(super) fn parse_decimal(text: &[u8], unit_ms: u32) -> Option<u64> {
    let mut parts = text.splitn(2, |byte| *byte == b'.');
    let whole = parse_integer(parts.next()?)?;
    let fraction = parts.next().unwrap_or(b"0");
    parse_integer(fraction)?;
    let fraction_ms =
        fraction.iter().rfold(0, |ms: u32, digit| (u32::from(digit - b'0') * unit_ms + ms).div_ceil(10));
    Some(whole.saturating_mul(unit_ms.into()).saturating_add(fraction_ms.into()))
}
