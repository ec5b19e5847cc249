use yanagi::components::Permit;

use super::event_queue::AttemptId;
use crate::client::AttemptResult;

#[derive(Clone, Copy)]
pub(super) enum Caller {
    User {
        started: u64,
    },
    /// An attempt of the layer above.
    Outer(AttemptId),
}

/// A call in progress.
pub(super) struct ActiveCall<S> {
    pub state: S,
    pub client: usize,
    pub layer: u32,
    pub caller: Caller,
    pub measured: bool,
    pub step: u32,
    pub queued: Option<Permit>,
    /// The numbers of the attempts in flight.
    pub in_flight: Vec<u32>,
    pub last_result: Option<AttemptResult>,
}
