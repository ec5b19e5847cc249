//! Classification of the responses that a client receives.

use super::date::parse_date;
use super::header::{self, parse_decimal};
use super::quota::{self, QuotaReset};
use super::request::Request;
use crate::config::{DEFAULT_STATUSES, has_status};
use crate::{Config, Outcome, Report, UNLIMITED};

/// The delay before a keyed request is sent again while its earlier attempt is still running.
const IN_PROGRESS_HINT_MS: u32 = 1000;

const RETRY_HEADERS: [&str; 6] = [
    header::RETRY_AFTER,
    header::RETRY_AFTER_MS,
    header::DATE,
    header::SHOULD_RETRY,
    header::STRIPE_SHOULD_RETRY,
    header::REPLAYED,
];
const HEADER_COUNT: usize = RETRY_HEADERS.len() + quota::HEADERS.len();

impl Request {
    /// Whether [`classify`](Self::classify) reads any header for this status. Hosts skip the header lookups otherwise.
    pub const fn needs_response_headers(status: u16) -> bool {
        status >= 400
    }

    /// Returns the report for an attempt that received `response`. `unix_ms` is the wall-clock time, or zero if the
    /// host has no wall clock.
    pub fn classify(&self, config: &Config, response: &Response, unix_ms: u64) -> Report {
        if !Self::needs_response_headers(response.status) {
            return Report::new(Outcome::Success);
        }
        let hint = response.parse_hint_ms(unix_ms);
        let is_listed = |status| has_status(&config.statuses, status);
        // GitHub and Microsoft Graph also throttle with 403.
        let status = if response.status == 403 && hint.is_some() { 429 } else { response.status };
        let outcome = match status {
            429 if is_listed(429) || is_listed(response.status) => Outcome::Throttled,
            // Like 429, these statuses prove that the server did not process the request.
            421 | 425 if is_listed(429) || is_listed(status) => Outcome::Transient,
            _ if is_listed(status) => Outcome::Ambiguous,
            // The first request with this key is still running. Other conflicts have no hint.
            409 if self.keyed && (hint.is_some() || response.has_should_retry(b"true")) => Outcome::Throttled,
            _ if has_status(&DEFAULT_STATUSES, status) => Outcome::Permanent,
            _ => return Report::new(Outcome::Success),
        };
        let unknown = outcome == Outcome::Permanent && status != 429 && !self.idempotent;
        Report::new(outcome)
            .hint(hint.unwrap_or(0))
            .spent(response.has_should_retry(b"false"))
            .unknown(unknown)
    }

    /// Replaces [`classify`](Self::classify) if an earlier attempt of the same call may have taken effect, or is
    /// still in progress. A conflict may then be a conflict with that attempt.
    pub fn classify_duplicate(&self, config: &Config, response: &Response, unix_ms: u64) -> Report {
        let report = self.classify(config, response, unix_ms);
        if report.outcome != Outcome::Success || self.read_only || response.replayed {
            return report;
        }
        match response.status {
            409 if self.keyed && !response.has_should_retry(b"false") => {
                Report::new(Outcome::Throttled).hint(IN_PROGRESS_HINT_MS)
            }
            409 | 412 => Report::new(Outcome::Permanent).unknown(true),
            _ => report,
        }
    }
}

/// Adjusts the `report` of a request whose attempt has already sent one that may have taken effect, as a client
/// does when it follows a redirect or retries by itself. The attempt is then no longer safe to repeat.
pub const fn classify_after_earlier_request(mut report: Report) -> Report {
    if matches!(report.outcome, Outcome::Transient | Outcome::Throttled) {
        report.outcome = Outcome::Ambiguous;
    }
    report
}

/// A response's status, and the values of the [headers](super::header) that classification reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Response<'a> {
    /// The status code.
    pub status: u16,
    /// `Retry-After`.
    pub retry_after: Option<&'a [u8]>,
    /// `retry-after-ms`.
    pub retry_after_ms: Option<&'a [u8]>,
    /// `Date`.
    pub date: Option<&'a [u8]>,
    /// `x-should-retry`, or else `Stripe-Should-Retry`.
    pub should_retry: Option<&'a [u8]>,
    /// Whether it has `Idempotent-Replayed: true`.
    pub replayed: bool,
    /// What its rate-limit headers say, if a quota is exhausted. Only [`new`](Self::new) parses them.
    pub quota_reset: Option<QuotaReset>,
}

impl<'a> Response<'a> {
    /// The response headers that classification reads.
    pub const HEADERS: [&'static str; HEADER_COUNT] = {
        let mut names = [""; HEADER_COUNT];
        let (retry_names, quota_names) = names.split_at_mut(RETRY_HEADERS.len());
        retry_names.copy_from_slice(&RETRY_HEADERS);
        quota_names.copy_from_slice(&quota::HEADERS);
        names
    };

    /// `header_values` holds the value of each of [`HEADERS`](Self::HEADERS), in that order.
    pub fn new(status: u16, header_values: [Option<&'a [u8]>; HEADER_COUNT]) -> Self {
        let [retry_after, retry_after_ms, date, should_retry, stripe_should_retry, replayed, quotas @ ..] =
            header_values;
        Self {
            status,
            retry_after,
            retry_after_ms,
            date,
            should_retry: should_retry.or(stripe_should_retry),
            replayed: has_value(replayed, b"true"),
            quota_reset: QuotaReset::parse(&quotas),
        }
    }

    /// Returns the retry delay that the server requested, or `None` if it is absent, malformed or in the past.
    /// For status 403 or 429, the default is the time until an exhausted quota is replenished.
    pub fn parse_hint_ms(&self, unix_ms: u64) -> Option<u32> {
        // Prefer the `Date` header to the local clock, so that clock skew cancels out.
        let now = self.date.and_then(parse_date).or((unix_ms != 0).then_some(unix_ms));
        let quota_reset = self.quota_reset.filter(|_| matches!(self.status, 403 | 429));
        let hint_ms = (self.retry_after_ms.and_then(|value| parse_decimal(value.trim_ascii(), 1)))
            .or_else(|| self.parse_retry_after(now))
            .or_else(|| Some(quota_reset?.compute_delay_ms(now)))?;
        // A hint is always finite. Any value above `MAX_DURATION` ends the call.
        Some(hint_ms.min((UNLIMITED - 1).into()) as u32)
    }

    fn parse_retry_after(&self, now_unix_ms: Option<u64>) -> Option<u64> {
        let value = self.retry_after?.trim_ascii();
        parse_decimal(value, 1000).or_else(|| parse_date(value)?.checked_sub(now_unix_ms?))
    }

    fn has_should_retry(&self, expected: &[u8]) -> bool {
        has_value(self.should_retry, expected)
    }
}

fn has_value(header_value: Option<&[u8]>, expected: &[u8]) -> bool {
    header_value.is_some_and(|value| value.trim_ascii().eq_ignore_ascii_case(expected))
}
