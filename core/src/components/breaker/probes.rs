use crate::Config;
use crate::config::MAX_PROBES;
use crate::time::{UNLIMITED, add_duration, compute_duration};

/// The probe slots of a half-open breaker. Each holds the expiry time of its probe's lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Probes {
    held_until: [u64; MAX_PROBES as usize],
    pub(super) successes: u32,
}

impl Probes {
    pub(super) const FREE: Self = Self { held_until: [0; MAX_PROBES as usize], successes: 0 };

    /// Acquires a slot, or returns the milliseconds until the earliest lease expires.
    pub(super) fn acquire_slot(&mut self, config: &Config, now: u64) -> Result<(), u32> {
        let mut earliest = UNLIMITED;
        for slot in self.held_until.iter_mut().take(config.probes() as usize) {
            if now >= *slot {
                *slot = add_duration(now, config.compute_probe_lease());
                return Ok(());
            }
            earliest = earliest.min(compute_duration(now, *slot));
        }
        Err(earliest)
    }

    /// Releases the slot of the probe admitted at `admitted`, unless another probe has acquired it since.
    pub(super) fn release_slot(&mut self, config: &Config, admitted: u64) {
        let lease_end = add_duration(admitted, config.compute_probe_lease());
        if let Some(slot) = self.held_until.iter_mut().find(|slot| **slot == lease_end) {
            *slot = 0;
        }
    }
}
