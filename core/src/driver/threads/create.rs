//! The constructors of a policy for threads or tokio.

use std::sync::Arc;
use std::vec::Vec;

use super::Threads;
use crate::components::{Endpoint, HeapAttachments, MAX_ENDPOINTS, TooManyEndpoints};
use crate::driver::name::Name;
use crate::driver::{Clock, Lock, Notice, Shared};
use crate::{Builder, Config, Settings, host};

impl<K: Clock> Shared<Threads, K> {
    /// A policy with this `clock` and `seed`, for deterministic tests. Nested policies must use clocks that agree.
    pub fn with_clock(config: Config, seed: u64, clock: K) -> Self {
        Self::from_parts(Threads::new(config, seed, Name::DEFAULT), clock)
    }

    /// Spreads attempts over these endpoints. Each [`Attempt`](crate::Attempt) names one by its index.
    ///
    /// # Errors
    ///
    /// There are more than 32 `endpoints`.
    pub fn endpoints(self, endpoints: Vec<Endpoint>) -> Result<Self, TooManyEndpoints> {
        if endpoints.len() > MAX_ENDPOINTS {
            return Err(TooManyEndpoints);
        }
        self.lock.lock_http_state().endpoint_count = endpoints.len();
        self.lock
            .lock(|policy, _| *policy = policy.clone().attach(HeapAttachments::with_endpoints(endpoints)));
        Ok(self)
    }

    /// Calls `listener` for each step and each state change of the breaker. It may call the policy. Earlier clones
    /// do not call it.
    #[must_use]
    pub fn listen(mut self, listener: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        self.lock.listener = Some(Arc::new(listener));
        self
    }
}

impl<K: Clock + Default> Shared<Threads, K> {
    /// A policy on the runtime's clock, seeded by the operating system. A [`Config`] has no name and no
    /// `http.propagate_to`: to keep those, convert the [`Settings`] with `from`.
    pub fn new(config: Config) -> Self {
        Self::with_clock(config, host::generate_seed(), K::default())
    }

    /// A builder in which no key is set.
    pub fn builder() -> Builder<Self> {
        Builder::default()
    }

    /// Reads the policy file at `path`.
    ///
    /// # Errors
    ///
    /// Those of [`Settings::load`].
    #[cfg(feature = "json")]
    pub fn load(path: impl AsRef<std::path::Path>) -> std::io::Result<Self> {
        Settings::load(path).map(Self::from)
    }
}

impl<K: Clock + Default> Default for Shared<Threads, K> {
    fn default() -> Self {
        Self::new(Config::DEFAULT)
    }
}

impl<K: Clock + Default> From<Settings> for Shared<Threads, K> {
    fn from(settings: Settings) -> Self {
        let lock = Threads::new(*settings.config(), host::generate_seed(), Name::new(settings.name()));
        lock.lock_http_state().settings = Some(Arc::new(settings));
        Self::from_parts(lock, K::default())
    }
}

#[cfg(feature = "json")]
impl core::str::FromStr for Settings {
    type Err = crate::ConfigError;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        Self::from_json(json)
    }
}

#[cfg(feature = "json")]
impl<K: Clock + Default> core::str::FromStr for Shared<Threads, K> {
    type Err = crate::ConfigError;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        Settings::from_json(json).map(Self::from)
    }
}

#[cfg(feature = "serde")]
impl<'de, K: Clock + Default> serde_core::Deserialize<'de> for Shared<Threads, K> {
    fn deserialize<D: serde_core::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <Settings as serde_core::Deserialize>::deserialize(deserializer).map(Self::from)
    }
}
