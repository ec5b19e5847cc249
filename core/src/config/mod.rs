//! The policy document: one schema, with its defaults and validation.
//!
//! A [`Document`] takes keys one at a time and gives [`Settings`]: a name, a list of origins and
//! a [`Config`], which is all that the engine reads.

mod binary;
mod document;
mod error;
#[cfg(all(feature = "std", feature = "json"))]
mod file;
#[cfg(feature = "json")]
mod json;
mod keys;
mod kind;
mod methods;
pub(crate) mod number;
pub(crate) mod origin;
mod preset;
mod preset_values;
pub(crate) mod print;
mod resolve;
mod schema;
mod settings;
mod statuses;
mod value;

use core::fmt;
use core::hash::Hasher;

use crate::{Backoff, Growth, Jitter, UNLIMITED};
pub use binary::DecodeError;
pub use document::Document;
pub use error::ConfigError;
#[cfg(all(feature = "std", feature = "json"))]
pub use file::embed;
use keys::Key;
pub(crate) use kind::QUANTILE_BASE;
pub(crate) use methods::{ALL_METHODS, DEFAULT_METHODS, METHODS, get_method_bit};
pub use number::parse_duration;
use origin::Origin;
pub use preset::Preset;
pub use schema::{write_json_schema, write_reference};
pub use settings::Settings;
pub(crate) use statuses::{ALL_RETRYABLE_STATUSES, DEFAULT_STATUSES, StatusSet, has_status};
pub use value::Value;

/// The maximum length of a document, in bytes.
pub const MAX_DOCUMENT_LEN: usize = 64 * 1024;
/// The maximum value of `breaker.probes`.
pub const MAX_PROBES: u32 = 10;
/// The maximum value of `hedge.max`.
pub const MAX_HEDGES: u32 = 4;

/// An unwritten `timeout.total` leaves time for this many attempts to reach their timeout.
pub(crate) const ATTEMPTS_PER_TOTAL: u32 = 3;
const MAX_PROBE_LEASE_MS: u32 = 10_000;

/// The effective settings of a policy. Immutable, and small enough to live in flash.
///
/// Accessors give durations in milliseconds and ratios in millionths. [`UNLIMITED`] stands for
/// `"unlimited"` and for a rule that is `false`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Config {
    words: [u32; Key::WORD_COUNT],
    pub(crate) statuses: StatusSet,
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Config {
    /// A config is exactly this many 32-bit words, in memory too. No value of them is unsound.
    #[doc(hidden)]
    pub const WORDS: usize = size_of::<Self>() / 4;

    /// The words of this config, for generating a constant. Their layout may change with any release.
    #[doc(hidden)]
    pub fn to_words(&self) -> [u32; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        for (word, value) in words.iter_mut().zip(self.words.iter().chain(&self.statuses)) {
            *word = *value;
        }
        words
    }

    /// The config whose [`to_words`](Self::to_words) these are.
    #[doc(hidden)]
    pub const fn from_words(words: [u32; Self::WORDS]) -> Self {
        match (words.first_chunk(), words.last_chunk()) {
            (Some(words), Some(statuses)) => Self { words: *words, statuses: *statuses },
            _ => Self::DEFAULT,
        }
    }

    /// A digest of the effective settings, equal in every language.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut hasher = siphasher::sip::SipHasher13::new();
        for word in self.words.iter().chain(&self.statuses) {
            hasher.write(&word.to_le_bytes());
        }
        Fingerprint(hasher.finish())
    }

    /// The schedule that the `retry` section describes.
    pub const fn backoff(&self) -> Backoff {
        let growth = match Growth::from_number(self.growth_word()) {
            Some(growth) => growth,
            None => Growth::Exponential,
        };
        let jitter = match Jitter::from_number(self.jitter_word()) {
            Some(jitter) => jitter,
            None => Jitter::Equal,
        };
        Backoff { base: self.base(), cap: self.cap(), factor: self.factor(), growth, jitter }
    }

    /// Whether the policy sets a limit that needs [attachments](crate::components).
    #[inline]
    pub const fn needs_attachments(&self) -> bool {
        self.concurrency() | self.rate() | self.share_hint()
    }

    /// Whether calls may wait for an open breaker, so that opening it does not at once lose any.
    pub const fn breaker_delays_calls(&self) -> bool {
        self.breaker() && self.breaker_max_wait() > 0
    }

    /// The latency above which a cancelled attempt may count as hung.
    pub(crate) const fn compute_hang_threshold(&self) -> u32 {
        match self.attempt_timeout() {
            UNLIMITED => MAX_PROBE_LEASE_MS,
            limit => limit / 5,
        }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn compute_probe_lease(&self) -> u32 {
        self.compute_hang_threshold().clamp(1, MAX_PROBE_LEASE_MS)
    }

    #[inline(always)]
    #[allow(clippy::indexing_slicing, reason = "there is a word for every key")]
    const fn get(&self, key: Key) -> u32 {
        self.words[key.get_word_index()]
    }

    #[allow(clippy::indexing_slicing, reason = "there is a word for every key")]
    const fn set(&mut self, key: Key, word: u32) {
        self.words[key.get_word_index()] = word;
    }
}

/// The [`Config`] that a build script embedded under this name with `yanagi::config::embed`, as a
/// constant, so that firmware carries no parser.
#[macro_export]
macro_rules! include_config {
    ($name:literal) => {
        $crate::Config::from_words(include!(concat!(env!("OUT_DIR"), "/", $name, ".yanagi.rs")))
    };
}

/// A digest of a [`Config`]. It prints as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// Its 16 lower-case hex digits, as ASCII.
    pub fn hex(self) -> [u8; 16] {
        core::array::from_fn(|index| match (self.0 >> (60 - 4 * index)) as u8 & 15 {
            digit @ ..10 => b'0' + digit,
            digit => b'a' + digit - 10,
        })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hex().into_iter().try_for_each(|digit| fmt::Write::write_char(f, digit.into()))
    }
}
