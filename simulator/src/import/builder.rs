use serde_json::{Value, json};
use yanagi::Settings;
use yanagi::bindings::Duration;
use yanagi::config::MAX_HEDGES;

use super::imported::{Imported, Note, Source};
use crate::text::Fields;
use crate::{Error, Result};

pub(super) const MILLION: u32 = 1_000_000;

/// Builds a policy document and its conversion notes.
#[derive(Clone)]
pub(super) struct PolicyBuilder {
    policy: Value,
    notes: Vec<Note>,
}

impl PolicyBuilder {
    pub fn new() -> Self {
        Self { policy: json!({}), notes: Vec::new() }
    }

    /// Sets the key at `path`, such as `"retry.base"`.
    pub fn set_value(&mut self, path: &str, value: impl Into<Value>) {
        *path.split('.').fold(&mut self.policy, |parent, key| &mut parent[key]) = value.into();
    }

    pub fn set_duration(&mut self, path: &str, ms: u64) {
        self.set_value(path, Duration(ms).to_string());
    }

    /// Rounds `number` to six decimals, the precision of a policy's ratios and factors.
    pub fn set_decimal(&mut self, path: &str, number: f64) {
        let rounded = (number * 1e6).round() / 1e6;
        self.set_value(path, if rounded.fract() == 0.0 { json!(rounded as u64) } else { json!(rounded) });
    }

    /// Clamps `first` to `max_delay`, as every source system does. A policy would reject a larger value.
    pub fn set_delays(&mut self, first: u64, max_delay: Option<u64>) {
        self.set_duration("retry.base", first.min(max_delay.unwrap_or(first)));
        if let Some(max_delay) = max_delay {
            self.set_duration("retry.cap", max_delay);
        }
    }

    /// Sets `path` to `count`, clamped to `max`. Adds a note for `key` if it was clamped.
    pub fn set_clamped(&mut self, path: &str, count: u32, max: u32, key: &str) {
        self.set_value(path, count.min(max));
        if count > max {
            self.add_note(key, format!("{path} may be at most {max}, so {count} was clamped to that value."));
        }
    }

    /// Converts .NET and gRPC hedging, in which a failure can also start the next attempt immediately.
    pub fn set_hedging(&mut self, hedges: u32, delay: u64, after_failure: bool, key: &str) {
        self.set_duration("hedge.after", delay);
        self.set_clamped("hedge.max", hedges, MAX_HEDGES, key);
        self.add_note(key, "Only idempotent calls in asynchronous code are hedged.");
        if after_failure {
            self.set_immediate_retries(hedges);
            self.add_note(
                key,
                "Attempts that follow a failure were converted to retries with no delay. They are counted separately \
                from hedges, so a call that is both slow and failing can make more attempts than before.",
            );
        } else {
            self.set_value("retry", false);
        }
    }

    pub fn set_immediate_retries(&mut self, retries: u32) {
        self.set_value("retry.max_attempts", retries + 1);
        self.set_delays(0, Some(0));
    }

    pub fn add_note(&mut self, key: &str, message: impl Into<String>) {
        self.notes.push(Note { key: key.into(), message: message.into() });
    }

    pub fn add_unread_key_notes(&mut self, fields: &Fields) {
        for field in fields.get_unread_members() {
            self.add_note(&field.path, "Omitted: this key has no equivalent.");
        }
    }

    pub fn build_policy(self, source: Source, names: Vec<String>) -> Result<Imported> {
        Settings::from_json(self.policy.to_string()).map_err(|error| {
            Error(format!("{}: the converted policy is invalid: {error}", names.join(", ")))
        })?;
        Ok(Imported { source, names, policy: self.policy, notes: self.notes })
    }
}
