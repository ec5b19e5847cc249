use super::{Alarm, Health, Instance, RemediatorError};

const MINUTE_MS: u32 = 60_000;

/// The limits on restarts. Durations are milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Rules {
    /// How many other readers must be up for one that is up to be restarted.
    pub min_readers: u32,
    /// How long a restart may take, or an alarm stay blocked, before it is escalated.
    pub deadline: u32,
    /// How long an unreported order may take to become observable. An unchanged start time after that
    /// proves that it was never sent. Its handler may act only in the first third of the lease.
    pub lease: u32,
    /// How long after a restart the alarm may keep firing before it is escalated.
    pub grace: u32,
    /// How long the alarm must stay clear for its episode to end.
    pub clear_for: u32,
    /// Log what would be restarted, and issue no orders.
    pub dry_run: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            min_readers: 1,
            deadline: 15 * MINUTE_MS,
            lease: 3 * MINUTE_MS,
            grace: 10 * MINUTE_MS,
            clear_for: 15 * MINUTE_MS,
            dry_run: false,
        }
    }
}

impl Rules {
    /// Rejects values under which the Remediator's guarantees cannot hold.
    pub const fn validate(&self) -> Result<(), RemediatorError> {
        if self.lease == 0 || self.lease > self.deadline {
            Err(RemediatorError::InvalidLease)
        } else if self.clear_for == 0 {
            Err(RemediatorError::InvalidClearFor)
        } else {
            Ok(())
        }
    }

    /// Returns whether `target` needs a restart and `cluster` has enough capacity without it.
    pub(super) fn allows_restart(&self, target: &Instance, cluster: &[Instance]) -> bool {
        let is_serving_reader = |other: &&Instance| !other.writer && other.health == Health::Up;
        let other_reader_count =
            cluster.iter().filter(is_serving_reader).filter(|other| other.name != target.name).count();
        let has_capacity = match target.health {
            Health::Up => other_reader_count as u64 >= u64::from(self.min_readers),
            Health::Down => true,
            Health::Busy => false,
        };
        has_capacity && !target.writer && target.alarm == Alarm::Firing
    }
}
