//! When a member talks to the store, and the requests that it sends.

use super::availability::Notice;
use super::breaker::{Command, Phase};
use super::codec::{FormatError, LONG_AGO, to_duration, to_instant};
use super::directory::Directory;
use super::health::HealthPlan;
use super::identity::Identity;
use super::member::{Cache, Exchange, Member, Role, Target};
use super::quota::Quota;
use super::record::{DAY_MS, HELD_LIFETIME_MS, Record};

/// A member that is in use reads its record about this often.
pub(super) const REFRESH_MS: u32 = 500;
/// A call waits for the record if the last read is older than this.
pub(super) const MAX_AGE_MS: i64 = 5000;
/// A request with no reply for this long, beyond the store timeout, is abandoned.
const ABANDON_MS: i64 = 5000;
const MAX_CONFLICTS: u32 = 50;
/// An exchange continues after this many errors. A process that uses its share while others lease the whole limit
/// exceeds that limit, so a lost request or a stale connection must not count as an outage.
const MAX_RETRIES: u32 = 2;
/// A report that changes no state is postponed after this many conflicts.
const MAX_OPTIONAL_CONFLICTS: u32 = 2;
/// A smaller change of the clocks' offset is the error of reading them one after the other.
const MAX_OFFSET_ERROR_MS: i64 = 10;
const DIRECTORY_LIFETIME_MS: i64 = 30 * DAY_MS;

/// A compare-and-swap. `None` means absent, so a request with neither value is a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// The record's key.
    pub key: [u8; 32],
    /// The value that must be there.
    pub expected: Option<&'a [u8]>,
    /// The value to store.
    pub new: Option<&'a [u8]>,
    /// When the store may delete `new`, in Unix milliseconds.
    pub expires_at: Option<u64>,
    /// The same, as a duration.
    pub lifetime_ms: Option<u64>,
}

enum Action {
    Read,
    Write { lifetime_ms: i64 },
    Switch(Target),
    Finish,
}

impl Member {
    /// Starts an exchange if one is due, and returns its id. Call it after every step of a call.
    pub fn poll_exchange(&mut self, now: u64) -> Option<u32> {
        let now = to_instant(now);
        if let Some(exchange) = self.exchange {
            if now < exchange.sent_at + i64::from(self.store_timeout_ms) + ABANDON_MS {
                return None;
            }
            // The process may have been frozen, so this alone is not a fault of the store.
            self.abort_exchange(now);
        }
        let is_due = self.needs_record()
            && now >= self.availability.retry_at
            && (now >= self.refresh_at
                || self.health.probe_request.is_some()
                || self.has_news(now)
                || (self.config.rate() && self.lease.is_write_due(now)));
        is_due.then(|| {
            self.exchange = Some(Exchange {
                target: Target::Own,
                started_at: now,
                sent_at: now,
                flush_started_at: None,
                is_cache_fresh: false,
                write: None,
                conflict_count: 0,
                error_count: 0,
                has_leased: false,
                was_stale: now > self.read_at + MAX_AGE_MS,
                registration: None,
            });
            self.exchange_count = self.exchange_count.wrapping_add(1);
            self.exchange_count
        })
    }

    /// The next request of exchange `id`, or `None` if it has ended. `store_now` is the store's time, in Unix
    /// milliseconds. Pass each request's result to [`handle_reply`](Self::handle_reply) or
    /// [`handle_error`](Self::handle_error).
    pub fn poll_request(&mut self, id: u32, now: u64, store_now: u64) -> Option<Request<'_>> {
        let (mut exchange, now) = (self.get_exchange(id)?, to_instant(now));
        let step_ms = to_instant(store_now) - now - self.offset;
        if step_ms.abs() > MAX_OFFSET_ERROR_MS {
            self.offset += step_ms;
            self.lease.handle_clock_step(step_ms);
        }
        let lifetime_ms = loop {
            match if self.cache == Cache::Unknown {
                Action::Read
            } else {
                self.plan_action(&mut exchange, now)
            } {
                Action::Read => break None,
                Action::Write { lifetime_ms } => break Some(lifetime_ms.unsigned_abs()),
                Action::Switch(target) => self.switch_target(&mut exchange, target),
                Action::Finish => {
                    self.finish_exchange(&exchange, now);
                    return None;
                }
            }
        };
        exchange.write = lifetime_ms.map(|_| exchange.write.unwrap_or((HealthPlan::default(), None)));
        exchange.sent_at = now;
        self.exchange = Some(exchange);
        let key = match (exchange.target, &self.role) {
            (Target::Origin { key, .. }, _) => key,
            (Target::Own, _) | (_, Role::Unlisted { .. }) => self.key,
            (_, Role::Root { directory_key, .. } | Role::Origin { directory_key, .. }) => *directory_key,
        };
        Some(Request {
            key,
            expected: lifetime_ms.and(self.get_cached_bytes()),
            new: lifetime_ms.map(|_| self.proposed_bytes.as_slice()),
            expires_at: lifetime_ms.map(|lifetime_ms| store_now.saturating_add(lifetime_ms)),
            lifetime_ms,
        })
    }

    /// Handles the value that the store held before the last request of exchange `id`.
    pub fn handle_reply(&mut self, id: u32, previous: Option<&[u8]>, now: u64) {
        let (Some(mut exchange), now) = (self.get_exchange(id), to_instant(now)) else { return };
        self.round_trip_ms = (now - exchange.sent_at).clamp(0, REFRESH_MS.into());
        let write = exchange.write.take();
        // A client that resends a request after a lost reply gets its own value back.
        let is_written = previous == self.get_cached_bytes() || previous == Some(&self.proposed_bytes);
        let accepted = write.filter(|_| is_written);
        exchange.conflict_count += u32::from(write.is_some() && accepted.is_none());
        exchange.is_cache_fresh = true;
        self.exchange = Some(exchange);
        if accepted.is_some() {
            core::mem::swap(&mut self.cached_bytes, &mut self.proposed_bytes);
            self.cache = Cache::Present;
        } else if let Err(fault) = self.fill_cache(exchange.target, previous, now) {
            return self.fail_exchange(fault, now);
        }
        match (exchange.target, accepted) {
            (Target::Own, None) => self.observe_record(&exchange, now),
            (Target::Own, Some((health_plan, lease_plan))) => {
                self.health.commit(health_plan, &self.decode_record(now), now);
                if let Some(plan) = lease_plan {
                    self.lease.commit(plan, true, &mut self.rng, now);
                    exchange.has_leased = true;
                }
                self.observe_record(&exchange, now);
            }
            (Target::Registration, Some(_)) => {
                exchange.registration = Some(self.decode_directory().is_held_open);
                self.switch_target(&mut exchange, Target::Own);
            }
            (Target::Directory { command }, Some(_)) => {
                exchange.target = Target::Listing { command, end: usize::MAX }
            }
            (Target::Origin { command, index, .. }, Some(_)) => {
                self.switch_target(&mut exchange, Target::Listing { command, end: index });
            }
            _ => {}
        }
        self.exchange = Some(exchange);
        if exchange.conflict_count >= MAX_CONFLICTS {
            self.fail_exchange(Notice::Contended, now);
        }
    }

    /// Handles an error of the store in exchange `id`, whose last request may have been applied. Returns whether the
    /// exchange continues, with a read.
    pub fn handle_error(&mut self, id: u32, now: u64) -> bool {
        let (Some(exchange), now) = (self.get_exchange(id), to_instant(now)) else { return false };
        if exchange.error_count >= MAX_RETRIES || self.availability.fault.is_some() {
            self.fail_exchange(Notice::Failed, now);
            return false;
        }
        self.abort_write(now);
        self.exchange = Some(Exchange { write: None, error_count: exchange.error_count + 1, ..exchange });
        true
    }

    /// Ends exchange `id` because the host has stopped running it. That is not a fault of the store.
    pub fn cancel_exchange(&mut self, id: u32, now: u64) {
        if self.get_exchange(id).is_some() {
            self.abort_exchange(to_instant(now));
        }
    }

    /// Whether an exchange is in progress.
    pub const fn has_exchange(&self) -> bool {
        self.exchange.is_some()
    }

    /// How long a call that has ended should wait for the exchange in progress, because the process may freeze or
    /// exit next. It is zero unless the exchange has a failure, a probe, a pause or a correction to report.
    pub fn get_flush_wait(&mut self, now: u64) -> u32 {
        let now = to_instant(now);
        let must_wait = self.availability.fault.is_none() && self.has_news(now);
        let Some(exchange) = self.exchange.as_mut().filter(|_| must_wait) else { return 0 };
        let deadline = *exchange.flush_started_at.get_or_insert(now) + i64::from(self.store_timeout_ms);
        if now >= deadline {
            self.availability.fault = Some(Notice::Slow);
        }
        to_duration(deadline - now)
    }

    fn has_news(&self, now: i64) -> bool {
        self.broadcast.is_some()
            || self.health.has_news(&self.config, now)
            || (self.config.rate() && self.lease.has_news(now))
    }

    fn get_exchange(&self, id: u32) -> Option<Exchange> {
        self.exchange.filter(|_| id == self.exchange_count)
    }

    fn get_cached_bytes(&self) -> Option<&[u8]> {
        (self.cache == Cache::Present).then_some(&self.cached_bytes)
    }

    fn fill_cache(&mut self, target: Target, value: Option<&[u8]>, now: i64) -> Result<(), Notice> {
        self.cache = Cache::Unknown;
        let error = value.and_then(|bytes| match target {
            Target::Own | Target::Origin { .. } => Record::decode(bytes, now, self.offset).err(),
            _ => Directory::decode(bytes).err(),
        });
        if error == Some(FormatError::Newer) {
            return Err(Notice::Newer);
        }
        self.cached_bytes.clear();
        self.cached_bytes.extend_from_slice(value.unwrap_or_default()).map_err(|_| Notice::Failed)?;
        self.cache = if value.is_some() { Cache::Present } else { Cache::Absent };
        Ok(())
    }

    /// A damaged value counts as absent, so the next write replaces it.
    fn decode_record(&self, now: i64) -> Record {
        self.get_cached_bytes()
            .and_then(|bytes| Record::decode(bytes, now, self.offset).ok())
            .unwrap_or(Record::EMPTY)
    }

    fn decode_directory(&self) -> Directory<'_> {
        self.get_cached_bytes().and_then(|bytes| Directory::decode(bytes).ok()).unwrap_or_default()
    }

    fn observe_record(&mut self, exchange: &Exchange, now: i64) {
        // A new origin's state is not known until its record has been created from the directory.
        if self.cache == Cache::Absent && matches!(self.role, Role::Origin { .. }) {
            return;
        }
        let record = self.decode_record(now);
        self.health.observe(&record, self.read_at == LONG_AGO, now);
        self.lease.observe(&record, Quota::from_config(&self.config), self.availability.fault.is_some(), now);
        self.read_at = exchange.sent_at;
        // Refreshing early keeps a busy member's copy younger than `REFRESH_MS`.
        self.refresh_at =
            self.read_at + i64::from(self.rng.draw_between(REFRESH_MS * 7 / 10, REFRESH_MS * 9 / 10));
    }

    fn switch_target(&mut self, exchange: &mut Exchange, target: Target) {
        (exchange.target, exchange.conflict_count, self.cache) = (target, 0, Cache::Unknown);
    }

    fn plan_action(&mut self, exchange: &mut Exchange, now: i64) -> Action {
        let directory = Directory::decode(&self.cached_bytes).ok().filter(|_| self.cache == Cache::Present);
        let mut directory = directory.unwrap_or_default();
        match (exchange.target, &self.role) {
            (Target::Registration, Role::Origin { origin, .. }) => {
                directory.encode(Some(origin), &mut self.proposed_bytes)
            }
            (Target::Directory { command }, _) => {
                directory.is_held_open = command == Command::Open;
                directory.encode(None, &mut self.proposed_bytes);
            }
            (Target::Listing { command, end }, Role::Root { name, .. }) => {
                let Some((index, origin)) = directory.list_origins().take(end).enumerate().last() else {
                    self.broadcast.take_if(|broadcast| *broadcast == command);
                    return Action::Switch(Target::Own);
                };
                let key = Identity { origin: Some(origin), ..Identity::new(name) }.compute_key();
                return Action::Switch(Target::Origin { command, index, key });
            }
            (Target::Origin { command, .. }, _) => {
                let mut record = self.decode_record(now);
                record.apply_command(command);
                return self.plan_write(&record, now);
            }
            _ => return self.plan_own_action(exchange, now),
        }
        Action::Write {
            lifetime_ms: if directory.is_held_open { HELD_LIFETIME_MS } else { DIRECTORY_LIFETIME_MS },
        }
    }

    fn plan_own_action(&mut self, exchange: &mut Exchange, now: i64) -> Action {
        let stored = self.decode_record(now);
        let mut record = stored.clone();
        if matches!(self.role, Role::Origin { .. }) && now > record.registered_at + DAY_MS / 2 {
            match exchange.registration {
                None if exchange.is_cache_fresh => return Action::Switch(Target::Registration),
                None => return Action::Read,
                Some(true) if self.cache == Cache::Absent => record.apply_command(Command::Open),
                Some(_) => {}
            }
            record.registered_at = now;
        }
        let optional = exchange.conflict_count < MAX_OPTIONAL_CONFLICTS;
        let health_plan = self.health.propose(&mut record, &self.config, optional, &mut self.rng, now);
        // Calls that waited for the state are about to be rejected.
        let is_rejecting = exchange.was_stale && record.breaker.phase != Phase::Closed;
        let must_lease =
            self.config.rate() && !exchange.has_leased && !is_rejecting && self.lease.is_write_due(now);
        let is_unchanged = record == stored && !record.is_rebased && !health_plan.must_write();
        let quota = Quota::from_config(&self.config);
        let lease_plan =
            must_lease.then(|| self.lease.propose(&mut record, quota, self.round_trip_ms, now, self.offset));
        if !is_unchanged || lease_plan.is_some_and(|plan| !self.lease.is_settled(&plan)) {
            exchange.write = Some((health_plan, lease_plan));
            return self.plan_write(&record, now);
        }
        if !exchange.is_cache_fresh {
            return Action::Read;
        }
        if let Some(plan) = lease_plan {
            self.lease.commit(plan, false, &mut self.rng, now);
            exchange.has_leased = true;
        }
        self.broadcast.map_or(Action::Finish, |command| Action::Switch(Target::Directory { command }))
    }

    fn plan_write(&mut self, record: &Record, now: i64) -> Action {
        record.encode(&mut self.proposed_bytes, self.rng.next_u32(), now, self.offset);
        Action::Write { lifetime_ms: record.compute_lifetime(now) }
    }

    fn finish_exchange(&mut self, exchange: &Exchange, now: i64) {
        (self.exchange, self.health.probe_request) = (None, None);
        let is_in_time = now - exchange.started_at < self.store_timeout_ms.into();
        self.availability.fault = self.availability.fault.and((!is_in_time).then_some(Notice::Slow));
    }

    fn fail_exchange(&mut self, fault: Notice, now: i64) {
        self.abort_exchange(now);
        self.availability.record_failure(fault, &mut self.rng, now);
    }

    fn abort_exchange(&mut self, now: i64) {
        self.abort_write(now);
        (self.exchange, self.refresh_at, self.health.probe_request) = (None, LONG_AGO, None);
    }

    /// Gives up the request in progress, whose effect on the record is unknown.
    fn abort_write(&mut self, now: i64) {
        if let Some((health_plan, lease_plan)) = self.exchange.and_then(|exchange| exchange.write) {
            self.health.abort(health_plan, now);
            if lease_plan.is_some() {
                self.lease.abort();
            }
        }
        self.cache = Cache::Unknown;
    }
}
