//! Inspecting, reconfiguring, saving and restoring a policy.

use core::borrow::Borrow;
use core::fmt;

use super::engine::is_supported;
use super::{Outage, Policy};
use crate::components::{Attachments, FailedRoutes, Permit};
use crate::snapshot::{self, Kind, Reader, SnapshotError};
use crate::{Budget, Config, Rng, State, UNLIMITED};

/// A config sets a limit that the policy has no attachment for, so it would reject every call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Unsupported;

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "the config sets concurrency, rate or retry.share_hint, and the policy has no attachment for it",
        )
    }
}

impl core::error::Error for Unsupported {}

impl Policy {
    /// The size of a [`snapshot`](Self::snapshot).
    pub const SNAPSHOT_LEN: usize = 169;
}

impl<C: Borrow<Config>, A: Attachments> Policy<C, A> {
    /// Its settings.
    #[inline]
    pub fn config(&self) -> &Config {
        self.config.borrow()
    }

    /// Its attachments, for reading counters and the like.
    pub fn attachments(&self) -> &A {
        &self.attachments
    }

    /// The breaker's state at `now`.
    pub fn state(&self, now: u64) -> State {
        self.health.breaker.state(now.max(self.health.clock.0))
    }

    /// The tokens in the retry budget, in millionths.
    pub fn compute_budget_millionths(&self, now: u64) -> u64 {
        self.health.budget.compute_millionths(self.config(), now.max(self.health.clock.0))
    }

    /// Opens the breaker and holds it open until [`reset`](Self::reset), even if `breaker` is `false`.
    pub fn open(&mut self) {
        if let Some(counters) = self.attachments.counters() {
            counters.breaker_openings += u64::from(self.health.breaker.get_stored_state() != State::Open);
        }
        if self.health.breaker.get_stored_state() == State::Closed {
            self.health.outage = Outage::new(self.health.clock.0);
        }
        self.health.breaker.open();
    }

    /// Closes the breaker and clears its statistics. The budget is unchanged.
    pub fn reset(&mut self) {
        self.health.breaker.reset();
    }

    /// Releases the [`permit`](super::Call::permit) of an ended call that was started with
    /// [`keeps_permit`](super::CallOptions::keeps_permit). Releasing it again has no effect. Drain the events afterwards.
    pub fn release_permit(&mut self, permit: Permit) {
        if let Some(concurrency) = self.attachments.concurrency() {
            concurrency.release(permit);
        }
    }

    /// Whether replacing this policy with a new one could exceed one of its limits, or end a shared pause.
    pub fn has_active_limits(&mut self, now: u64) -> bool {
        let (config, now) = (self.config.borrow(), self.health.clock.advance(now));
        #[cfg(feature = "alloc")]
        if self.attachments.limit_keys().is_some_and(|(keys, seats)| keys.is_active(config, seats, now)) {
            return true;
        }
        self.attachments.concurrency().is_some_and(|limit| limit.has_unexpired_seats(now))
            || self.attachments.cost().is_some_and(|cost| cost.is_active(config, now))
            || self.attachments.rate().is_some_and(|rate| rate.is_active(config, now))
    }

    /// Replaces the generator, as a forked process must.
    pub fn reseed(&mut self, seed: u64) {
        self.health.rng = Rng::new(seed);
    }

    /// Replaces the config and returns the old one. Breaker and budget state are kept, and no bucket gains a
    /// token. Calls in progress keep their deadlines and use the new config from their next step.
    ///
    /// # Errors
    /// [`Unsupported`] if `config` sets a limit that has no attachment. The old config then stays.
    pub fn reconfigure(&mut self, config: C, now: u64) -> Result<C, Unsupported> {
        let (old, new) = (self.config.borrow(), config.borrow());
        let lacks_seats =
            new.concurrency() && !self.attachments.concurrency().is_some_and(|it| it.has_seats());
        if lacks_seats || !is_supported(new, &mut self.attachments) {
            return Err(Unsupported);
        }
        let now = self.health.clock.advance(now);
        self.health.budget.refill(old, now);
        self.health.budget.refill(new, now);
        self.health.breaker.reconfigure(new, now);
        if let Some(rate) = self.attachments.rate() {
            rate.reconfigure(old, new, now);
        }
        #[cfg(feature = "alloc")]
        if let Some((keys, seats)) = self.attachments.limit_keys() {
            keys.reconfigure(old, new, seats, now);
        }
        Ok(core::mem::replace(&mut self.config, config))
    }

    /// The index of an endpoint whose health probe is due, or the milliseconds until one is. Call it until it
    /// returns a wait, and pass each probe's result to [`record_probe`](Self::record_probe).
    pub fn next_probe(&mut self, now: u64) -> Result<u8, u32> {
        let now = self.health.clock.advance(now);
        self.attachments.endpoints().ok_or(UNLIMITED)?.next_probe(self.config.borrow(), now)
    }

    /// Counts a health probe of an endpoint.
    pub fn record_probe(&mut self, endpoint: u8, healthy: bool, now: u64) {
        let now = self.health.clock.advance(now);
        if let Some(endpoints) = self.attachments.endpoints() {
            endpoints.record_probe(self.config.borrow(), endpoint, healthy, now);
        }
    }

    /// Writes the breaker, budget and generator into `out`, and returns the length.
    pub fn snapshot(&self, now: u64, out: &mut [u8]) -> Result<usize, SnapshotError> {
        snapshot::write(Kind::Policy, now.max(self.health.clock.0), out, |writer| {
            writer.write_u64(self.health.rng.0);
            self.health.budget.save(self.config(), writer);
            self.health.breaker.save(self.config(), writer);
        })
    }

    /// Restores a snapshot that was written `elapsed_ms` ago, under the current config. On an error nothing
    /// changes.
    ///
    /// Zero means that the elapsed time is unknown. The budget then gains nothing, and an open breaker admits a
    /// probe at once, unless it was opened manually.
    pub fn restore(&mut self, bytes: &[u8], elapsed_ms: u64, now: u64) -> Result<(), SnapshotError> {
        self.restore_exact(bytes, elapsed_ms, now)?;
        // Counting only its time awake, a device could take days to reach the end of the open time.
        if elapsed_ms == snapshot::UNKNOWN_ELAPSED {
            self.health.breaker.expire_open_time();
        }
        Ok(())
    }

    /// Like [`restore`](Self::restore), for a host that has measured `elapsed_ms`: zero means that no time has passed.
    pub fn restore_exact(&mut self, bytes: &[u8], elapsed_ms: u64, now: u64) -> Result<(), SnapshotError> {
        let now = now.max(self.health.clock.0);
        let mut reader = Reader::open(Kind::Policy, bytes, elapsed_ms, now)?;
        let (rng, budget) = (Rng(reader.read_u64()), Budget::load(self.config(), &mut reader));
        let breaker = self.health.breaker.load(self.config(), &mut reader);
        reader.finish()?;
        self.health.clock.advance(now);
        (self.health.rng, self.health.budget, self.health.breaker) = (rng, budget, breaker);
        self.health.outage = Outage::new(now);
        if let Some(routes) = self.attachments.routes() {
            *routes = FailedRoutes::new();
        }
        Ok(())
    }
}
