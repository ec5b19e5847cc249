//! The interface between the simulation and a client.

use yanagi::components::Permit;
use yanagi::fleet::Member;
use yanagi::{Ending, Rng, State};

/// The result of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    Success,
    /// An HTTP error response. A `hint` of zero means no `Retry-After`.
    Error {
        status: u16,
        hint: u32,
        spent: bool,
    },
    Refused,
    TimedOut,
}

impl AttemptResult {
    /// The server's retry hint in milliseconds, if any.
    pub fn hint(self) -> Option<u32> {
        match self {
            Self::Error { hint: hint @ 1.., .. } => Some(hint),
            _ => None,
        }
    }
}

/// The equivalent of [`yanagi::Step`] for any client.
pub(crate) enum ClientStep {
    Attempt {
        number: u32,
        timeout: u32,
        hedge_after: Option<u32>,
    },
    /// A `queued` call is also resumed when `poll_wake` returns its permit.
    Wait {
        ms: u32,
        queued: Option<Permit>,
    },
    /// The call is also resumed when its client's exchange with the store ends.
    WaitForStore {
        ms: u32,
    },
    End(Ending),
}

/// One process's client for one dependency. Times are milliseconds.
pub(crate) trait Client {
    type Call: Default;

    fn start_call(&mut self, call: &mut Self::Call, deadline: u32, now: u64) -> ClientStep;
    fn report_attempt(
        &mut self,
        call: &mut Self::Call,
        attempt: u32,
        result: AttemptResult,
        now: u64,
    ) -> ClientStep;
    fn resume_call(&mut self, call: &mut Self::Call, now: u64) -> ClientStep;
    fn get_breaker_state(&self, now: u64) -> State;

    /// Returns the permit of the next queued call that can resume.
    fn poll_wake(&mut self) -> Option<Permit> {
        None
    }

    /// `None` unless the client shares its policy through the store.
    fn get_member(&mut self) -> Option<&mut Member> {
        None
    }

    fn apply_shared_state(&mut self, _now: u64) {}
}

/// Returns a uniform random number in `0.0..1.0`.
pub(crate) fn sample_uniform(rng: &mut Rng) -> f64 {
    f64::from(rng.next_u32()) / (f64::from(u32::MAX) + 1.0)
}
