//! Tracks one attempt: the progress of its request body, and the time that it waits on the client's side.

use core::future::poll_fn;
use core::pin::pin;
use std::sync::{Arc, Mutex, Weak};

use crate::adapters::support::lock;
use crate::http::{POOL_TIMEOUT, compute_timeout_after_progress, is_client_side_failure};
use crate::scope::Scope;
use crate::time::{add_duration, compute_duration};
use crate::tokio_time::now_ms;
use crate::{Config, Outcome, Report};

#[derive(Debug)]
pub(in crate::adapters) struct Transfer {
    config: Config,
    scope: Scope,
    timeout_ms: u32,
    caller_deadline: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    wait_start: Option<u64>,
    client_wait_ms: u32,
    is_waiting_for_service: bool,
    has_source_failed: bool,
    /// Every copy of the request body holds a strong reference.
    body_token: Option<Weak<()>>,
    was_body_released: bool,
}

impl Transfer {
    /// Call this in the attempt's scope.
    pub(super) fn new(config: Config, timeout_ms: u32, caller_deadline: u64) -> Self {
        Self { config, scope: Scope::current(), timeout_ms, caller_deadline, state: Mutex::default() }
    }

    /// Awaits the inner service's readiness, before which nothing is sent.
    pub(in crate::adapters) async fn wait_for_service<T>(&self, readiness: impl Future<Output = T>) -> T {
        lock(&self.state).is_waiting_for_service = true;
        self.start_client_wait();
        let output = readiness.await;
        lock(&self.state).is_waiting_for_service = false;
        self.record_progress();
        output
    }

    pub(super) fn start_client_wait(&self) {
        lock(&self.state).wait_start.get_or_insert_with(now_ms);
    }

    /// Ends a wait, and restarts the attempt's timeout unless the policy writes it.
    pub(super) fn record_progress(&self) {
        let now = self.end_client_wait();
        let caller_ms = compute_duration(now, self.caller_deadline);
        if let Some(timeout_ms) = compute_timeout_after_progress(&self.config, self.timeout_ms, caller_ms) {
            self.scope.extend_deadline(add_duration(now, timeout_ms));
        }
    }

    pub(super) fn record_source_failure(&self) {
        lock(&self.state).has_source_failed = true;
    }

    /// Returns a token for the request body to own.
    pub(in crate::adapters) fn create_body_token(&self) -> Arc<()> {
        let token = Arc::new(());
        lock(&self.state).body_token = Some(Arc::downgrade(&token));
        token
    }

    /// Awaits `response`, and observes whether the transport drops the request body while it is still working. It has
    /// then sent the request, so a later connect error is that of a redirect. Clients do not report this themselves.
    pub(in crate::adapters) async fn observe<F: Future>(&self, response: F) -> F::Output {
        let mut response = pin!(response);
        poll_fn(|context| {
            let poll = response.as_mut().poll(context);
            if poll.is_pending() {
                let mut state = lock(&self.state);
                state.was_body_released |=
                    state.body_token.as_ref().is_some_and(|token| token.strong_count() == 0);
            }
            poll
        })
        .await
    }

    pub(in crate::adapters) fn was_body_released(&self) -> bool {
        lock(&self.state).was_body_released
    }

    /// Marks a failure of the finished attempt as the client's own, if it is.
    pub(super) fn attribute_failure(&self, report: Report) -> Report {
        self.end_client_wait();
        let state = lock(&self.state);
        if state.has_source_failed {
            Report::new(Outcome::Ambiguous).client_side(true).last(true)
        } else if state.is_waiting_for_service {
            POOL_TIMEOUT.timed_out(report.timed_out)
        } else {
            report.client_side(is_client_side_failure(state.client_wait_ms, self.timeout_ms))
        }
    }

    /// Returns the time.
    fn end_client_wait(&self) -> u64 {
        let (mut state, now) = (lock(&self.state), now_ms());
        if let Some(start) = state.wait_start.take() {
            state.client_wait_ms = state.client_wait_ms.saturating_add(compute_duration(start, now));
        }
        now
    }
}
