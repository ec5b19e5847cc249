use crate::named_enum;

named_enum! {
    /// Whether a breaker admits calls.
    State {
        /// Every call is admitted.
        Closed = 0 "closed",
        /// Every call is rejected.
        Open = 1 "open",
        /// A limited number of probes is admitted.
        HalfOpen = 2 "half_open",
    }
}

impl State {
    /// The more severe of the two states, for reporting several breakers as one.
    pub const fn max_by_severity(self, other: Self) -> Self {
        match (self, other) {
            (Self::Open, _) | (_, Self::Closed) => self,
            _ => other,
        }
    }
}
