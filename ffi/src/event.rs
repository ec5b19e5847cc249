//! Breaker states, and the events of a policy or a standalone breaker.

use yanagi::{Event, State};

use crate::status::*;
use crate::step::impl_enum_conversion;

/// The state of a circuit breaker.
#[repr(u8)]
pub enum yanagi_state_t {
    /// All calls are admitted.
    YANAGI_STATE_CLOSED = 0,
    /// All calls are rejected.
    YANAGI_STATE_OPEN = 1,
    /// Only probe calls are admitted.
    YANAGI_STATE_HALF_OPEN = 2,
}
impl_enum_conversion!(State, yanagi_state_t::YANAGI_STATE_HALF_OPEN);

/// The type of an event.
#[repr(u8)]
pub enum yanagi_event_kind_t {
    /// The breaker changed state.
    YANAGI_EVENT_BREAKER = 0,
    /// A queued call has acquired a permit and must be resumed.
    YANAGI_EVENT_WAKE = 1,
}

/// An event of a policy or a breaker. Only the members for its `kind` are valid.
#[repr(C)]
pub struct yanagi_event_t {
    pub kind: yanagi_event_kind_t,
    /// Breaker: the state reported by the previous event.
    pub from: yanagi_state_t,
    /// Breaker: the new state.
    pub to: yanagi_state_t,
    /// Wake: the `permit` of that call's latest step.
    pub permit: u32,
}

impl yanagi_event_t {
    #[inline(always)]
    pub(crate) fn from_event(event: Option<Event>) -> Result<Self> {
        let (kind, from, to, permit) = match event {
            Some(Event::Breaker { from, to }) => (yanagi_event_kind_t::YANAGI_EVENT_BREAKER, from, to, 0),
            Some(Event::Wake(permit)) => {
                (yanagi_event_kind_t::YANAGI_EVENT_WAKE, State::Closed, State::Closed, permit.0)
            }
            _ => return Err(YANAGI_NO_EVENT),
        };
        Ok(Self { kind, from: from.into(), to: to.into(), permit })
    }
}
