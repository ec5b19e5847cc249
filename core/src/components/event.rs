use super::{Permit, State};

/// A change in a policy that is not part of the current call's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// The breaker changed state.
    Breaker {
        /// The state that the last event reported.
        from: State,
        /// The new state.
        to: State,
    },
    /// The queued call with this permit was admitted: resume it.
    Wake(Permit),
}
