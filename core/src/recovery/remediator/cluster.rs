//! A host's observation of a cluster.

use crate::named_enum;

named_enum! {
    /// Whether an instance is serving requests.
    Health {
        /// It is serving.
        Up = 0 "up",
        /// It is not serving, and may be restarted.
        Down = 1 "down",
        /// It is restarting or being modified, so it neither counts as available nor may be restarted.
        Busy = 2 "busy",
    }
}

named_enum! {
    /// The combined state of an instance's alarms.
    Alarm {
        /// All are clear.
        Clear = 0 "clear",
        /// There is insufficient data, which neither starts a restart nor ends an episode.
        Unknown = 1 "unknown",
        /// At least one is firing.
        Firing = 2 "firing",
    }
}

/// One member of the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instance<'a> {
    /// The name by which its alarms identify it.
    pub name: &'a str,
    /// Whether it accepts the cluster's writes.
    pub writer: bool,
    /// Whether it is serving.
    pub health: Health,
    /// The combined state of its alarms.
    pub alarm: Alarm,
    /// When it last started, or zero if that is not known. This is the only proof of a restart: a
    /// status may not have changed yet, or may have changed back between two readings.
    pub started: u64,
    /// When it was last known to be running since `started`: the timestamp of the metric, or
    /// [`u64::MAX`] if the instance itself was just queried.
    pub as_of: u64,
}

pub(super) fn find_instance<'c, 'a>(cluster: &'c [Instance<'a>], name: &str) -> Option<&'c Instance<'a>> {
    cluster.iter().find(|instance| instance.name == name)
}
