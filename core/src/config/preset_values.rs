//! The values of each preset.

use super::keys::{Key, MINUTE, SECOND};
use super::{ALL_METHODS, ALL_RETRYABLE_STATUSES, Config, Preset};
use crate::{Jitter, UNLIMITED};

impl Preset {
    /// The config of this preset with no other key set.
    pub const fn config(self) -> Config {
        let mut config = Config::DEFAULT;
        let mut changes = self.get_overrides();
        while let [(key, word), rest @ ..] = changes {
            config.set(*key, *word);
            changes = rest;
        }
        if let Self::DotnetStandard = self {
            config.statuses = ALL_RETRYABLE_STATUSES;
        }
        config
    }

    const fn get_overrides(self) -> &'static [(Key, u32)] {
        match self {
            Self::Default => &[],
            Self::Device => &[
                (Key::MaxAttempts, 6),
                (Key::Base, 2 * SECOND),
                (Key::Cap, 5 * MINUTE),
                (Key::Total, 5 * MINUTE),
                (Key::Attempt, 30 * SECOND),
                (Key::BudgetBurst, 20),
                (Key::BudgetPerSecond, 20),
                (Key::Window, 10 * MINUTE),
                (Key::FailingFor, 30 * SECOND),
                (Key::Open, 30 * SECOND),
                (Key::OpenCap, 10 * MINUTE),
                (Key::MaxWait, 0),
            ],
            Self::Batch => &[
                (Key::MaxAttempts, UNLIMITED),
                (Key::Base, SECOND),
                (Key::Cap, MINUTE),
                (Key::ShareHint, 1),
                (Key::Total, 60 * MINUTE),
                (Key::Attempt, 10 * MINUTE),
                (Key::Window, 5 * MINUTE),
                (Key::OpenCap, 30 * SECOND),
                (Key::BudgetPerSecond, 1000),
                (Key::MaxWait, 0),
                (Key::Concurrency, 1),
                (Key::Queue, 1_000_000),
                (Key::Adaptive, 1),
                (Key::QueueInTotal, 0),
            ],
            Self::Database => &[
                (Key::MaxAttempts, UNLIMITED),
                (Key::Base, 25),
                (Key::Cap, 500),
                (Key::Total, MINUTE),
                (Key::Attempt, 30 * SECOND),
                (Key::Budget, 0),
                (Key::Breaker, 0),
            ],
            Self::DotnetStandard => &[
                (Key::Base, 2 * SECOND),
                (Key::Cap, UNLIMITED),
                (Key::Jitter, Jitter::Full as u32),
                (Key::Nested, 1),
                (Key::Budget, 0),
                (Key::FailureRatio, 100_000),
                (Key::MinCalls, 100),
                (Key::FailingFor, UNLIMITED),
                (Key::Open, 5 * SECOND),
                (Key::OpenCap, 5 * SECOND),
                (Key::BreakerJitter, 0),
                (Key::MaxWait, 0),
                (Key::PerRoute, 0),
                (Key::Extend, 0),
                (Key::Methods, ALL_METHODS),
                (Key::Concurrency, 1),
                (Key::ConcurrencyMax, 1000),
                (Key::Queue, 0),
            ],
        }
    }
}
