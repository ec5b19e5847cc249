//! A typed builder for policy documents.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::marker::PhantomData;
use core::time::Duration;

use crate::durations::convert_to_ms;
use crate::{ConfigError, Document, Growth, Jitter, Settings, UNLIMITED, Value};

/// Builds a `P`: [`Settings`], or a driver's policy. Each method sets one key of the policy document, and
/// [`set`](Self::set) sets any key by its path. `Duration::MAX` and `u32::MAX` mean `"unlimited"`.
///
/// ```
/// use std::time::Duration;
///
/// let settings = yanagi::Settings::builder().max_attempts(3).total_timeout(Duration::from_secs(2)).build()?;
/// assert_eq!(settings.config().total_timeout(), 2000);
/// # Ok::<(), yanagi::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder<P = Settings> {
    entries: Vec<(String, Entry)>,
    output_type: PhantomData<fn() -> P>,
}

#[derive(Clone, Debug)]
enum Entry {
    Text(String),
    List(Vec<String>),
}

trait ToText {
    fn to_text(&self) -> String;
}

macro_rules! to_text {
    ($($type:ty, $value:ident => $text:expr;)+) => {
        $(impl ToText for $type {
            fn to_text(&self) -> String {
                let $value = *self;
                $text
            }
        })+
    };
}

to_text! {
    bool, flag => flag.to_string();
    &str, text => text.into();
    u32, count => if count == UNLIMITED { "unlimited".into() } else { count.to_string() };
    // The document's precision is a millionth, and it rejects more digits.
    f64, number => format!("{number:.6}");
    Duration, duration => if duration == Duration::MAX { "unlimited".into() } else { format!("{}ms", convert_to_ms(duration)) };
    Growth, growth => growth.name().into();
    Jitter, jitter => jitter.name().into();
}

macro_rules! setters {
    ($($method:ident($type:ty) $path:literal;)+) => {
        $(
            #[doc = concat!("Sets `", $path, "` to `value`.")]
            pub fn $method(self, value: $type) -> Self {
                self.insert($path, Entry::Text(value.to_text()))
            }
        )+
    };
}

impl Settings {
    /// A builder in which no key is set.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl<P> Default for Builder<P> {
    fn default() -> Self {
        Self { entries: vec![], output_type: PhantomData }
    }
}

impl<P> Builder<P> {
    setters! {
        name(&str) "name";
        preset(&str) "preset";
        retry(bool) "retry";
        max_attempts(u32) "retry.max_attempts";
        backoff(Growth) "retry.backoff";
        base_delay(Duration) "retry.base";
        factor(f64) "retry.factor";
        max_delay(Duration) "retry.cap";
        jitter(Jitter) "retry.jitter";
        retry_nested(bool) "retry.nested";
        share_hint(bool) "retry.share_hint";
        total_timeout(Duration) "timeout.total";
        attempt_timeout(Duration) "timeout.attempt";
        budget(bool) "budget";
        budget_ratio(f64) "budget.ratio";
        budget_burst(u32) "budget.burst";
        breaker(bool) "breaker";
        failure_ratio(f64) "breaker.failure_ratio";
        min_calls(u32) "breaker.min_calls";
        breaker_window(Duration) "breaker.window";
        consecutive_failures(u32) "breaker.consecutive_failures";
        slow_call(Duration) "breaker.slow_call";
        open_for(Duration) "breaker.open";
        max_open_for(Duration) "breaker.open_cap";
        breaker_max_wait(Duration) "breaker.max_wait";
        generate_key(bool) "http.generate_key";
        max_concurrency(u32) "concurrency.max";
        queue_len(u32) "concurrency.queue";
        adaptive_concurrency(bool) "concurrency.adaptive";
        rate_burst(u32) "rate.burst";
        hedge_after(Duration) "hedge.after";
        max_hedges(u32) "hedge.max";
    }

    /// Allows `limit` attempts in each interval of `per`.
    pub fn rate(self, limit: u32, per: Duration) -> Self {
        self.set("rate.limit", limit).set("rate.per", per.to_text())
    }

    /// Sets `http.propagate_to` to `origins`.
    pub fn propagate_to(self, origins: impl IntoIterator<Item = impl ToString>) -> Self {
        self.set_list("http.propagate_to", origins)
    }

    /// Sets the key at `path` to the text of `value`, as in `set("hedge.after", "p95")`.
    pub fn set(self, path: &str, value: impl ToString) -> Self {
        self.insert(path, Entry::Text(value.to_string()))
    }

    /// Sets the list at `path` to the text of `items`, as in `set_list("http.statuses", [429, 503])`.
    pub fn set_list(self, path: &str, items: impl IntoIterator<Item = impl ToString>) -> Self {
        self.insert(path, Entry::List(items.into_iter().map(|item| item.to_string()).collect()))
    }

    /// Validates the keys, and fills in the defaults.
    ///
    /// # Errors
    ///
    /// The first key that is unknown, out of range or in conflict with another.
    pub fn build(self) -> Result<P, ConfigError>
    where
        P: From<Settings>,
    {
        let mut document = Document::new();
        for (path, entry) in &self.entries {
            match entry {
                Entry::Text(text) => document.set(path, text.as_str()).map(drop)?,
                Entry::List(items) => {
                    document.set(path, Value::List)?;
                    items.iter().try_for_each(|item| document.push(path, item.as_str()).map(drop))?;
                }
            }
        }
        document.finish().map(P::from)
    }

    /// A later value replaces an earlier one.
    fn insert(mut self, path: &str, entry: Entry) -> Self {
        self.entries.retain(|(other, _)| other != path);
        self.entries.push((path.into(), entry));
        self
    }
}
