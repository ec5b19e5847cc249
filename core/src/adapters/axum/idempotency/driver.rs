//! Performs the store operations and runs the timer that an execution requests. It can outlive the request, to finish
//! a write or to roll back a late claim.

use core::fmt;
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Poll, Waker};
use core::time::Duration;
use std::format;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{sleep_until, timeout};

use super::durable::DurableRecord;
use super::memory::MemoryRecord;
use super::record::{RecordIdentity, StoredResult};
use crate::adapters::support::{BoxError, lock};
use crate::idempotency::execution::{Event, Execution, Operation, Options, Step};
use crate::idempotency::{Answer, Stale};
use crate::scope::Scope;
use crate::tokio_time::{convert_to_instant, now_ms};

pub(super) enum Record {
    Memory(MemoryRecord),
    Durable(Arc<DurableRecord>),
}

struct Driver {
    identity: RecordIdentity,
    options: Options,
    runtime: Handle,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) execution: Execution,
    /// The result to store, or the one to replay.
    pub(super) result: StoredResult,
    record: Record,
    timer: Option<(u64, JoinHandle<()>)>,
    caller_waker: Option<Waker>,
}

impl Driver {
    /// Passes the state and the time to `input`, and then acts on the execution's outputs.
    fn update<R>(self: &Arc<Self>, input: impl FnOnce(&mut State, u64) -> R) -> R {
        let (state, now) = (&mut *lock(&self.state), now_ms());
        let output = input(state, now);
        while let Some(operation) = state.execution.poll_operation() {
            match &mut state.record {
                Record::Memory(record) => {
                    let answer = record.perform(operation, &self.identity, &mut state.result, now);
                    state.execution.handle_answer(operation, answer, now);
                }
                Record::Durable(record) => self.spawn_operation(operation, record.clone(), state),
            }
        }
        while let Some(event) = state.execution.poll_event() {
            self.log_event(event);
        }
        self.set_timer(state);
        if let Some(waker) = state.caller_waker.take_if(|_| !state.execution.is_waiting()) {
            waker.wake();
        }
        output
    }

    fn set_timer(self: &Arc<Self>, state: &mut State) {
        let deadline = state.execution.poll_timeout();
        if let Some((_, task)) = state.timer.take_if(|(instant, _)| Some(*instant) != deadline) {
            task.abort();
        }
        if let (Some(instant), None) = (deadline, &state.timer) {
            let driver = self.clone();
            let task = self.runtime.spawn(async move {
                sleep_until(convert_to_instant(instant)).await;
                driver.update(|state, now| {
                    state.timer = None;
                    state.execution.handle_timeout(now);
                });
            });
            state.timer = Some((instant, task));
        }
    }

    fn spawn_operation(self: &Arc<Self>, operation: Operation, record: Arc<DurableRecord>, state: &State) {
        let (driver, effect, result) = (self.clone(), state.execution.effect(), state.result.clone());
        self.runtime.spawn(async move {
            let Options { store_timeout_ms, renew_interval_ms, .. } = driver.options;
            let mut reply = pin!(record.perform(operation, &driver.identity, effect, result));
            match timeout(Duration::from_millis(store_timeout_ms), reply.as_mut()).await {
                Ok(Ok(answer)) => driver.handle_answer(operation, answer),
                Ok(Err(error)) => driver.handle_error(operation, &error),
                Err(_) => {
                    driver.handle_error(
                        operation,
                        &format!("no reply within store_timeout ({store_timeout_ms} ms)").into(),
                    );
                    // A claim that is applied late must still be rolled back. After a lease, that no longer matters.
                    let lease = Duration::from_millis(renew_interval_ms.saturating_mul(3));
                    if let Ok(Ok(answer)) = timeout(lease, reply).await {
                        driver.handle_answer(operation, answer);
                    }
                }
            }
        });
    }

    fn handle_answer(
        self: &Arc<Self>,
        operation: Operation,
        (answer, replay): (Answer, Option<StoredResult>),
    ) {
        self.update(|state, now| {
            if let Some(replay) = replay {
                state.result = replay;
            }
            state.execution.handle_answer(operation, answer, now);
        });
    }

    fn handle_error(self: &Arc<Self>, operation: Operation, error: &BoxError) {
        let RecordIdentity { scope, stable_key, .. } = &self.identity;
        tracing::warn!(target: "yanagi", %scope, stable_key, operation = operation.name(), %error, "store operation failed");
        self.update(|state, now| state.execution.handle_store_error(operation, now));
    }

    fn log_event(&self, event: Event) {
        let message = match event {
            // `handle_error` has logged it.
            Event::RenewalFailed => return,
            Event::LeaseLost | Event::FinalWriteRejected => "the record was taken over while its handler ran",
            Event::FinalWriteFailed => "the final write failed, so the record will become unknown",
            Event::FinalWriteTimedOut => "the final write did not finish within store_timeout",
            Event::UnknownWithoutEffect => {
                "the key is unknown although no effect was observed; set marks_effect to release it in this case"
            }
        };
        let RecordIdentity { scope, stable_key, .. } = &self.identity;
        tracing::warn!(target: "yanagi", %scope, stable_key, "{message}");
    }
}

/// The caller's side of an execution. Dropping it before its handler has ended reports a failure.
pub(super) struct ActiveExecution {
    driver: Arc<Driver>,
    /// The handler's scope, which observes its calls.
    pub(super) scope: Scope,
}

impl ActiveExecution {
    /// Call this in a tokio runtime.
    pub(super) fn start(identity: RecordIdentity, record: Record, options: Options) -> Self {
        let scope = Scope::open_block(crate::UNLIMITED, None);
        let remaining_ms = Some(scope.compute_remaining_ms()).filter(|ms| *ms != crate::UNLIMITED);
        let execution = Execution::new(options, remaining_ms.map(Into::into), now_ms());
        let state =
            State { execution, result: StoredResult::default(), record, timer: None, caller_waker: None };
        Self {
            driver: Arc::new(Driver {
                identity,
                options,
                runtime: Handle::current(),
                state: Mutex::new(state),
            }),
            scope,
        }
    }

    pub(super) fn update<R>(&self, input: impl FnOnce(&mut State, u64) -> R) -> R {
        self.driver.update(input)
    }

    pub(super) fn get_identity(&self) -> &RecordIdentity {
        &self.driver.identity
    }

    pub(super) fn create_run(&self) -> Run {
        Run(self.driver.clone())
    }

    /// Waits until the caller is no longer blocked on the store.
    pub(super) async fn wait_for_step(&self) -> Step {
        self.update(|_, _| ());
        poll_fn(|context| {
            self.update(|state, _| match state.execution.poll_step() {
                Step::Wait if state.execution.is_waiting() => {
                    state.caller_waker = Some(context.waker().clone());
                    Poll::Pending
                }
                step => Poll::Ready(step),
            })
        })
        .await
    }
}

impl Drop for ActiveExecution {
    fn drop(&mut self) {
        let nested_calls = self.scope.get_nested_calls();
        self.update(|state, now| {
            state.execution.handle_failure(false, None, nested_calls, now);
            state.execution.handle_cancel(now);
        });
    }
}

/// The handler's access to its request's record. Extract it with `Option<Extension<Run>>`, which is `None` for a
/// request that has no key.
#[derive(Clone)]
pub struct Run(Arc<Driver>);

impl Run {
    /// The record's key: a digest of the caller's identity, a newline, and the request's `Idempotency-Key`.
    pub fn key(&self) -> &str {
        &self.0.identity.key
    }

    /// 64 hex digits that are the same for each retry of the request. Pass them to a provider as its idempotency key.
    pub fn stable_key(&self) -> &str {
        &self.0.identity.stable_key
    }

    /// Declares that any failure from here on may have taken effect: see
    /// [`marks_effect`](super::IdempotencyLayer::marks_effect).
    ///
    /// # Errors
    ///
    /// The request no longer owns its record, so the handler must not proceed.
    pub fn begin_effect(&self) -> Result<(), Stale> {
        self.0.update(|state, _| state.execution.begin_effect())
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("stable_key", &self.stable_key()).finish_non_exhaustive()
    }
}
