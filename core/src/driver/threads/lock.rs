use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::vec::Vec;

use super::origins::OriginTable;
use super::shared_fast_path::SharedFastPath;
use crate::bindings::{FastPath, FastPathState};
use crate::components::{Counters, HeapAttachments, Permit};
use crate::driver::name::Name;
use crate::driver::{Lock, Notice, Waiters};
use crate::{Config, Policy, Settings, State, Ticket};

/// The [`Lock`] for threads: a mutex around a policy with every attachment. Successful calls on the fast path
/// do not acquire it. Clones share the policy.
#[derive(Clone)]
pub struct Threads {
    pub(super) inner: Arc<Inner>,
    pub(super) listener: Option<Arc<dyn Fn(Notice) + Send + Sync>>,
}

pub(super) struct Inner {
    state: Mutex<(Policy<Config, HeapAttachments>, HashMap<Permit, Waker>)>,
    fast_path: SharedFastPath,
    pub(super) name: Name,
    http_state: Mutex<HttpState>,
}

/// What a policy keeps for HTTP clients. Acquire its lock before that of any policy.
#[derive(Default)]
pub(super) struct HttpState {
    /// The document, if the policy was created from one.
    pub(super) settings: Option<Arc<Settings>>,
    pub(super) origins: OriginTable<Threads>,
    pub(super) evicted_counters: Counters,
    pub(super) endpoint_count: usize,
    /// A bit for each endpoint that has responded with `x-accepts-request-timeout`. An origin uses the lowest.
    #[cfg(feature = "tower")]
    pub(super) timeout_aware_endpoints: u32,
}

impl Threads {
    pub(super) fn new(config: Config, seed: u64, name: Name) -> Self {
        let state =
            Mutex::new((Policy::new(config, seed).attach(HeapAttachments::default()), HashMap::new()));
        let inner = Inner { state, fast_path: SharedFastPath::default(), name, http_state: Mutex::default() };
        Self { inner: Arc::new(inner), listener: None }
    }

    pub(super) fn lock_http_state(&self) -> MutexGuard<'_, HttpState> {
        self.inner.http_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn collect_origins(&self) -> Vec<Self> {
        self.lock_http_state().origins.iter().cloned().collect()
    }
}

impl Lock for Threads {
    type Config = Config;
    type Attachments = HeapAttachments;
    type Waiters = HashMap<Permit, Waker>;
    const HAS_FAST_PATH: bool = true;
    const HAS_SCOPES: bool = true;

    #[inline]
    fn lock<R>(
        &self,
        action: impl FnOnce(&mut Policy<Config, HeapAttachments>, &mut Self::Waiters) -> R,
    ) -> R {
        let Inner { state, fast_path, .. } = &*self.inner;
        // The engine does not panic, so its state is consistent even if the mutex is poisoned.
        let (policy, waiters) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
        if let successes @ 1.. = fast_path.close() {
            policy.count_successes(successes);
        }
        let result = action(policy, waiters);
        if let Some(cached) = policy.compute_fast_path_state() {
            fast_path.open(cached);
        }
        result
    }

    #[inline]
    fn fast_path_state(&self) -> Option<FastPathState> {
        self.inner.fast_path.fast_path_state()
    }

    #[inline]
    fn count_success(&self, ticket: Ticket, now: u64) -> bool {
        self.inner.fast_path.count(|cached| cached.can_defer_success(ticket, now))
    }

    #[inline]
    fn notify(&self, notice: Notice) {
        if let Some(listener) = &self.listener {
            listener(notice);
        }
    }

    #[inline]
    fn get_id(&self) -> usize {
        Arc::as_ptr(&self.inner).addr()
    }

    #[inline]
    fn get_name(&self) -> &Name {
        &self.inner.name
    }

    fn compute_origin_state(&self, now: u64) -> State {
        let states =
            self.collect_origins().into_iter().map(|origin| origin.lock(|policy, _| policy.state(now)));
        states.fold(State::Closed, State::max_by_severity)
    }
}

impl Waiters for HashMap<Permit, Waker> {
    fn watch(&mut self, permit: Permit, waker: &Waker) {
        self.insert(permit, waker.clone());
    }

    fn wake(&mut self, permit: Permit) {
        if let Some(waker) = self.remove(&permit) {
            waker.wake();
        }
    }

    fn forget(&mut self, permit: Permit) {
        self.remove(&permit);
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { name, state, .. } = &*self.inner;
        f.debug_struct("Threads").field("name", name).field("state", state).finish_non_exhaustive()
    }
}
