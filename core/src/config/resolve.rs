//! Resolves a document to its effective settings. A default never overrides a written value.

use super::error::ConfigError;
use super::keys::Key;
use super::kind::Kind;
use super::{ATTEMPTS_PER_TOTAL, Config, Document, Preset};
use crate::{MAX_DURATION, UNLIMITED};

const SCHEDULE_KEYS: [Key; 5] = [Key::MaxAttempts, Key::Growth, Key::Base, Key::Factor, Key::Cap];
/// The keys that say when the breaker opens, and for how long.
const BREAKER_RULE_KEYS: [Key; 8] = [
    Key::FailureRatio,
    Key::MinCalls,
    Key::Window,
    Key::FailingFor,
    Key::ConsecutiveFailures,
    Key::SlowCall,
    Key::Open,
    Key::OpenCap,
];
/// One token a second, in thousandths.
const LONG_SCHEDULE_BUDGET_PER_SECOND: u32 = 1000;

impl Document {
    pub(super) fn resolve(&self) -> Result<Config, ConfigError> {
        let preset = Preset::from_number(self.values.get(Key::Preset)).unwrap_or(Preset::Default);
        let mut config = preset.config();
        for key in Key::ALL.iter().copied().filter(|key| *key != Key::Preset && self.written.contains(*key)) {
            config.set(key, self.values.get(key));
        }
        if self.written.contains(Key::Statuses) {
            config.statuses = self.values.statuses;
        }
        let is_timeout_off = config.get(Key::Timeout) == 0;
        reset_disabled_sections(&mut config);

        let is_written = |key: Key| self.written.contains(key);
        for (low, high) in [(Key::Base, Key::Cap), (Key::Open, Key::OpenCap), (Key::EjectFor, Key::EjectCap)]
        {
            match (config.get(low) > config.get(high), is_written(low), is_written(high)) {
                (false, ..) => {}
                (true, true, true) => return Err(ConfigError::for_conflict(&config, low, high)),
                (true, true, false) => config.set(high, config.get(low)),
                (true, false, _) => config.set(low, config.get(high)),
            }
        }
        let has_unlimited_attempts = is_written(Key::MaxAttempts) && config.max_attempts() == UNLIMITED;
        if has_unlimited_attempts && !is_written(Key::Nested) {
            config.set(Key::Nested, 1);
        }
        let has_schedule = SCHEDULE_KEYS.into_iter().any(is_written);
        let schedule_ms = if has_schedule { compute_schedule_ms(&config) } else { 0 };
        resolve_timeouts(&mut config, has_unlimited_attempts, schedule_ms, is_written)?;

        let schedule_ms = schedule_ms.min(config.total_timeout());
        let is_long_schedule = has_unlimited_attempts || schedule_ms > Config::DEFAULT.breaker_max_wait();
        let (attempt_count, cost_limit) = (config.max_attempts(), config.rate_cost_limit());
        let mut set_default = |key: Key, word: u32| {
            if !is_written(key) && key.section().is_some_and(|section| config.get(section) != 0) {
                config.set(key, word);
            }
        };
        if is_long_schedule {
            // The budget and the breaker must not end a call before its written schedule does.
            set_default(Key::BudgetPerSecond, LONG_SCHEDULE_BUDGET_PER_SECOND);
        }
        if is_long_schedule && attempt_count != UNLIMITED {
            set_default(Key::BudgetBurst, preset.config().budget_burst().max(attempt_count));
        }
        // A preset that rejects calls at once has its own breaker rule, as if it were written.
        if is_long_schedule && attempt_count != UNLIMITED && preset.config().breaker_delays_calls() {
            set_default(Key::MaxWait, schedule_ms);
            set_default(Key::MaxWaiters, UNLIMITED);
            set_default(Key::MaxBlockingWaiters, UNLIMITED);
        }
        if BREAKER_RULE_KEYS.into_iter().any(is_written) {
            set_default(Key::MaxWait, 0);
            set_default(Key::PerRoute, 0);
        }
        if attempt_count == 1 {
            set_default(Key::MaxWait, 0);
        }
        if !is_timeout_off && (is_written(Key::Total) || is_written(Key::Attempt)) {
            set_default(Key::Extend, 0);
        }
        if cost_limit != UNLIMITED {
            set_default(Key::RateLimit, cost_limit);
        }
        Ok(config)
    }
}

/// The sum of a call's maximum delays. Unlimited attempts count as the default number.
fn compute_schedule_ms(config: &Config) -> u32 {
    let attempt_count =
        if config.max_attempts() == UNLIMITED { Config::DEFAULT } else { *config }.max_attempts();
    config.backoff().sum_ceilings(attempt_count.saturating_sub(1)).min(MAX_DURATION)
}

/// Resets the keys of disabled sections, so that equal behaviour has an equal fingerprint.
fn reset_disabled_sections(config: &mut Config) {
    for section in Key::iter_section(None).filter(|key| key.kind() == Kind::Section) {
        if config.get(section) == 0 {
            section.members().for_each(|member| config.set(member, Config::DEFAULT.get(member)));
        }
    }
    if config.get(Key::Retry) == 0 {
        config.set(Key::Retry, 1);
        config.set(Key::MaxAttempts, 1);
    }
    if config.get(Key::Timeout) == 0 {
        config.set(Key::Timeout, 1);
        config.set(Key::Total, UNLIMITED);
        config.set(Key::Attempt, UNLIMITED);
    }
}

fn resolve_timeouts(
    config: &mut Config,
    has_unlimited_attempts: bool,
    schedule_ms: u32,
    is_written: impl Fn(Key) -> bool,
) -> Result<(), ConfigError> {
    let (mut total, mut attempt) = (config.total_timeout(), config.attempt_timeout());
    if !is_written(Key::Total) {
        if is_written(Key::Attempt) {
            let min_total = attempt.saturating_mul(ATTEMPTS_PER_TOTAL).min(MAX_DURATION);
            total = if attempt == UNLIMITED { UNLIMITED } else { total.max(min_total) };
        }
        if schedule_ms > 0 {
            total = total.max(schedule_ms.saturating_add(attempt).min(MAX_DURATION));
        }
        if has_unlimited_attempts {
            total = UNLIMITED;
        }
    } else if !is_written(Key::Attempt) {
        attempt = if total == UNLIMITED { UNLIMITED } else { attempt.max(total / ATTEMPTS_PER_TOTAL) };
    } else if attempt > total && attempt != UNLIMITED {
        return Err(ConfigError::for_conflict(config, Key::Attempt, Key::Total));
    }
    config.set(Key::Total, total);
    config.set(Key::Attempt, attempt.min(total));
    Ok(())
}
