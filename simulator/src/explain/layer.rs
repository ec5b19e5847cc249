use serde_json::{Value, json};
use yanagi::bindings::Duration;
use yanagi::http::compute_forwarded_timeout;
use yanagi::{Config, MAX_DURATION, Settings, UNLIMITED};

use super::limits::{to_count, to_float};
use crate::Result;

/// The maximum number of waits in the JSON output.
const MAX_LISTED_WAITS: usize = 12;

/// One policy of a chain.
pub(super) struct Layer {
    pub label: String,
    pub config: Config,
    /// Whether each attempt's timeout is propagated to the inner layer.
    pub passes_deadline: bool,
    /// The attempt timeout, capped by any deadline propagated to this layer.
    pub attempt_limit: u32,
    /// The maximum attempts that fit in one call: if each fails immediately, and if each times out.
    /// `explain_policies` sets them after construction.
    pub max_fast_attempts: f64,
    pub max_timeout_attempts: f64,
    /// The settings without the limits that depend on other calls, as if the budget were full and the
    /// breaker closed.
    isolated_settings: Settings,
}

impl Layer {
    pub fn new(label: &str, settings: &Settings, above: Option<&Self>, in_process: bool) -> Result<Self> {
        let inner_deadline_ms =
            above.filter(|it| it.passes_deadline).and_then(|it| compute_forwarded_timeout(it.attempt_limit));
        Ok(Self {
            label: label.into(),
            config: *settings.config(),
            passes_deadline: in_process || settings.origins().next().is_some(),
            attempt_limit: settings.config().attempt_timeout().min(inner_deadline_ms.unwrap_or(UNLIMITED)),
            max_fast_attempts: 0.0,
            max_timeout_attempts: 0.0,
            isolated_settings: disable_shared_limits(settings)?,
        })
    }

    pub fn get_hedge_count(&self) -> f64 {
        if self.config.hedge() { self.config.hedge_max().into() } else { 0.0 }
    }

    /// Returns the minimum and maximum wait before each retry.
    pub fn get_wait_bounds(&self) -> impl Iterator<Item = (u32, u32)> + use<> {
        let backoff = self.config.backoff();
        (1..u32::MAX).scan(0, move |previous, retry| {
            let bounds = backoff.compute_bounds(retry, *previous);
            *previous = bounds.1;
            Some(bounds)
        })
    }

    /// Returns `isolated_settings` with the next backoff delay fixed at `ms`.
    pub fn get_config_with_delay(&self, ms: u32) -> Result<Config> {
        let (mut document, wait) =
            (self.isolated_settings.amend(), Duration(ms.min(MAX_DURATION).into()).to_string());
        document.set("retry.base", wait.as_str())?.set("retry.cap", wait.as_str())?;
        Ok(*document.finish()?.config())
    }

    /// Which calls wait for an open breaker. With unlimited attempts, every call does until its deadline.
    fn describe_open_breaker(&self) -> Value {
        let config = &self.config;
        let [max_wait, max_waiters, max_blocking_waiters] =
            [config.breaker_max_wait(), config.breaker_max_waiters(), config.breaker_max_blocking_waiters()]
                .map(|limit| to_count(to_float(limit)).filter(|_| config.max_attempts() != UNLIMITED));
        json!({"max_wait": max_wait, "max_waiters": max_waiters, "max_blocking_waiters": max_blocking_waiters})
    }

    pub fn to_json(&self) -> Value {
        let listed = MAX_LISTED_WAITS.min(self.max_fast_attempts as usize - 1);
        json!({
            "label": self.label,
            "fingerprint": self.config.fingerprint().to_string(),
            "attempts": to_count(self.max_fast_attempts),
            "hedges": to_count(self.get_hedge_count()),
            "attempt_timeout": to_count(to_float(self.config.attempt_timeout())),
            "total_timeout": to_count(to_float(self.config.total_timeout())),
            "passes_deadline": self.passes_deadline,
            "open_breaker": self.config.breaker().then(|| self.describe_open_breaker()),
            "waits": self.get_wait_bounds().take(listed).map(|(min, max)| json!({"min": min, "max": max})).collect::<Value>(),
        })
    }
}

fn disable_shared_limits(settings: &Settings) -> Result<Settings> {
    // Set every key explicitly, so that no derived default changes with the keys set below.
    let mut document = Settings::from_json(crate::to_effective_json(settings))?.amend();
    document.set("retry.jitter", "none")?;
    for key in ["breaker", "concurrency", "rate", "hedge", "retry.share_hint"] {
        document.set(key, false)?;
    }
    if settings.config().budget_burst() > 0 {
        document.set("budget", false)?;
    }
    Ok(document.finish()?)
}
