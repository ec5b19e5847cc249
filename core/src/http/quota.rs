//! Rate-limit headers: when an exhausted quota is replenished.

use super::date::parse_timestamp;
use super::header::{parse_decimal, parse_integer};

/// `RateLimit`, followed by pairs of a quota's remaining amount and its reset time.
pub(super) const HEADERS: [&str; 13] = [
    "ratelimit",
    // Earlier versions of the IETF draft, and Microsoft Graph.
    "ratelimit-remaining",
    "ratelimit-reset",
    // GitHub, and many others.
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    // OpenAI.
    "x-ratelimit-remaining-requests",
    "x-ratelimit-reset-requests",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-tokens",
    // Anthropic. Its `tokens` pair describes the most restrictive token limit.
    "anthropic-ratelimit-requests-remaining",
    "anthropic-ratelimit-requests-reset",
    "anthropic-ratelimit-tokens-remaining",
    "anthropic-ratelimit-tokens-reset",
];

/// A reset value that is at least this many seconds (September 2001) is a Unix time, not a delay.
const MIN_UNIX_SECONDS: u64 = 1_000_000_000;

/// When every quota that a response reports as exhausted is replenished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QuotaReset {
    delay_ms: u64,
    unix_ms: u64,
}

impl QuotaReset {
    /// `header_values` corresponds to [`HEADERS`]. Returns `None` unless a quota is exhausted.
    pub(super) fn parse(header_values: &[Option<&[u8]>]) -> Option<Self> {
        let (structured, pairs) = header_values.split_first()?;
        let pairs = pairs.as_chunks().0.iter().map(|&[remaining, reset]| (remaining, reset));
        pairs
            .chain(structured.iter().copied().flat_map(split_structured_field))
            .filter(|(remaining, _)| remaining.and_then(|text| parse_integer(text.trim_ascii())) == Some(0))
            .map(|(_, reset)| reset.and_then(|text| Self::parse_reset(text.trim_ascii())).unwrap_or_default())
            .reduce(|first, second| Self {
                delay_ms: first.delay_ms.max(second.delay_ms),
                unix_ms: first.unix_ms.max(second.unix_ms),
            })
    }

    /// `now_unix_ms` is `None` if neither the server nor the host has a wall clock.
    pub(super) fn compute_delay_ms(self, now_unix_ms: Option<u64>) -> u64 {
        self.delay_ms.max(now_unix_ms.map_or(0, |now| self.unix_ms.saturating_sub(now)))
    }

    fn parse_reset(text: &[u8]) -> Option<Self> {
        let (delay_ms, unix_ms) = match parse_decimal(text, 1000) {
            Some(ms) if ms >= MIN_UNIX_SECONDS * 1_000_000 => (0, ms / 1000),
            Some(ms) if ms >= MIN_UNIX_SECONDS * 1000 => (0, ms),
            Some(ms) => (ms, 0),
            None => parse_timestamp(text).map(|ms| (0, ms)).or_else(|| Some((parse_duration(text)?, 0)))?,
        };
        Some(Self { delay_ms, unix_ms })
    }
}

type Pair<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

/// Splits `"minute";r=0;t=30, "day";r=90;t=600`, or the earlier draft's `limit=10, remaining=0, reset=30`.
fn split_structured_field(field: &[u8]) -> impl Iterator<Item = Pair<'_>> {
    let items = field.split(|byte| *byte == b',');
    let dictionary = (find_parameter(field, b"remaining="), find_parameter(field, b"reset="));
    items.map(|item| (find_parameter(item, b"r="), find_parameter(item, b"t="))).chain([dictionary])
}

fn find_parameter<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    text.split(|byte| b",;".contains(byte)).find_map(|parameter| parameter.trim_ascii().strip_prefix(prefix))
}

/// Parses a Go duration, such as `6m0s` or `20ms`, into milliseconds.
fn parse_duration(text: &[u8]) -> Option<u64> {
    let mut parts = text.chunk_by(|left, right| left.is_ascii_alphabetic() == right.is_ascii_alphabetic());
    let mut total_ms = 0u64;
    while let Some(amount) = parts.next() {
        let unit_ms = match parts.next()? {
            b"h" => 3_600_000,
            b"m" => 60_000,
            b"s" => 1000,
            b"ms" => 1,
            _ => return None,
        };
        total_ms = total_ms.saturating_add(parse_decimal(amount, unit_ms)?);
    }
    Some(total_ms)
}
