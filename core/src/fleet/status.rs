//! A record, as an operator sees it.

use super::breaker::Phase;
use super::codec::{FormatError, to_duration, to_instant};
use super::record::Record;
use crate::{State, UNLIMITED};

/// The shared state of one [`Identity`](super::Identity).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The breaker's state.
    pub state: State,
    /// Whether a command holds it open.
    pub is_held_open: bool,
    /// The time until it becomes half-open, or zero.
    pub open_ms: u32,
    /// How many times it has opened since it last closed.
    pub opening_count: u32,
    /// The probes whose lease has not expired.
    pub probe_count: u32,
    /// The rest of the shared pause, or zero.
    pub pause_ms: u32,
    /// `None` if no process has leased tokens.
    pub rate: Option<RateStatus>,
}

/// The rate limit that applies to a fleet, and its use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateStatus {
    /// `rate.limit`.
    pub limit: u32,
    /// `rate.per`.
    pub per_ms: u32,
    /// `rate.cost_limit`.
    pub cost_limit: Option<u32>,
    /// The attempts of the last period, and the tokens that are leased.
    pub used: u64,
    /// Their cost.
    pub used_cost: u64,
    /// The processes that have leased tokens recently.
    pub process_count: u32,
}

impl Status {
    /// Decodes the value at [`Identity::compute_key`](super::Identity::compute_key), which may be absent.
    /// `store_now` is the store's time, in Unix milliseconds.
    pub fn decode(value: Option<&[u8]>, store_now: u64) -> Result<Self, FormatError> {
        let now = to_instant(store_now);
        let Record { breaker, paused_until, rate, .. } =
            value.map_or(Ok(Record::EMPTY), |bytes| Record::decode(bytes, now, 0))?;
        let rate = rate.map(|mut rate| {
            let (quota, used) = (rate.quota, rate.meter.slots.sum_after(now - i64::from(rate.quota.per)));
            rate.census.advance(quota, now);
            RateStatus {
                limit: quota.limit,
                per_ms: quota.per,
                cost_limit: Some(quota.cost_limit).filter(|limit| *limit != UNLIMITED),
                used: used.count.unsigned_abs(),
                used_cost: used.cost.unsigned_abs(),
                process_count: rate.census.count_processes(),
            }
        });
        Ok(Self {
            state: match breaker.phase {
                Phase::Closed => State::Closed,
                Phase::Open if now >= breaker.open_until => State::HalfOpen,
                _ => State::Open,
            },
            is_held_open: breaker.phase == Phase::Held,
            open_ms: to_duration(breaker.open_until - now),
            opening_count: breaker.openings,
            probe_count: breaker.probes.iter().filter(|expires_at| **expires_at > now).count() as u32,
            pause_ms: to_duration(paused_until - now),
            rate,
        })
    }
}
