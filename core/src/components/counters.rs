use crate::{Ending, Reason};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)+) => {
        /// A policy's cumulative statistics.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)+
            endings: [u64; Reason::ALL.len()],
        }

        impl Counters {
            /// All zero.
            pub const fn new() -> Self {
                Self { $($name: 0,)+ endings: [0; Reason::ALL.len()] }
            }

            /// Adds each counter of `other` to this one's.
            pub fn merge(&mut self, other: &Self) {
                $(self.$name += other.$name;)+
                self.endings.iter_mut().zip(other.endings).for_each(|(count, added)| *count += added);
            }

            /// Each counter's name, which is the same in every language, and its value.
            pub fn named_values(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),+].into_iter()
            }
        }
    };
}

counters! {
    /// Calls started.
    calls,
    /// Attempts started: first attempts, retries and hedges.
    attempts,
    /// Attempts started after a failure.
    retries,
    /// Attempts started concurrently with a slow one.
    hedges,
    /// Calls that succeeded.
    successes,
    /// Calls that ran and did not succeed.
    failures,
    /// Calls that ended before their first attempt.
    rejections,
    /// Times that the breaker opened.
    breaker_openings,
}

impl Counters {
    /// How many calls have ended for this reason.
    pub fn ending_count(&self, reason: Reason) -> u64 {
        self.endings.get(reason as usize).copied().unwrap_or(0)
    }

    /// Counts `calls` calls that each succeeded at the first attempt.
    pub(crate) fn count_successes(&mut self, calls: u64) {
        let [ended, ..] = &mut self.endings;
        for count in [&mut self.calls, &mut self.attempts, &mut self.successes, ended] {
            *count += calls;
        }
    }

    #[inline]
    pub(crate) fn record_ending(&mut self, ending: &Ending) {
        *match ending {
            Ending { reason: Reason::Success, .. } => &mut self.successes,
            Ending { attempts: 0, .. } => &mut self.rejections,
            _ => &mut self.failures,
        } += 1;
        if let Some(count) = self.endings.get_mut(ending.reason as usize) {
            *count += 1;
        }
    }
}
