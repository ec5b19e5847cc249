//! Runs a call whose first attempt succeeds with two native methods and one allocation.
//!
//! Python uses it for a policy with no listener, endpoint or custom clock. Any call that is not rejected
//! outright and needs more than `start` and `try_succeed` is converted to a [`Call`], and continues in the general
//! loop.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{PyTraverseError, PyVisit};
use yanagi::{CallOptions, Outcome, Step, UNLIMITED, host};

use super::call::{Call, CallState};
use super::engine::Engine;
use super::scope::{Scope, ScopeContext};
use super::timers::TimerMap;
use crate::cell::{GilCell, StateLock};
use crate::ending::Ending;
use crate::global_state::has_default_clock;

#[pyfunction]
#[inline]
pub fn is_awaitable(value: &Bound<'_, PyAny>) -> bool {
    // SAFETY: `value` keeps its type alive, and the slot is only compared with null.
    !unsafe { pyo3::ffi::PyType_GetSlot(value.get_type_ptr(), pyo3::ffi::Py_am_await) }.is_null()
}

/// Whether the engine can advance a call without Python, which reads custom clocks, wakes queued calls and
/// tracks charges.
#[inline(always)]
fn can_use_fast_path(py: Python<'_>, engine: &Engine) -> bool {
    let state = engine.borrow_state(py);
    !has_default_clock(py)
        && state.queued_calls.is_empty()
        && state.events.is_empty()
        && state.policy.config().rate_cost_limit() == UNLIMITED
}

/// With no queued call, the only events are breaker changes, and there is no listener for them.
#[inline(always)]
fn discard_events(py: Python<'_>, engine: &Engine) {
    engine.borrow_state(py).events.clear();
}

#[pyclass(frozen, module = "yanagi._core")]
pub struct FastPath {
    engine: Py<Engine>,
    options: CallOptions,
    /// Lists of callbacks that only the general loop calls. The fast path applies while all of them are empty.
    callback_lists: [Py<PyList>; 3],
}

#[pymethods]
impl FastPath {
    #[new]
    fn new(engine: Py<Engine>, options: &super::CallOptions, callback_lists: [Py<PyList>; 3]) -> Self {
        Self { engine, options: options.0, callback_lists }
    }

    /// Starts a call within `scope`. Returns a `FirstAttempt` if it can run now, an `Ending` if it is rejected
    /// and has no fallback, a `Call` if the general loop must continue it, or None, without starting it, if the fast
    /// path does not apply.
    #[pyo3(signature = (scope, /))]
    fn start(&self, py: Python<'_>, scope: Option<&Bound<'_, Scope>>) -> PyResult<Py<PyAny>> {
        self.start_call(py, scope, None)
    }

    /// Like `start`, and also inserts a timer for `task` into `timers` if it returns a `FirstAttempt`.
    #[pyo3(signature = (scope, timers, task, /))]
    fn start_async(
        &self,
        scope: Option<&Bound<'_, Scope>>,
        timers: &Bound<'_, TimerMap>,
        task: &Bound<'_, PyAny>,
    ) -> PyResult<Py<PyAny>> {
        let py = task.py();
        if task.is_none() || self.engine.get().borrow_state(py).policy.config().hedge() {
            return Ok(py.None());
        }
        self.start_call(py, scope, Some((timers.get(), task)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.callback_lists.iter().try_for_each(|list| visit.call(list))
    }
}

impl FastPath {
    #[inline(always)]
    fn start_call(
        &self,
        py: Python<'_>,
        scope: Option<&Bound<'_, Scope>>,
        timer: Option<(&TimerMap, &Bound<'_, PyAny>)>,
    ) -> PyResult<Py<PyAny>> {
        let has_callback = self.callback_lists.iter().any(|list| !list.bind(py).is_empty());
        // A queued call must have its id before another thread can wake it.
        let _lock = StateLock::acquire(py);
        if has_callback || !can_use_fast_path(py, self.engine.get()) {
            return Ok(py.None());
        }
        let parent = scope.and_then(Scope::find_open);
        // The coarse clock lags, which would fire a timer early or extend an inherited deadline.
        let now_ms = if timer.is_some() || parent.is_some() { host::now_ms() } else { host::coarse_now_ms() };
        let remaining_ms =
            parent.as_ref().map_or(Some(UNLIMITED), |parent| Scope::compute_remaining_ms(parent, now_ms));
        let Some(remaining_ms) = remaining_ms else { return Ok(py.None()) };

        let mut state = CallState::new(self.engine.clone_ref(py), true);
        let options =
            self.options.asynchronous(timer.is_some()).deadline(self.options.deadline_ms.min(remaining_ms));
        state.start(py, parent.as_ref(), options, now_ms);
        if let Step::Attempt(attempt) = state.step {
            let scope = Scope::for_attempt(
                py,
                &self.engine,
                parent.map(Bound::unbind),
                attempt,
                now_ms,
                ScopeContext::default(),
            );
            let deadline_ms = scope.deadline_ms();
            if timer.is_none_or(|(timers, _)| timers.has_wakeup_by(py, deadline_ms)) {
                let timer_id = timer.map_or(0, |(timers, task)| timers.insert(deadline_ms, task));
                let first_attempt = FirstAttempt { call: GilCell::new(Some(state)), timer_id };
                return Ok(
                    Py::new(py, PyClassInitializer::from(scope).add_subclass(first_attempt))?.into_any()
                );
            }
        } else if let (Step::End(ending), false) = (state.step, options.has_fallback) {
            discard_events(py, self.engine.get());
            return Ok(Py::new(py, Ending::from(ending))?.into_any());
        }
        Ok(Py::new(py, Call::from_state(py, state))?.into_any())
    }
}

/// The scope of a call's first attempt. It owns the call until it succeeds or `take_call` is called.
#[pyclass(frozen, extends = Scope, module = "yanagi._core")]
pub struct FirstAttempt {
    call: GilCell<Option<CallState>>,
    #[pyo3(get)]
    timer_id: u64,
}

#[pymethods]
impl FirstAttempt {
    /// Ends the call with a success. Returns False, and changes nothing, if `result` is awaitable or the fast path
    /// no longer applies.
    #[pyo3(signature = (result, /))]
    fn try_succeed(this: &Bound<'_, Self>, result: &Bound<'_, PyAny>) -> bool {
        Self::try_report_success(this, || !is_awaitable(result))
    }

    /// Stops the timer and ends the call with a success. Returns False, and changes nothing, if the timer has
    /// expired or the fast path no longer applies.
    #[pyo3(signature = (timers, /))]
    fn try_succeed_async(this: &Bound<'_, Self>, timers: &Bound<'_, TimerMap>) -> bool {
        let deadline_ms = this.as_super().get().deadline_ms();
        Self::try_report_success(this, || {
            timers.get().remove(this.py(), deadline_ms, this.get().timer_id).is_some()
        })
    }

    /// Transfers the call to the general loop. This object remains the scope of the attempt.
    fn take_call(&self, py: Python<'_>) -> PyResult<Call> {
        let state = self.call.borrow(py).take();
        let state =
            state.ok_or_else(|| PyRuntimeError::new_err("take_call() was called after the call ended"))?;
        Ok(Call::from_state(py, state))
    }
}

impl FirstAttempt {
    /// The references that this drops during the borrow are to a running task, an engine and scopes, so no
    /// finalizer runs.
    #[inline(always)]
    fn try_report_success(this: &Bound<'_, Self>, last_check: impl FnOnce() -> bool) -> bool {
        let py = this.py();
        let mut slot = this.get().call.borrow(py);
        let Some(state) = slot.as_mut() else { return false };
        if !(can_use_fast_path(py, state.engine.get()) && last_check()) {
            return false;
        }
        let now_ms = host::coarse_now_ms();
        state.advance(py, now_ms, |policy, call| policy.report(call, 1, Outcome::Success.into(), now_ms));
        discard_events(py, state.engine.get());
        *slot = None;
        this.as_super().get().close(py);
        true
    }
}
