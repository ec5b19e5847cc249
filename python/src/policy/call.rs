//! One call: each method passes an input to the core and returns the next step.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use yanagi::{Cause, Ending, Hedges, Overlap, Reason, UNLIMITED, Wait};

use super::engine::{CorePolicy, Engine};
use super::limits::CallLimits;
use super::options::CallOptions;
use super::scope::{Scope, ScopeContext};
use super::step::Step;
use crate::cell::GilCell;
use crate::report::extract_report;

/// Storage for overlapping attempts, allocated only for a call that may be hedged.
#[derive(Default)]
pub struct HedgeStorage(Option<Box<Hedges>>);

impl Overlap for HedgeStorage {
    #[inline]
    fn hedges(&mut self) -> Option<&mut Hedges> {
        self.0.as_deref_mut()
    }
}

pub struct CallState {
    pub engine: Py<Engine>,
    /// The scope that encloses the call.
    pub parent: Option<Py<Scope>>,
    pub step: yanagi::Step,
    /// When `step` was returned.
    pub now_ms: u64,
    /// Identifies the call in a wake event. It is 0 until Python drives the call.
    id: u64,
    /// Dropping the call cancels it. Otherwise its permit is released when its lease expires.
    is_guarded: bool,
    /// The enclosing scopes count it as a write in progress.
    is_active_write: bool,
    call: yanagi::Call<HedgeStorage>,
    limits: yanagi::CallLimits,
}

impl CallState {
    #[inline(always)]
    pub fn new(engine: Py<Engine>, is_guarded: bool) -> Self {
        let step = yanagi::Step::End(Ending::new(Reason::Misuse, 0));
        let (call, limits) = (yanagi::Call::default(), yanagi::CallLimits::DEFAULT);
        Self {
            engine,
            parent: None,
            step,
            now_ms: 0,
            id: 0,
            is_guarded,
            is_active_write: false,
            call,
            limits,
        }
    }

    /// Starts the call within `parent`, which must be open.
    #[inline(always)]
    pub fn start(
        &mut self,
        py: Python<'_>,
        parent: Option<&Bound<'_, Scope>>,
        mut options: yanagi::CallOptions,
        now_ms: u64,
    ) {
        if let Some(parent) = parent {
            options.reentrant |= Scope::has_attempt_of(parent, &self.engine);
            if !options.idempotent && !self.is_active_write {
                self.is_active_write = true;
                Scope::handle_write_start(parent);
            }
        }
        self.parent = parent.map(|parent| parent.clone().unbind());
        let options = options.guarded(self.is_guarded);
        self.advance(py, now_ms, |policy, call| policy.start(call, options, now_ms));
    }

    #[inline(always)]
    pub fn advance(
        &mut self,
        py: Python<'_>,
        now_ms: u64,
        input: impl FnOnce(&mut CorePolicy, &mut yanagi::Call<HedgeStorage>) -> yanagi::Step,
    ) {
        let mut state = self.engine.get().borrow_state(py);
        if !state.queued_calls.is_empty() && self.call.is_running() {
            state.queued_calls.remove(&self.call.permit());
        }
        self.step = state.policy.advance_call(&mut self.call, &mut self.limits, now_ms, input);
        self.now_ms = now_ms;
        if self.is_queue_step() {
            state.queued_calls.insert(self.call.permit(), self.id);
        }
        state.collect_events();
        drop(state);
        if let (Some(parent), yanagi::Step::End(ending)) = (&self.parent, self.step) {
            if std::mem::take(&mut self.is_active_write) {
                Scope::handle_write_end(parent.bind(py), &ending);
            }
            Scope::handle_call_end(parent.bind(py), ending);
        }
    }

    #[inline]
    fn is_queue_step(&self) -> bool {
        matches!(self.step, yanagi::Step::Wait(Wait { cause: Cause::Queue, .. }))
    }

    #[cold]
    fn release(&mut self, py: Python<'_>) {
        if self.is_guarded {
            let now_ms = self.now_ms;
            self.advance(py, now_ms, |policy, call| policy.cancel(call, now_ms));
        } else {
            self.engine.get().borrow_state(py).queued_calls.remove(&self.call.permit());
        }
    }
}

impl Drop for CallState {
    /// The Python loops cancel their calls, but a signal handler can raise between any two of their statements.
    #[inline]
    fn drop(&mut self) {
        if self.call.is_running() {
            Python::attach(|py| self.release(py));
        }
    }
}

#[pyclass(frozen, module = "yanagi._core")]
pub struct Call(GilCell<CallState>);

impl Call {
    pub fn from_state(py: Python<'_>, mut state: CallState) -> Self {
        static LAST_ID: GilCell<u64> = GilCell::new(0);
        let mut last_id = LAST_ID.borrow(py);
        *last_id += 1;
        state.id = *last_id;
        if state.is_queue_step() {
            state.engine.get().borrow_state(py).queued_calls.insert(state.call.permit(), state.id);
        }
        Self(GilCell::new(state))
    }

    fn advance(
        &self,
        py: Python<'_>,
        now_ms: u64,
        input: impl FnOnce(&mut CorePolicy, &mut yanagi::Call<HedgeStorage>) -> yanagi::Step,
    ) -> Step {
        let mut state = self.0.borrow(py);
        state.advance(py, now_ms, input);
        Step(state.step)
    }
}

#[pymethods]
impl Call {
    #[new]
    fn new(py: Python<'_>, engine: Py<Engine>, is_guarded: bool) -> Self {
        Self::from_state(py, CallState::new(engine, is_guarded))
    }

    /// Sets the cost and limit key for the next `start`.
    fn set_limits(&self, py: Python<'_>, limits: &CallLimits) -> PyResult<()> {
        let mut state = self.0.borrow(py);
        let config = *state.engine.get().borrow_state(py).policy.config();
        if !limits.0.can_fit(&config) {
            let (cost, limit) = (limits.0.cost(), config.rate_cost_limit());
            return Err(PyValueError::new_err(format!(
                "cost: {cost} can never fit in rate.cost_limit, which is {limit}"
            )));
        }
        state.limits = limits.0;
        Ok(())
    }

    fn start(
        &self,
        options: &Bound<'_, CallOptions>,
        parent: Option<&Bound<'_, Scope>>,
        asynchronous: bool,
        deadline_ms: Option<u32>,
        overlap: bool,
        now_ms: u64,
    ) -> Step {
        let (py, parent) = (options.py(), parent.and_then(Scope::find_open));
        let options = options.get().0.asynchronous(asynchronous);
        let options = options.deadline(options.deadline_ms.min(deadline_ms.unwrap_or(UNLIMITED)));
        let mut state = self.0.borrow(py);
        state.call.overlap = HedgeStorage(overlap.then(Box::default));
        state.start(py, parent.as_ref(), options, now_ms);
        Step(state.step)
    }

    fn report(&self, attempt: u32, outcome: &Bound<'_, PyAny>, now_ms: u64) -> PyResult<Step> {
        let report = extract_report(outcome)?;
        Ok(self.advance(outcome.py(), now_ms, |policy, call| policy.report(call, attempt, report, now_ms)))
    }

    fn resume(&self, py: Python<'_>, now_ms: u64) -> Step {
        self.advance(py, now_ms, |policy, call| policy.resume(call, now_ms))
    }

    fn cancel(&self, py: Python<'_>, now_ms: u64) -> Step {
        self.advance(py, now_ms, |policy, call| policy.cancel(call, now_ms))
    }

    /// Releases the permit of an ended call that was started with `keeps_permit`.
    fn release_permit(&self, py: Python<'_>) {
        let state = self.0.borrow(py);
        if !state.call.is_running() {
            let mut engine_state = state.engine.get().borrow_state(py);
            let (key, permit) = (state.limits.key(), state.call.permit());
            engine_state.policy.with_limit_key(key, state.now_ms, |policy| policy.release_permit(permit));
            engine_state.collect_events();
        }
    }

    /// Opens the scope of the attempt that the current step allows.
    fn open_attempt_scope(
        &self,
        py: Python<'_>,
        clock: Option<Py<PyAny>>,
        request_id: Option<Py<PyString>>,
        endpoint: Option<Py<PyAny>>,
        connect_timeout_ms: Option<u32>,
    ) -> PyResult<Scope> {
        let state = self.0.borrow(py);
        let yanagi::Step::Attempt(attempt) = state.step else {
            return Err(PyRuntimeError::new_err(format!("expected an attempt step, got {:?}", state.step)));
        };
        let context = ScopeContext { clock, request_id, endpoint, connect_timeout_ms, is_disconnected: None };
        let parent = state.parent.as_ref().map(|parent| parent.clone_ref(py));
        Ok(Scope::for_attempt(py, &state.engine, parent, attempt, state.now_ms, context))
    }

    #[getter]
    fn id(&self, py: Python<'_>) -> u64 {
        self.0.borrow(py).id
    }

    #[getter]
    fn parent(&self, py: Python<'_>) -> Option<Py<Scope>> {
        self.0.borrow(py).parent.as_ref().map(|parent| parent.clone_ref(py))
    }

    #[getter]
    fn step(&self, py: Python<'_>) -> Step {
        Step(self.0.borrow(py).step)
    }

    #[getter]
    fn step_time_ms(&self, py: Python<'_>) -> u64 {
        self.0.borrow(py).now_ms
    }

    #[getter]
    fn attempt_count(&self, py: Python<'_>) -> u32 {
        self.0.borrow(py).call.attempts()
    }

    #[getter]
    fn is_running(&self, py: Python<'_>) -> bool {
        self.0.borrow(py).call.is_running()
    }

    /// Whether the call is in the concurrency queue and has not been woken.
    #[getter]
    fn is_queued(&self, py: Python<'_>) -> bool {
        let state = self.0.borrow(py);
        state.engine.get().borrow_state(py).queued_calls.get(&state.call.permit()) == Some(&state.id)
    }
}
