//! The return values of the LRU.

use core::fmt;

use super::Answer;

/// A fencing token that proves ownership of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ticket {
    /// The index at which the host stores the record's result.
    pub slot: u32,
    /// Unique to each owner.
    pub fence: u32,
}

/// The answer to a claim. The `u32` is the slot index, at which the host stores the record's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub enum Claim {
    /// Run the operation. Any result stored for the ticket's slot is stale.
    Fresh(Ticket),
    /// Another owner is running the operation.
    InFlight(u32),
    /// Return the result stored for this slot.
    Replay(u32),
    /// The key was used with a different payload.
    Mismatch,
    /// The owner's lease expired, or its operation failed and may have taken effect.
    Unknown(u32),
    /// No record may be evicted: see [`Lru::needed_capacity`](super::Lru::needed_capacity).
    Full,
}

impl Claim {
    /// The answer without its slot or ticket.
    pub const fn answer(&self) -> Answer {
        match self {
            Self::Fresh(_) => Answer::Fresh,
            Self::InFlight(_) => Answer::InFlight,
            Self::Replay(_) => Answer::Replay,
            Self::Mismatch => Answer::Mismatch,
            Self::Unknown(_) => Answer::Unknown,
            Self::Full => Answer::Full,
        }
    }
}

/// The ticket no longer owns its record, which is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Stale;

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the ticket no longer owns its record")
    }
}

impl core::error::Error for Stale {}
