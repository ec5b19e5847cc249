//! The Remediator's stages, log entries, escalations and errors.

use core::fmt;

use crate::named_enum;

named_enum! {
    /// The stage of an instance's episode.
    Stage {
        /// It alarmed, and has not been restarted.
        Waiting = 0 "waiting",
        /// A handler holds an order for it, and may or may not have acted.
        Ordered = 1 "ordered",
        /// The restart was accepted, and has not been observed to finish.
        Restarting = 2 "restarting",
        /// It restarted and is up. It is not restarted again in this episode.
        Restarted = 3 "restarted",
        /// It could not be restarted, and needs an operator.
        Abandoned = 4 "abandoned",
    }
}

named_enum! {
    /// A change to log.
    #[non_exhaustive]
    Change {
        /// A restart was ordered.
        Ordered = 0 "ordered",
        /// A dry run would have ordered one.
        WouldRestart = 1 "would_restart",
        /// An order expired without a restart.
        Lapsed = 2 "lapsed",
        /// The instance restarted and is up.
        Restarted = 3 "restarted",
        /// The alarm stayed clear, so the episode is over.
        Ended = 4 "ended",
        /// The instance stayed out of the cluster, so its episode is over without a restart.
        Ignored = 5 "ignored",
    }
}

named_enum! {
    /// Why an operator is needed. Each is raised at most once in an episode.
    #[non_exhaustive]
    Escalation {
        /// The writer is alarming.
        Writer = 0 "writer",
        /// A restart has not been safe for the whole `deadline`.
        Blocked = 1 "blocked",
        /// Three orders expired without a restart.
        Failed = 2 "failed",
        /// The instance was not observed to restart and recover within `deadline`.
        Stuck = 3 "stuck",
        /// The alarm is firing after the restart.
        NotHelped = 4 "not_helped",
    }
}

impl Escalation {
    /// The message for the operator, which follows the instance's name.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Writer => "is alarming but is the writer, which is never restarted",
            Self::Blocked => {
                "is alarming but cannot be restarted: too few other readers are up, it is busy or \
                 missing from the cluster, or another restart is stuck"
            }
            Self::Failed => "could not be restarted: three restart orders expired with no effect",
            Self::Stuck => {
                "did not restart and recover within the deadline; no other instance is restarted until it \
                 recovers or leaves the cluster, or its episode is reset"
            }
            Self::NotHelped => {
                "is alarming after its restart, and will not be restarted again in this episode"
            }
        }
    }

    pub(super) const fn to_bit(self) -> u8 {
        1 << self as u8
    }
}

/// Why the Remediator rejected its input. Nothing is restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RemediatorError {
    /// An instance's name is empty or too long.
    InvalidName,
    /// [`MAX_EPISODES`](super::MAX_EPISODES) instances are in an episode.
    TooManyEpisodes,
    /// `lease` is zero or longer than `deadline`.
    InvalidLease,
    /// `clear_for` is zero, so an episode would end on a single clear reading.
    InvalidClearFor,
    /// The stored bytes are not a valid state.
    Corrupt,
    /// The stored bytes have a newer format version.
    NewerVersion,
}

impl fmt::Display for RemediatorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidName => "instance name must be 1 to 255 bytes long",
            Self::TooManyEpisodes => "the cluster has reached the limit of 128 open episodes",
            Self::InvalidLease => "lease must be greater than 0 and at most deadline",
            Self::InvalidClearFor => "clear_for must be greater than 0",
            Self::Corrupt => "the stored value is not a valid Remediator state",
            Self::NewerVersion => "the Remediator's state was written by a newer version of yanagi",
        })
    }
}

impl core::error::Error for RemediatorError {}
