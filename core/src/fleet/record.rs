//! The record that the members of a fleet share. The manual's page on fleets gives its layout.

use super::breaker::{Command, Phase, SharedBreaker};
use super::codec::{Bytes, FormatError, LONG_AGO, Reader, Writer};
use super::meter::Meter;
use super::quota::Quota;

const KIND: u8 = b'F';
/// A slot takes at most 19 bytes, so a record stays within `MAX_RECORD_LEN`.
const MAX_SLOTS: usize = 96;
/// A record that was written further in the future than this shows that a clock has stepped back.
const MAX_CLOCK_SKEW_MS: i64 = 2000;
/// How long, beyond one period, a quota applies after the last write of a process that has it.
const QUOTA_LIFETIME_MS: i64 = 10_000;
pub(super) const DAY_MS: i64 = 24 * 3_600_000;
/// Every record expires, so that no scan for unfinished idempotency records lists it.
pub(super) const HELD_LIFETIME_MS: i64 = 3650 * DAY_MS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// When its origin was last added to the directory.
    pub(super) registered_at: i64,
    pub(super) paused_until: i64,
    pub(super) breaker: SharedBreaker,
    pub(super) rate: Option<SharedRate>,
    /// Its instants have been moved back, so it must be written again or they would never pass.
    pub(super) is_rebased: bool,
}

impl Record {
    pub(super) const EMPTY: Self = Self {
        registered_at: LONG_AGO,
        paused_until: LONG_AGO,
        breaker: SharedBreaker::CLOSED,
        rate: None,
        is_rebased: false,
    };

    pub(super) fn apply_command(&mut self, command: Command) {
        self.breaker.apply_command(command);
        if command == Command::Reset {
            self.paused_until = LONG_AGO;
        }
    }

    /// How long after `now` a store may delete it.
    pub(super) fn compute_lifetime(&self, now: i64) -> i64 {
        if self.breaker.phase == Phase::Held {
            return HELD_LIFETIME_MS;
        }
        let counted_until = self.rate.as_ref().map_or(now, |rate| rate.quota_expires_at);
        DAY_MS + self.paused_until.max(self.breaker.open_until).max(counted_until).max(now) - now
    }

    /// The store's clock is `offset` ahead. `nonce` makes the bytes of each write unique.
    pub(super) fn encode(&self, bytes: &mut Bytes, nonce: u32, now: i64, offset: i64) {
        let mut writer = Writer::new(bytes, KIND, now);
        writer.write_integer(now + offset);
        writer.write_bytes(&nonce.to_be_bytes());
        writer.write_instant(self.registered_at);
        writer.write_instant(self.paused_until);
        self.breaker.encode(&mut writer);
        if let Some(rate) = &self.rate {
            rate.encode(&mut writer);
        }
    }

    pub(super) fn decode(bytes: &[u8], now: i64, offset: i64) -> Result<Self, FormatError> {
        Self::decode_fields(Reader::open(bytes, KIND)?, now, offset).ok_or(FormatError::Damaged)
    }

    fn decode_fields(mut reader: Reader, now: i64, offset: i64) -> Option<Self> {
        let written_at = reader.read_integer()? - offset;
        let is_rebased = written_at > now + MAX_CLOCK_SKEW_MS;
        reader.written_at = if is_rebased { now } else { written_at };
        reader.read_array::<4>()?;
        let (registered_at, paused_until) = (reader.read_instant()?, reader.read_instant()?);
        let breaker = SharedBreaker::decode(&mut reader)?;
        let rate = if reader.rest.is_empty() { None } else { Some(SharedRate::decode(&mut reader)?) };
        reader.rest.is_empty().then_some(Self { registered_at, paused_until, breaker, rate, is_rebased })
    }
}

/// The rate limit as a record holds it. Leased tokens are charged to the slot in which their lease expires.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SharedRate {
    pub(super) quota: Quota,
    quota_expires_at: i64,
    /// The latest start of any lease.
    pub(super) reserved_until: i64,
    pub(super) census: Census,
    pub(super) meter: Meter<MAX_SLOTS>,
}

impl SharedRate {
    pub(super) fn new(quota: Quota) -> Self {
        let census = Census { number: 0, ends_at: LONG_AGO, current: 0, previous: 0 };
        Self { quota, quota_expires_at: LONG_AGO, reserved_until: LONG_AGO, census, meter: Meter::new() }
    }

    /// The quota that applies to a process whose settings are `own`.
    pub(super) fn resolve_quota(&self, own: Quota, now: i64) -> Quota {
        if now < self.quota_expires_at { self.quota.select_stricter(own) } else { own }
    }

    /// Stores the quota that applies. Only a process with exactly those settings extends its lifetime.
    pub(super) fn update_quota(&mut self, own: Quota, now: i64) -> Quota {
        let quota = self.resolve_quota(own, now);
        if quota == own || quota != self.quota {
            self.quota_expires_at = now + i64::from(quota.per) + QUOTA_LIFETIME_MS;
        }
        self.quota = quota;
        quota
    }

    fn encode(&self, writer: &mut Writer) {
        self.quota.encode(writer);
        for instant in [self.quota_expires_at, self.reserved_until, self.census.ends_at] {
            writer.write_instant(instant);
        }
        for count in [self.census.number, self.census.current, self.census.previous] {
            writer.write_integer(count);
        }
        self.meter.encode(writer);
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            quota: Quota::decode(reader)?,
            quota_expires_at: reader.read_instant()?,
            reserved_until: reader.read_instant()?,
            census: Census {
                ends_at: reader.read_instant()?,
                number: reader.read_u32()?,
                current: reader.read_u32()?,
                previous: reader.read_u32()?,
            },
            meter: Meter::decode(reader)?,
        })
    }
}

/// Counts the processes that lease tokens, in constant space: each adds itself once in each interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Census {
    /// Identifies the current interval.
    pub(super) number: u32,
    ends_at: i64,
    current: u32,
    previous: u32,
}

impl Census {
    pub(super) fn advance(&mut self, quota: Quota, now: i64) {
        let interval_ms = i64::from(quota.per.clamp(2000, 60_000));
        if now >= self.ends_at {
            let previous = if now < self.ends_at + interval_ms { self.current } else { 0 };
            *self = Self {
                number: self.number.wrapping_add(1),
                ends_at: now + interval_ms,
                current: 0,
                previous,
            };
        }
    }

    /// Adds a process that was last counted in the interval `counted_in`, unless that is the current one.
    pub(super) fn add_process(&mut self, counted_in: Option<u32>) {
        self.current = self.current.saturating_add((counted_in != Some(self.number)).into());
    }

    pub(super) fn count_processes(self) -> u32 {
        self.current.max(self.previous)
    }
}
