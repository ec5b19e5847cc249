//! An order to restart one instance.

use super::cluster::find_instance;
use super::{Instance, Rules};
use crate::time::compute_duration;

/// How far an instance's clock may lag behind a handler's.
const MAX_CLOCK_SKEW_MS: u64 = 60_000;

/// Permission for one handler to restart one instance, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Order<'a> {
    /// The instance's name.
    pub name: &'a str,
    /// Distinguishes this order from any other for the same instance.
    pub order_id: u64,
    /// When it was issued.
    pub ordered_at: u64,
    /// When the instance had last started.
    pub started: u64,
}

impl Order<'_> {
    /// Returns whether to restart, given an observation of `cluster` made after the order was stored.
    pub fn is_valid(&self, rules: &Rules, cluster: &[Instance], now: u64) -> bool {
        let needs_restart = |target: &Instance| {
            !has_restarted(target, self.started, self.ordered_at) && rules.allows_restart(target, cluster)
        };
        compute_duration(self.ordered_at, now) <= rules.lease / 3
            && find_instance(cluster, self.name).is_some_and(needs_restart)
    }
}

/// A start time that is derived from an uptime has jitter, so it must also be recent.
pub(super) fn has_restarted(instance: &Instance, started_before: u64, ordered_at: u64) -> bool {
    instance.started > started_before && instance.started.saturating_add(MAX_CLOCK_SKEW_MS) >= ordered_at
}
