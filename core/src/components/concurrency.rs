use super::adaptive::Adaptive;
use crate::slots::{Linked, Links, List, NONE, Slots};
use crate::time::{NEVER, add_duration, compute_duration};
use crate::{Config, Outcome, Report};

/// How long after its next step is due a call's lease expires.
const LEASE_GRACE_MS: u32 = 1000;
const INDEX_BITS: u32 = 21;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;

/// Identifies the [`Seat`] of a call that holds a permit or is queued for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Permit(pub u32);

impl Permit {
    pub(crate) const NONE: Self = Self(NONE);

    const fn index(self) -> u32 {
        self.0 & INDEX_MASK
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum SeatState {
    #[default]
    Free,
    Queued,
    Holding,
    /// Holding a permit, with an attempt in progress.
    Attempting,
}

/// Storage for one call that holds a permit or waits for one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seat {
    expires: u64,
    links: Links,
    /// Changes on each reuse, so that a call whose lease expired cannot release another call's seat.
    permit: u32,
    state: SeatState,
    guarded: bool,
}

impl Seat {
    /// For initialising storage.
    pub const EMPTY: Self =
        Self { expires: 0, links: Links::ZERO, permit: 0, state: SeatState::Free, guarded: false };
}

impl Linked for Seat {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

pub(crate) enum Admission {
    Granted,
    /// Poll again after this many milliseconds, unless woken first.
    Queued(u32),
    Rejected,
}

/// A limit on calls in progress, with a FIFO queue.
///
/// A seat's lease expires when its call's next step is overdue, so a killed call does not leak it.
#[derive(Clone, Debug)]
pub struct Concurrency<S> {
    seats: S,
    used: u32,
    free: List,
    queue: List,
    holders: List,
    queued: u32,
    held: u32,
    attempting: u32,
    /// A lower bound on the expiry of every holder's lease.
    first_expiry: u64,
    adaptive: Adaptive,
}

impl<S> Concurrency<S> {
    /// With no permit taken.
    pub const fn new(seats: S) -> Self {
        Self {
            seats,
            used: 0,
            free: List::EMPTY,
            queue: List::EMPTY,
            holders: List::EMPTY,
            queued: 0,
            held: 0,
            attempting: 0,
            first_expiry: NEVER,
            adaptive: Adaptive::NEW,
        }
    }

    /// How many calls hold a permit.
    pub const fn in_progress(&self) -> u32 {
        self.held
    }

    /// How many calls wait for one.
    pub const fn queued(&self) -> u32 {
        self.queued
    }

    /// The current limit: `concurrency.max`, or the adaptive limit if that is lower.
    pub fn limit(&self, config: &Config) -> u32 {
        if config.concurrency() { self.adaptive.limit(config) } else { u32::MAX }
    }

    /// Exchanges everything except the storage of seats, which all limit keys of a policy share.
    #[cfg(feature = "alloc")]
    pub(crate) fn swap_limit(&mut self, other: &mut Concurrency<()>) {
        use core::mem::swap;
        swap(&mut self.queue, &mut other.queue);
        swap(&mut self.holders, &mut other.holders);
        swap(&mut self.queued, &mut other.queued);
        swap(&mut self.held, &mut other.held);
        swap(&mut self.attempting, &mut other.attempting);
        swap(&mut self.first_expiry, &mut other.first_expiry);
        swap(&mut self.adaptive, &mut other.adaptive);
    }
}

impl<S: Slots<Seat>> Concurrency<S> {
    /// Grants a permit or queues the call. It allocates a seat if the call has none or its lease expired.
    pub(crate) fn admit(
        &mut self,
        config: &Config,
        permit: &mut Permit,
        guarded: bool,
        now: u64,
    ) -> Admission {
        if self.find_seat(*permit).is_some_and(|seat| seat.state != SeatState::Queued) {
            return Admission::Granted;
        }
        self.renew_lease(*permit, 0, false, now);
        let limit = self.limit(config);
        self.reclaim_expired_seats(limit, now);
        if self.find_seat(*permit).is_none() {
            let has_capacity =
                self.held.min(limit).saturating_add(self.queued) < limit.saturating_add(config.queue());
            match has_capacity.then(|| self.enqueue(guarded)).flatten() {
                Some(new) => *permit = new,
                None => return Admission::Rejected,
            }
        }
        if self.held < limit && self.queue.first == permit.index() {
            self.grant_first();
            return Admission::Granted;
        }
        // A free permit goes to a call earlier in the queue, whose lease starts then.
        let first_expiry =
            if self.held < limit && !guarded { add_duration(now, LEASE_GRACE_MS) } else { self.first_expiry };
        // The poll interval grows with the queue's length, so the total polling rate is bounded.
        Admission::Queued(compute_duration(now, first_expiry).max(self.queued))
    }

    /// Grants a free permit to the first call in the queue, and returns it.
    #[inline]
    pub(crate) fn grant_next_permit(&mut self, config: &Config, now: u64) -> Option<Permit> {
        if self.queued == 0 {
            return None;
        }
        let limit = self.limit(config);
        self.reclaim_expired_seats(limit, now);
        let permit = if self.held < limit { self.grant_first() } else { None }?;
        self.renew_lease(permit, 0, false, now);
        Some(permit)
    }

    /// Extends a seat's lease over a step that lasts `duration`.
    pub(crate) fn renew_lease(&mut self, permit: Permit, duration: u32, attempting: bool, now: u64) {
        let Some(seat) = self.find_seat(permit) else { return };
        seat.expires =
            if seat.guarded { NEVER } else { add_duration(add_duration(now, duration), LEASE_GRACE_MS) };
        if seat.state != SeatState::Queued {
            let (was, expires) = (seat.state == SeatState::Attempting, seat.expires);
            seat.state = if attempting { SeatState::Attempting } else { SeatState::Holding };
            self.attempting = (self.attempting + u32::from(attempting)).saturating_sub(was.into());
            self.first_expiry = self.first_expiry.min(expires);
        }
    }

    pub(crate) fn record_outcome(&mut self, config: &Config, report: &Report, latency_ms: u32) {
        match report.outcome {
            Outcome::Throttled => self.adaptive.record_throttling(config, self.attempting.saturating_sub(1)),
            outcome if outcome == Outcome::Success || report.timed_out => {
                self.adaptive.record_latency(config, latency_ms, self.held)
            }
            _ => {}
        }
    }

    pub(crate) fn release(&mut self, permit: Permit) {
        let Some(seat) = self.find_seat(permit) else { return };
        let state = core::mem::take(&mut seat.state);
        let (list, count) = match state {
            SeatState::Queued => (&mut self.queue, &mut self.queued),
            _ => (&mut self.holders, &mut self.held),
        };
        list.remove(self.seats.as_mut(), permit.index());
        *count = count.saturating_sub(1);
        self.attempting = self.attempting.saturating_sub((state == SeatState::Attempting).into());
        self.free.push(self.seats.as_mut(), permit.index());
    }

    /// Whether a call holds a permit or waits for one, other than calls whose lease has expired.
    pub(crate) fn has_unexpired_seats(&mut self, now: u64) -> bool {
        self.reclaim_expired_seats(0, now);
        self.held > 0 || self.queued > 0
    }

    pub(crate) fn has_seats(&self) -> bool {
        self.seats.capacity() > 0
    }

    fn find_seat(&mut self, permit: Permit) -> Option<&mut Seat> {
        let in_use = permit.index() < self.used;
        let seat = self.seats.as_mut().get_mut(permit.index() as usize)?;
        (in_use && seat.permit == permit.0 && seat.state != SeatState::Free).then_some(seat)
    }

    fn enqueue(&mut self, guarded: bool) -> Option<Permit> {
        let permit = match self.seats.as_ref().get(self.free.first as usize).copied() {
            Some(seat) => {
                let permit = Permit(seat.permit.wrapping_add(1 << INDEX_BITS));
                self.free.remove(self.seats.as_mut(), permit.index());
                permit
            }
            None if self.used < INDEX_MASK && self.seats.ensure_len(self.used as usize + 1) => {
                self.used += 1;
                Permit(self.used - 1)
            }
            None => return None,
        };
        let seat = self.seats.as_mut().get_mut(permit.index() as usize)?;
        *seat =
            Seat { expires: NEVER, links: Links::ZERO, permit: permit.0, state: SeatState::Queued, guarded };
        self.queue.push(self.seats.as_mut(), permit.index());
        self.queued += 1;
        Some(permit)
    }

    fn grant_first(&mut self) -> Option<Permit> {
        let seat = self.seats.as_mut().get_mut(self.queue.first as usize)?;
        seat.state = SeatState::Holding;
        let permit = Permit(seat.permit);
        self.queue.remove(self.seats.as_mut(), permit.index());
        self.holders.push(self.seats.as_mut(), permit.index());
        (self.queued, self.held) = (self.queued.saturating_sub(1), self.held + 1);
        Some(permit)
    }

    /// Releases expired seats: those at the head of the queue, and those of holders once there are `limit`.
    fn reclaim_expired_seats(&mut self, limit: u32, now: u64) {
        while let Some(seat) =
            self.seats.as_ref().get(self.queue.first as usize).filter(|seat| now >= seat.expires)
        {
            self.release(Permit(seat.permit));
        }
        if now < self.first_expiry || self.held < limit {
            return;
        }
        self.first_expiry = NEVER;
        let mut next = self.holders.first;
        while let Some(seat) = self.seats.as_ref().get(next as usize).copied() {
            next = seat.links.next;
            if now >= seat.expires {
                self.release(Permit(seat.permit));
            } else {
                self.first_expiry = self.first_expiry.min(seat.expires);
            }
        }
    }
}
