//! The circuit breaker: rejects calls to a dependency that is down, and probes for its recovery.

mod probes;
mod statistics;
mod window;

use crate::snapshot::{Reader, Writer};
use crate::time::{NEVER, add_duration, compute_duration};
use crate::{Backoff, Config, Event, Growth, Jitter, Outcome, Rng, State};
use probes::Probes;
use statistics::FailureStatistics;

/// The admission of one attempt. A ticket from before the breaker's last state change is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ticket {
    /// How many times the breaker had changed state.
    pub generation: u32,
    /// When the attempt was admitted.
    pub admitted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C, u8)]
enum Phase {
    Closed(FailureStatistics),
    Open { until: u64 },
    HalfOpen(Probes),
}

/// A circuit breaker, following the `breaker` section of a [`Config`].
///
/// Call [`admit`](Self::admit) before each attempt and pass its ticket to [`record`](Self::record) afterwards.
/// A ticket need not be returned, and no timer is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breaker {
    phase: Phase,
    generation: u32,
    /// How many times it has opened since it last closed.
    openings: u16,
    reported: State,
}

impl Default for Breaker {
    fn default() -> Self {
        Self::new()
    }
}

impl Breaker {
    /// A closed breaker with no recorded outcomes.
    pub const fn new() -> Self {
        Self {
            phase: Phase::Closed(FailureStatistics::new()),
            generation: 0,
            openings: 0,
            reported: State::Closed,
        }
    }

    /// The state at `now`.
    pub fn state(&self, now: u64) -> State {
        match self.phase {
            Phase::Open { until } if now >= until => State::HalfOpen,
            _ => self.get_stored_state(),
        }
    }

    /// Admits an attempt, or returns the milliseconds to wait before trying again.
    #[inline]
    pub fn admit(&mut self, config: &Config, now: u64) -> Result<Ticket, u32> {
        if !matches!(self.phase, Phase::Closed(_)) {
            self.admit_probe(config, now)?;
        }
        Ok(Ticket { generation: self.generation, admitted: now })
    }

    /// Counts the outcome of an admitted attempt. `rng` jitters the time that it stays open.
    #[inline]
    pub fn record(&mut self, config: &Config, ticket: Ticket, outcome: Outcome, rng: &mut Rng, now: u64) {
        if ticket.generation != self.generation || !config.breaker() {
            return;
        }
        let latency_ms = compute_duration(ticket.admitted, now);
        match &mut self.phase {
            Phase::Closed(statistics) if outcome == Outcome::Success && latency_ms <= config.slow_call() => {
                statistics.record_success(config, latency_ms, now);
            }
            _ => self.record_slow_path(config, ticket, outcome, rng, now),
        }
    }

    /// Opens the breaker and holds it open until [`reset`](Self::reset).
    pub fn open(&mut self) {
        self.set_phase(Phase::Open { until: NEVER });
    }

    /// Closes the breaker and clears its statistics.
    pub fn reset(&mut self) {
        self.set_phase(Phase::Closed(FailureStatistics::new()));
        self.openings = 0;
    }

    /// The state change since the last call of this method, if any. Call it after every other method to see
    /// each change.
    #[inline]
    pub fn take_event(&mut self) -> Option<Event> {
        let (from, to) = (self.reported, self.get_stored_state());
        self.reported = to;
        (from != to).then_some(Event::Breaker { from, to })
    }

    /// Opens the breaker until the time that a shared breaker dictates.
    pub(crate) fn open_until(&mut self, until: u64) {
        self.set_phase(Phase::Open { until });
    }

    /// How long it will stay open, if it is open.
    pub(crate) fn get_remaining_open_ms(&self, config: &Config, now: u64) -> Option<u32> {
        match self.phase {
            Phase::Open { until: NEVER } => Some(config.open_cap()),
            Phase::Open { until } if now < until => Some(compute_duration(now, until)),
            _ => None,
        }
    }

    /// Whether it was opened manually.
    pub(crate) const fn is_held_open(&self) -> bool {
        matches!(self.phase, Phase::Open { until: NEVER })
    }

    /// A ticket whose outcome [`record`](Self::record) ignores.
    pub(crate) const fn create_ignored_ticket(&self, now: u64) -> Ticket {
        Ticket { generation: self.generation.wrapping_sub(1), admitted: now }
    }

    /// Whether an attempt counts as a failure of the dependency.
    pub(crate) fn is_failure(
        &mut self,
        config: &Config,
        outcome: Outcome,
        latency_ms: u32,
        now: u64,
    ) -> bool {
        match outcome {
            Outcome::Success => latency_ms > config.slow_call(),
            Outcome::Cancelled => self.is_hung(config, latency_ms, now),
            other => other.is_failure(),
        }
    }

    /// Whether a cancelled attempt's `latency_ms` exceeds the hang threshold and twice the maximum recent
    /// latency.
    fn is_hung(&mut self, config: &Config, latency_ms: u32, now: u64) -> bool {
        let max_latency_ms = match &mut self.phase {
            Phase::Closed(statistics) => statistics.get_max_latency(config, now),
            _ => 0,
        };
        latency_ms > config.compute_hang_threshold() && latency_ms > max_latency_ms.saturating_mul(2)
    }

    /// While closed: the generation, and the expiry time and maximum latency within which a success only
    /// increments a counter.
    pub(crate) fn get_fast_path_limits(&self, config: &Config) -> Option<(u32, u64, u32)> {
        let Phase::Closed(statistics) = &self.phase else { return None };
        let (until, max_latency_ms) =
            if config.breaker() { statistics.get_fast_path_limits() } else { (NEVER, crate::UNLIMITED) };
        Some((self.generation, until, max_latency_ms.min(config.slow_call())))
    }

    pub(crate) fn count_successes(&mut self, config: &Config, calls: u32) {
        if let (Phase::Closed(statistics), true) = (&mut self.phase, config.breaker()) {
            statistics.count_successes(calls);
        }
    }

    /// Lets the next attempt probe, unless the breaker was opened manually.
    pub(crate) fn expire_open_time(&mut self) {
        if let Phase::Open { until } = &mut self.phase
            && *until != NEVER
        {
            *until = 0;
        }
    }

    /// Applies a new config to the state. A breaker that was opened manually stays open.
    pub(crate) fn reconfigure(&mut self, config: &Config, now: u64) {
        match &mut self.phase {
            Phase::Closed(_) | Phase::Open { until: NEVER } => {}
            _ if !config.breaker() => self.reset(),
            Phase::Open { until } => *until = add_duration(now, config.open_cap()).min(*until),
            Phase::HalfOpen(_) => {}
        }
    }

    #[inline]
    pub(crate) fn get_stored_state(&self) -> State {
        match self.phase {
            Phase::Closed(_) => State::Closed,
            Phase::Open { .. } => State::Open,
            Phase::HalfOpen(_) => State::HalfOpen,
        }
    }

    #[cold]
    fn admit_probe(&mut self, config: &Config, now: u64) -> Result<(), u32> {
        if let Some(wait) = self.get_remaining_open_ms(config, now) {
            return Err(wait);
        }
        if let Phase::Open { .. } = self.phase {
            self.set_phase(Phase::HalfOpen(Probes::FREE));
        }
        match &mut self.phase {
            // A probe usually finishes well before its lease expires.
            Phase::HalfOpen(probes) => {
                probes.acquire_slot(config, now).map_err(|wait| wait.min(config.open()))
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn record_slow_path(
        &mut self,
        config: &Config,
        ticket: Ticket,
        outcome: Outcome,
        rng: &mut Rng,
        now: u64,
    ) {
        let latency_ms = compute_duration(ticket.admitted, now);
        let failed = self.is_failure(config, outcome, latency_ms, now);
        let opens = match &mut self.phase {
            Phase::Closed(statistics) => failed && statistics.record_failure(config, now),
            Phase::Open { .. } => false,
            Phase::HalfOpen(probes) => {
                probes.release_slot(config, ticket.admitted);
                if !failed && outcome == Outcome::Success {
                    probes.successes = probes.successes.saturating_add(1);
                    if probes.successes >= config.successes_to_close() {
                        self.reset();
                    }
                    if let Phase::Closed(statistics) = &mut self.phase {
                        statistics.record_success(config, latency_ms, now);
                    }
                }
                failed
            }
        };
        if opens {
            self.openings = self.openings.saturating_add(1);
            let jitter = if config.breaker_jitter() { Jitter::Equal } else { Jitter::None };
            let schedule = Backoff::new(Growth::Exponential, jitter, config.open(), config.open_cap());
            let until = add_duration(now, schedule.delay(self.openings.into(), 0, rng));
            self.set_phase(Phase::Open { until });
        }
    }

    #[inline(always)]
    fn set_phase(&mut self, phase: Phase) {
        self.phase = phase;
        self.generation = self.generation.wrapping_add(1);
    }

    /// Probes do not survive a restart, so half-open is saved as open with no time left.
    pub(crate) fn save(&self, config: &Config, writer: &mut Writer) {
        let (statistics, until) = match &self.phase {
            Phase::Closed(statistics) => (statistics, None),
            Phase::Open { until } => (&FailureStatistics::new(), Some(*until)),
            Phase::HalfOpen(_) => (&FailureStatistics::new(), Some(0)),
        };
        writer.write_bytes(&[until.is_some().into()]);
        writer.write_bytes(&self.openings.to_le_bytes());
        writer.write_instant(until.unwrap_or(0));
        statistics.save(config, writer);
    }

    /// Loads a breaker from a snapshot, with the next generation so that current tickets are ignored.
    pub(crate) fn load(&self, config: &Config, reader: &mut Reader) -> Self {
        let (open, openings) = (reader.read_array() != [0], u16::from_le_bytes(reader.read_array()));
        let (until, statistics) = (reader.read_instant(), FailureStatistics::load(config, reader));
        let phase = if open { Phase::Open { until } } else { Phase::Closed(statistics) };
        let generation = self.generation.wrapping_add(1);
        let mut loaded = Self { phase, generation, openings, reported: self.reported };
        loaded.reconfigure(config, reader.now());
        loaded
    }
}
