//! The breaker as a record holds it.

use super::codec::{LONG_AGO, Reader, Writer};
use super::outcomes::Outcomes;
use crate::components::Route;
use crate::config::MAX_PROBES;
use crate::{Backoff, Config, Growth, Jitter, Rng, named_enum};

named_enum! {
    /// An operator's action on a fleet.
    Command {
        /// Holds the breaker open until a reset.
        Open = 0 "open",
        /// Closes the breaker, clears its statistics and ends a pause.
        Reset = 1 "reset",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Closed = 0,
    /// Failures opened it. It is half-open from `open_until`.
    Open = 1,
    /// A command opened it.
    Held = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SharedBreaker {
    pub(super) phase: Phase,
    /// Counts every transition, so that a report about an earlier state is ignored.
    pub(super) generation: u32,
    /// How many times it has opened since it last closed.
    pub(super) openings: u32,
    pub(super) open_until: i64,
    pub(super) probe_successes: u32,
    /// When the lease of each granted probe expires.
    pub(super) probes: heapless::Vec<i64, { MAX_PROBES as usize }>,
    /// A Bloom filter of the routes that have failed in this outage.
    pub(super) failed_routes: u128,
    pub(super) outcomes: Outcomes,
}

impl SharedBreaker {
    pub(super) const CLOSED: Self = Self {
        phase: Phase::Closed,
        generation: 0,
        openings: 0,
        open_until: LONG_AGO,
        probe_successes: 0,
        probes: heapless::Vec::new(),
        failed_routes: 0,
        outcomes: Outcomes::NONE,
    };

    pub(super) fn open(&mut self, config: &Config, rng: &mut Rng, now: i64) {
        let jitter = if config.breaker_jitter() { Jitter::Equal } else { Jitter::None };
        let schedule = Backoff::new(Growth::Exponential, jitter, config.open(), config.open_cap());
        let openings = self.openings.saturating_add(1);
        let open_until = now + i64::from(schedule.delay(openings, 0, rng));
        *self =
            Self { openings, open_until, failed_routes: self.failed_routes, ..self.create_next(Phase::Open) };
    }

    pub(super) fn close(&mut self) {
        *self = self.create_next(Phase::Closed);
    }

    pub(super) fn apply_command(&mut self, command: Command) {
        *self = self.create_next(if command == Command::Open { Phase::Held } else { Phase::Closed });
    }

    fn create_next(&self, phase: Phase) -> Self {
        Self { phase, generation: self.generation.wrapping_add(1), ..Self::CLOSED }
    }

    /// Whether an open breaker applies to `route`.
    pub(super) fn blocks_route(&self, config: &Config, route: Route) -> bool {
        let bits = route.to_bits();
        !config.breaker_per_route() || route == Route::NONE || self.failed_routes & bits == bits
    }

    /// The earliest instant at which a probe can be granted.
    pub(super) fn compute_next_probe(&self, config: &Config, now: i64) -> i64 {
        let leases = self.probes.iter().copied().filter(|expires_at| *expires_at > now);
        let is_full = leases.clone().count() >= config.probes().min(MAX_PROBES) as usize;
        leases.min().filter(|_| is_full).unwrap_or(self.open_until)
    }

    /// Grants a probe if one is free, and returns when its lease expires.
    pub(super) fn acquire_probe(&mut self, config: &Config, now: i64) -> Option<i64> {
        if self.phase != Phase::Open || self.compute_next_probe(config, now) > now {
            return None;
        }
        let expires_at = now + i64::from(config.compute_probe_lease());
        self.probes.retain(|expires_at| *expires_at > now);
        self.probes.push(expires_at).ok().map(|()| expires_at)
    }

    pub(super) fn release_probe(&mut self, expires_at: i64) {
        if let Some(index) = self.probes.iter().position(|lease| *lease == expires_at) {
            self.probes.swap_remove(index);
        }
    }

    pub(super) fn encode(&self, writer: &mut Writer) {
        writer.write_integer(self.phase as u8);
        writer.write_integer(self.generation);
        if self.phase == Phase::Closed {
            self.outcomes.encode(writer);
        } else if self.phase == Phase::Open {
            writer.write_integer(self.openings);
            writer.write_instant(self.open_until);
            writer.write_integer(self.probe_successes);
            writer.write_bytes(&self.failed_routes.to_be_bytes());
            writer.write_integer(self.probes.len() as i64);
            self.probes.iter().for_each(|expires_at| writer.write_instant(*expires_at));
        }
    }

    pub(super) fn decode(reader: &mut Reader) -> Option<Self> {
        let phase = *[Phase::Closed, Phase::Open, Phase::Held].get(reader.read_u32()? as usize)?;
        let mut breaker = Self { phase, generation: reader.read_u32()?, ..Self::CLOSED };
        if phase == Phase::Closed {
            breaker.outcomes = Outcomes::decode(reader)?;
        } else if phase == Phase::Open {
            breaker.openings = reader.read_u32()?;
            breaker.open_until = reader.read_instant()?;
            breaker.probe_successes = reader.read_u32()?;
            breaker.failed_routes = u128::from_be_bytes(reader.read_array()?);
            for _ in 0..reader.read_u32()? {
                breaker.probes.push(reader.read_instant()?).ok()?;
            }
        }
        Some(breaker)
    }
}
