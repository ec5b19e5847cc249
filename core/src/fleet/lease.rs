//! A member's side of the shared rate limit: the tokens that it holds, how many to ask for, and its share for
//! when the store is unavailable.
//!
//! A record counts leased tokens as if they were used when the lease expires. Each write replaces that charge with
//! the attempts that were really made. So the limit holds even if a process dies, and an unused token comes back.

use super::codec::{LONG_AGO, to_duration};
use super::meter::{Meter, Slots};
use super::queue::Queue;
use super::quota::{Amount, Quota, scale};
use super::record::{Record, SharedRate};
use crate::{Rng, UNLIMITED};

/// A batch is what the process is expected to use in this time. It is renewed when half is left.
const BATCH_MS: i64 = 1000;
/// How long a batch is valid, at least and at most. It lasts for two of the gaps between calls.
const MIN_LEASE_MS: i64 = 1500;
const MAX_LEASE_MS: i64 = 5000;
/// How long tokens that are only for waiting calls are valid, beyond two round trips.
const WAITER_LEASE_MS: i64 = 50;
/// A reservation starts at most this far ahead, and at most half a period, until the process has lost a race.
const MAX_FIRST_HORIZON_MS: i64 = 1000;
/// A waiting call checks at least this often, since refunds can free tokens early.
const MAX_RECHECK_MS: i64 = 2000;
/// A call that is behind others polls this often while there are tokens, and passes them after `STALL_MS`.
const TURN_POLL_MS: i64 = 5;
const STALL_MS: i64 = 25;
/// After a write that gave less than a batch, the next write that no call needs is this much later.
const RENEWAL_BACKOFF_MS: i64 = 400;
const MAX_OWN_SLOTS: usize = 36;

/// What the rate limit says about an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tokens {
    Available,
    /// Check again in `recheck_ms`. The attempt cannot start before `min_wait_ms`.
    Later {
        recheck_ms: u32,
        min_wait_ms: u32,
    },
    /// Only the store can tell.
    Unknown,
}

/// The part of a write that [`Lease::commit`] needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct LeasePlan {
    /// The tokens that the process kept from its last lease, and all of the new one.
    kept: Amount,
    total: Amount,
    batch: Amount,
    starts_at: i64,
    expires_at: i64,
    /// When the first waiting call could start, if that was too far ahead to reserve.
    denied_until: Option<i64>,
    census_number: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Lease {
    pub(super) queue: Queue,
    /// The quota that applies, which another process may have lowered.
    quota: Quota,
    /// The tokens that may be used from `starts_at` until `expires_at`.
    available: Amount,
    starts_at: i64,
    expires_at: i64,
    /// What the record charges for this lease, to the slot that ends at `expires_at`.
    charged: Amount,
    batch: Amount,
    /// Attempts and corrections that the last write contains, unless it has been committed, and later ones.
    proposed: Slots<MAX_OWN_SLOTS>,
    pending: Slots<MAX_OWN_SLOTS>,
    /// Whether each includes something that no lease covers, and when that may next be the reason for a write.
    has_proposed_adjustments: bool,
    has_adjustments: bool,
    next_adjustment_at: i64,
    /// Whether an attempt has ended, and whether one has been refunded. They predict further refunds.
    pub(super) has_completed: bool,
    has_refunded: bool,
    written_at: i64,
    next_renewal_at: i64,
    denied_until: i64,
    retry_at: i64,
    /// How many consecutive times other processes took the tokens first. Each doubles the horizon.
    lost_race_count: u32,
    /// How late a waiting call has been for its tokens.
    lateness_ms: i64,
    counted_in: Option<u32>,
    last_attempt_at: i64,
    last_gap_ms: i64,
    /// This process's attempts, and the part of `quota` that they may use without the store.
    history: Meter<MAX_OWN_SLOTS>,
    share: Amount,
    process_count: i64,
}

impl Lease {
    pub(super) fn new(quota: Quota) -> Self {
        Self {
            queue: Queue::new(),
            quota,
            available: Amount::ZERO,
            starts_at: LONG_AGO,
            expires_at: LONG_AGO,
            charged: Amount::ZERO,
            batch: Amount::ZERO,
            proposed: Slots::default(),
            pending: Slots::default(),
            has_proposed_adjustments: false,
            has_adjustments: false,
            next_adjustment_at: LONG_AGO,
            has_completed: false,
            has_refunded: false,
            written_at: LONG_AGO,
            next_renewal_at: LONG_AGO,
            denied_until: LONG_AGO,
            retry_at: LONG_AGO,
            lost_race_count: 0,
            lateness_ms: 0,
            counted_in: None,
            last_attempt_at: LONG_AGO,
            last_gap_ms: MAX_LEASE_MS,
            history: Meter::new(),
            share: quota.get_limits(),
            process_count: 1,
        }
    }

    /// Drops the tokens, which the next write returns.
    pub(super) fn reconfigure(&mut self, quota: Quota) {
        (self.quota, self.share) = (quota, quota.get_limits().scale(1, self.process_count));
        (self.available, self.retry_at) = (Amount::ZERO, LONG_AGO);
    }

    /// Keeps the lease in its slot after the store's clock has moved by `step_ms` against the process's.
    pub(super) fn handle_clock_step(&mut self, step_ms: i64) {
        if self.expires_at != LONG_AGO {
            (self.starts_at, self.expires_at) = (self.starts_at - step_ms, self.expires_at - step_ms);
        }
    }

    pub(super) fn has_recent_attempts(&self, now: i64) -> bool {
        self.queue.length > 0 || now < self.last_attempt_at + i64::from(self.quota.per)
    }

    fn get_available(&self, now: i64) -> Amount {
        if now < self.expires_at { self.available } else { Amount::ZERO }
    }

    /// What the first waiting call needs, if the lease does not cover it.
    fn get_unmet_need(&self, now: i64) -> Option<Amount> {
        let queue = &self.queue;
        let cost = if queue.first_cost > 0 { queue.first_cost } else { queue.compute_mean_cost() };
        let need = self.quota.compute_charge(cost);
        (queue.length > 0 && !self.get_available(now).covers(need)).then_some(need)
    }

    pub(super) fn check(&mut self, ticket: &mut u32, cost: u32, deadline: i64, now: i64) -> Tokens {
        let (available, charge) = (self.get_available(now), self.quota.compute_charge(cost.into()));
        let is_usable = now >= self.starts_at && available.count > 0;
        if is_usable && *ticket != 0 && now >= self.starts_at.max(self.last_attempt_at) + STALL_MS {
            self.queue.skip_to(*ticket);
        }
        let ahead_count = self.queue.count_ahead(*ticket);
        let first = self.quota.compute_charge(self.queue.first_cost);
        let ahead = Amount { count: ahead_count.into(), cost: if ahead_count > 0 { first.cost } else { 0 } };
        if is_usable && available.covers(charge + ahead) {
            return Tokens::Available;
        }
        if *ticket != 0 && now >= self.expires_at && self.available.count > 0 && self.batch.count == 0 {
            self.lateness_ms = (now - self.starts_at).min(MIN_LEASE_MS);
        }
        self.queue.join(ticket, cost, deadline);
        if self.get_unmet_need(now).is_none() {
            let recheck_at = if is_usable { now + TURN_POLL_MS } else { self.starts_at };
            self.estimate_wait(self.quota, ahead_count, self.starts_at, recheck_at, now)
        } else if now < self.retry_at {
            self.estimate_wait(self.quota, ahead_count, self.denied_until, self.retry_at, now)
        } else {
            Tokens::Unknown
        }
    }

    /// Decides within the share, for a call to which [`check`](Self::check) gave [`Tokens::Unknown`].
    pub(super) fn check_share(&mut self, ticket: u32, cost: u32, now: i64) -> Tokens {
        let (quota, ahead_count) = (self.get_share_quota(), self.queue.count_ahead(ticket));
        let (charge, limits) = (self.quota.compute_charge(cost.into()), self.quota.get_limits());
        let starts_at = if self.share.covers(charge) {
            self.history.compute_start(quota, charge + Amount { count: ahead_count.into(), cost: 0 }, now)
        } else {
            // The share is less than one attempt in each period, so the process takes an equal part of the rate.
            let intervals = charge.combine(limits, |charge, limit| scale(charge, quota.per.into(), limit));
            self.last_attempt_at + scale(intervals.count.max(intervals.cost), self.process_count, 1)
        };
        if starts_at <= now {
            return Tokens::Available;
        }
        // The store may be back before the share allows an attempt.
        let recheck_at = starts_at.min(now + RENEWAL_BACKOFF_MS);
        let first_starts_at = if self.share.covers(charge) { starts_at } else { now };
        self.estimate_wait(
            self.quota,
            if quota.is_bucket() { 0 } else { ahead_count },
            first_starts_at,
            recheck_at,
            now,
        )
    }

    fn get_share_quota(&self) -> Quota {
        let scale_limit =
            |own: u32, share: i64| if own == UNLIMITED { own } else { to_duration(share).max(1) };
        Quota {
            limit: to_duration(self.share.count).max(1),
            per: self.quota.per,
            burst: scale_limit(self.quota.burst, i64::from(self.quota.burst) / self.process_count),
            cost_limit: scale_limit(self.quota.cost_limit, self.share.cost),
        }
    }

    /// The wait of a call behind `ahead_count` others, if this process got the whole quota from `first_starts_at`.
    fn estimate_wait(
        &self,
        quota: Quota,
        ahead_count: u32,
        first_starts_at: i64,
        recheck_at: i64,
        now: i64,
    ) -> Tokens {
        let ahead = quota.compute_charge(self.queue.compute_mean_cost()).scale(ahead_count.into(), 1);
        let per = i64::from(quota.per);
        let mut queue_ms =
            ahead.combine(quota.get_limits(), |ahead, limit| scale(ahead / limit.max(1), per, 1));
        if quota.is_bucket() {
            queue_ms.count = scale(ahead.count - quota.get_capacity().count, per, quota.limit.into());
        }
        let may_refund = quota.cost_limit != UNLIMITED && (self.has_refunded || !self.has_completed);
        let min_wait_ms = if may_refund {
            queue_ms.count
        } else {
            first_starts_at.max(now) - now + queue_ms.count.max(queue_ms.cost).max(0)
        };
        let queue_ms = queue_ms.count.max(queue_ms.cost).max(0);
        Tokens::Later {
            recheck_ms: to_duration(recheck_at - now + queue_ms.min(MAX_RECHECK_MS)).max(1),
            min_wait_ms: to_duration(min_wait_ms).max(1),
        }
    }

    pub(super) fn record_attempt(&mut self, cost: u32, now: i64, offset: i64) {
        let charge = self.quota.compute_charge(cost.into());
        if now >= self.starts_at && self.get_available(now).covers(charge) {
            self.available = self.available - charge;
        } else {
            self.has_adjustments = true;
        }
        self.charge(charge, now, now, offset);
        if now > self.last_attempt_at {
            (self.last_gap_ms, self.last_attempt_at) = (now - self.last_attempt_at, now);
        }
    }

    /// A refund takes effect through the record, since it is valid only as long as the slot that it belongs to.
    pub(super) fn correct_cost(&mut self, delta: i64, charged_at: i64, now: i64, offset: i64) {
        if delta != 0 && self.quota.cost_limit != UNLIMITED {
            self.available.cost = (self.available.cost - delta.max(0)).max(0);
            (self.has_adjustments, self.has_refunded) = (true, self.has_refunded || delta < 0);
            self.charge(
                Amount { count: 0, cost: delta },
                if delta > 0 { now } else { charged_at },
                now,
                offset,
            );
        }
    }

    fn charge(&mut self, amount: Amount, instant: i64, now: i64, offset: i64) {
        let (slot_end, share) = (self.quota.compute_slot_end(instant, offset), self.get_share_quota());
        self.pending.add(slot_end, amount);
        self.history.advance(share, now);
        self.history.charge(share, slot_end, amount);
    }

    pub(super) fn is_write_due(&self, now: i64) -> bool {
        if self.get_unmet_need(now).is_some() && now >= self.retry_at {
            return true;
        }
        // A reservation is not renewed, or it would lose its turn.
        if now < self.next_renewal_at || now < self.starts_at {
            return false;
        }
        let is_running_out = !self
            .get_available(now)
            .scale(2, 1)
            .covers(self.batch + self.batch.min(Amount { count: 1, cost: 0 }))
            || now + self.last_gap_ms.max(MIN_LEASE_MS / 3) >= self.expires_at;
        let is_in_use =
            self.batch.count > 0 && self.last_attempt_at >= self.written_at && self.has_unwritten_usage();
        (is_in_use && is_running_out) || self.is_adjustment_due(now)
    }

    fn has_unwritten_usage(&self) -> bool {
        self.pending.iter().chain(self.proposed.iter()).next().is_some()
    }

    /// Whether the record lacks a correction, or attempts that were made without a lease.
    fn is_adjustment_due(&self, now: i64) -> bool {
        (self.has_adjustments || self.has_proposed_adjustments) && now >= self.next_adjustment_at
    }

    /// A process with a batch makes regular calls, so a later one will write the adjustment.
    pub(super) fn has_news(&self, now: i64) -> bool {
        self.batch.count == 0 && self.is_adjustment_due(now) && self.is_write_due(now)
    }

    /// Adopts the quota of a record that the store returned, and computes the share.
    pub(super) fn observe(&mut self, record: &Record, own: Quota, has_fault: bool, now: i64) {
        let Some(rate) = &record.rate else { return };
        self.quota = rate.resolve_quota(own, now);
        let mut census = rate.census;
        census.advance(self.quota, now);
        census.add_process(self.counted_in);
        let process_count = census.count_processes().max(1).into();
        if has_fault {
            // Writes to a slow store rarely succeed, so its record understates the use. The share can only shrink.
            let known_count = self.process_count;
            self.process_count = known_count.max(process_count);
            self.share = self.share.scale(known_count, self.process_count).min(self.quota.get_limits());
            return;
        }
        self.process_count = process_count;
        // Each process keeps what it uses and an equal part of the rest, so the shares add up to the limit.
        let (limits, since) = (self.quota.get_limits(), now - i64::from(self.quota.per));
        let own_used = self.history.slots.sum_after(since).max(self.charged);
        let used = rate.meter.slots.sum_after(since).max(own_used);
        let unused = (limits - used).max(Amount::ZERO).scale(1, self.process_count);
        let used = used.max(limits);
        let count = scale(own_used.count, limits.count, used.count);
        self.share = Amount { count, cost: scale(own_used.cost, limits.cost, used.cost) } + unused;
    }

    /// Settles the last lease in `record`, and takes a new one.
    pub(super) fn propose(
        &mut self,
        record: &mut Record,
        own: Quota,
        round_trip_ms: i64,
        now: i64,
        offset: i64,
    ) -> LeasePlan {
        let rate = record.rate.get_or_insert_with(|| SharedRate::new(own));
        let quota = rate.update_quota(own, now);
        self.quota = quota;
        rate.census.advance(quota, now);
        rate.census.add_process(self.counted_in);
        let used_since_write = self.settle(rate, now, offset);

        let (capacity, process_count) = (quota.get_capacity(), i64::from(rate.census.count_processes()));
        let unused = capacity - rate.meter.compute_used(quota, now);
        // Batches grow with demand, and together never hold more than half of what is unused, or a quarter of the limit.
        let max_batch = capacity.scale(1, 4 * process_count).max(unused.scale(1, 2 * process_count));
        let demand =
            used_since_write.scale(4, 1).min(used_since_write.scale(BATCH_MS, now - self.written_at));
        let mean = used_since_write.scale(1, used_since_write.count);
        let is_active = now < self.last_attempt_at + MAX_LEASE_MS;
        let mut batch = if is_active { demand.max(mean).min(max_batch) } else { Amount::ZERO };
        if !batch.covers(mean) || batch.count == 0 {
            batch = Amount::ZERO;
        }
        let waiting = Amount { count: self.queue.length.into(), cost: self.queue.total_cost };
        let desired =
            waiting.min(capacity.scale(1, process_count)).max(waiting.scale(1, waiting.count).min(capacity))
                + batch;

        // A reservation that was made after this lease's slot had left the window did not count it.
        let can_extend =
            rate.reserved_until < self.expires_at + i64::from(quota.per) && now >= self.starts_at;
        self.available = if can_extend { self.get_available(now) } else { Amount::ZERO };
        let need = self.get_unmet_need(now);
        self.available = self.available.min(desired.max(quota.compute_charge(self.queue.first_cost)));
        let kept = self.available;
        let earliest = need.map_or(now, |need| rate.meter.compute_start(quota, need.max(kept), now));
        let is_denied =
            earliest > now && (earliest > now + self.compute_horizon() || earliest > self.queue.deadline);
        let starts_at = if is_denied { now } else { earliest };
        let room = capacity - rate.meter.compute_used(quota, starts_at);
        let total = if is_denied { kept } else { desired.min(room).max(kept).max(need.unwrap_or_default()) };

        let duration_ms = if batch.count > 0 {
            (2 * self.last_gap_ms.max(now - self.last_attempt_at).min(MAX_LEASE_MS))
                .clamp(MIN_LEASE_MS, MAX_LEASE_MS)
        } else {
            WAITER_LEASE_MS + self.lateness_ms
        };
        // Calls use the kept tokens while the write is in progress, so their charge must not expire sooner.
        let kept_until = if kept.count > 0 { self.expires_at } else { LONG_AGO };
        let expires_at =
            quota.compute_slot_end(kept_until.max(starts_at + duration_ms + 2 * round_trip_ms), offset);
        rate.meter.charge(quota, expires_at, total);
        rate.reserved_until = rate.reserved_until.max(starts_at);
        let (denied_until, census_number) = (is_denied.then_some(earliest), rate.census.number);
        LeasePlan { kept, total, batch, starts_at, expires_at, denied_until, census_number }
    }

    /// Replaces the charge for the last lease with the attempts that were made, and returns their total.
    fn settle(&mut self, rate: &mut SharedRate, now: i64, offset: i64) -> Amount {
        for (slot_end, amount) in core::mem::take(&mut self.pending).iter() {
            self.proposed.add(slot_end, amount);
        }
        self.has_proposed_adjustments |= core::mem::take(&mut self.has_adjustments);
        let quota = rate.quota;
        rate.meter.advance(quota, now);
        rate.meter.charge(quota, self.expires_at, Amount::ZERO - self.charged);
        let mut total = Amount::ZERO;
        for (slot_end, amount) in self.proposed.iter() {
            // Attempts from before an outage of the store would empty a bucket that has long since refilled.
            if slot_end
                > self
                    .written_at
                    .min(now - i64::from(quota.per))
                    .max(now - MAX_LEASE_MS - i64::from(quota.per))
            {
                rate.meter.charge(quota, quota.compute_slot_end(slot_end, offset), amount);
            }
            total = total + amount.max(Amount::ZERO);
        }
        rate.meter.advance(quota, now);
        total
    }

    /// How far ahead a reservation may start.
    fn compute_horizon(&self) -> i64 {
        let per = i64::from(self.quota.per);
        // A reservation is charged its estimate until it starts, so overestimates waste what is reserved ahead.
        let first_ms =
            (per / if self.has_refunded { 8 } else { 2 }).clamp(WAITER_LEASE_MS, MAX_FIRST_HORIZON_MS);
        (first_ms << self.lost_race_count.min(32)).min(2 * per + MAX_LEASE_MS)
    }

    /// The store has accepted the write, or `plan` needed none.
    pub(super) fn commit(&mut self, plan: LeasePlan, is_written: bool, rng: &mut Rng, now: i64) {
        // Calls have used some of the kept tokens meanwhile.
        self.available = (plan.total - (plan.kept - self.available)).max(Amount::ZERO);
        (self.charged, self.batch, self.expires_at) = (plan.total, plan.batch, plan.expires_at);
        self.starts_at = plan.starts_at.max(now.min(plan.expires_at));
        (self.proposed, self.written_at) = (Slots::default(), now);
        if core::mem::take(&mut self.has_proposed_adjustments) {
            self.next_adjustment_at = now + RENEWAL_BACKOFF_MS;
        }
        self.next_renewal_at = if plan.total.covers(plan.batch) { now } else { now + RENEWAL_BACKOFF_MS };
        self.lateness_ms /= 2;
        if is_written {
            self.counted_in = Some(plan.census_number);
        }
        let Some(denied_until) = plan.denied_until else {
            (self.denied_until, self.retry_at, self.lost_race_count) = (LONG_AGO, LONG_AGO, 0);
            return;
        };
        let was_in_time = self.denied_until != LONG_AGO && now + self.compute_horizon() >= self.denied_until;
        self.lost_race_count +=
            u32::from(was_in_time && self.lost_race_count < 32 && denied_until <= self.queue.deadline);
        let horizon_ms = self.compute_horizon();
        let jitter_ms = i64::from(rng.draw_between(0, to_duration(horizon_ms.min(MAX_LEASE_MS) * 3 / 4)));
        let retry_at = (denied_until - horizon_ms).clamp(now, now + MAX_RECHECK_MS) + jitter_ms;
        (self.denied_until, self.retry_at) = (denied_until, retry_at.min(denied_until).max(now + 1));
    }

    /// The write may have been applied, so nothing that it refunds may be refunded again.
    pub(super) fn abort(&mut self) {
        self.charged = Amount::ZERO;
        self.proposed.prune(LONG_AGO);
    }

    /// Whether a write that leases nothing would change nothing.
    pub(super) fn is_settled(&self, plan: &LeasePlan) -> bool {
        plan.total == Amount::ZERO && self.charged == Amount::ZERO && !self.has_unwritten_usage()
    }
}
