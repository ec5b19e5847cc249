use core::fmt;
use core::time::Duration;
use std::string::String;
use std::sync::Arc;

use http::request::Parts;

use super::memory::MemoryStore;
use super::store::{DynStore, Store};
use crate::idempotency::execution::{OnUnknown, Options};
use crate::idempotency::middleware::DEFAULT_BODY_LIMIT;
use crate::idempotency::{IdempotencyError, Retention};

type Caller = dyn Fn(&Parts) -> String + Send + Sync;

/// A [`MemoryStore`] or a [`Store`].
#[derive(Clone)]
pub enum AnyStore {
    Memory(MemoryStore),
    Durable(Arc<dyn DynStore>),
}

impl From<MemoryStore> for AnyStore {
    fn from(store: MemoryStore) -> Self {
        Self::Memory(store)
    }
}

impl<S: Store> From<S> for AnyStore {
    fn from(store: S) -> Self {
        Self::Durable(Arc::new(store))
    }
}

/// Runs the handler of a POST or PATCH at most once for each `Idempotency-Key`, and replays its response.
///
/// A duplicate gets 409 while the first request runs, and a key that is used with another request gets 422. If the
/// handler panics, or returns a [`HandlerError`](crate::axum::HandlerError) or a call's error, the outcome is unknown
/// and duplicates get 500.
#[derive(Clone)]
pub struct IdempotencyLayer {
    pub(super) scope: Arc<str>,
    pub(super) store: AnyStore,
    pub(super) options: Options,
    pub(super) retention: Retention,
    pub(super) is_required: bool,
    pub(super) body_limit: u64,
    pub(super) caller: Option<Arc<Caller>>,
    pub(super) documentation: Option<Arc<str>>,
    ttl_ms: Option<u64>,
}

impl IdempotencyLayer {
    /// A layer that keeps its records in `store`, which is a [`MemoryStore`] or a [`Store`]. Layers with another
    /// `scope` do not share its keys.
    ///
    /// # Errors
    ///
    /// `scope` is empty.
    pub fn new(scope: &str, store: impl Into<AnyStore>) -> Result<Self, IdempotencyError> {
        if scope.is_empty() {
            return Err(IdempotencyError::EmptyScope);
        }
        Ok(Self {
            scope: scope.into(),
            store: store.into(),
            options: Options::DEFAULT,
            retention: Retention::DEFAULT,
            is_required: false,
            body_limit: DEFAULT_BODY_LIMIT,
            caller: None,
            documentation: None,
            ttl_ms: None,
        })
    }

    /// Whether a POST or PATCH with no key gets 400. By default it is passed to the handler.
    #[must_use]
    pub fn required(self, is_required: bool) -> Self {
        Self { is_required, ..self }
    }

    /// The maximum body size of a request that has a key, in bytes. The default is 1 MiB.
    #[must_use]
    pub fn body_limit(self, body_limit: u64) -> Self {
        Self { body_limit, ..self }
    }

    /// Identifies the caller by the name that `caller` returns, which is empty for an anonymous one. By default a
    /// retry must have the same credential headers. Set it if callers authenticate by a TLS certificate.
    #[must_use]
    pub fn caller(self, caller: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        Self { caller: Some(Arc::new(caller)), ..self }
    }

    /// Sends `url`, your documentation on keys, as the `type` of each problem.
    #[must_use]
    pub fn documentation(self, url: &str) -> Self {
        Self { documentation: Some(url.into()), ..self }
    }

    /// Declares that handlers have no effect until they call [`Run::begin_effect`](super::Run::begin_effect), so that
    /// an earlier failure releases the key.
    #[must_use]
    pub fn marks_effect(self, marks_effect: bool) -> Self {
        Self { options: Options { marks_effect, ..self.options }, ..self }
    }

    /// Whether to run the handler again for a key whose outcome is unknown. That is safe only if the handler passes
    /// [`Run::stable_key`](super::Run::stable_key) to everything that it changes.
    #[must_use]
    pub fn rerun_unknown(self, reruns: bool) -> Self {
        let on_unknown = if reruns { OnUnknown::Rerun } else { OnUnknown::Refuse };
        Self { options: Options { on_unknown, ..self.options }, ..self }
    }

    /// Replays each response for `ttl`, and evicts none sooner. The default is 24 hours.
    ///
    /// # Errors
    ///
    /// `ttl` is zero.
    pub fn ttl(self, ttl: Duration) -> Result<Self, IdempotencyError> {
        let lease_ms = self.retention.lease();
        Self { ttl_ms: Some(convert_to_ms(ttl)), ..self }.update_retention(lease_ms)
    }

    /// Sets how long after its last renewal a running record becomes unknown. The default is 60 seconds.
    ///
    /// # Errors
    ///
    /// `lease` is zero.
    pub fn lease(self, lease: Duration) -> Result<Self, IdempotencyError> {
        self.update_retention(convert_to_ms(lease))
    }

    /// Sets how long a request waits for the claim, and again for the final write. The default is 20 seconds.
    #[must_use]
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self { options: Options { store_timeout_ms: convert_to_ms(timeout), ..self.options }, ..self }
    }

    fn update_retention(self, lease_ms: u64) -> Result<Self, IdempotencyError> {
        let retention = Retention::new(self.ttl_ms, Some(lease_ms), None)?;
        let retention = if self.ttl_ms.is_some() { retention.with_guaranteed_ttl() } else { retention };
        Ok(Self {
            retention,
            options: Options { renew_interval_ms: retention.renew_interval(), ..self.options },
            ..self
        })
    }
}

fn convert_to_ms(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scope, options, retention, .. } = self;
        f.debug_struct("IdempotencyLayer")
            .field("scope", scope)
            .field("options", options)
            .field("retention", retention)
            .finish_non_exhaustive()
    }
}
