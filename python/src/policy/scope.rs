//! A linked list of scopes, through which deadlines propagate inwards and endings propagate outwards.
//!
//! Python stores the innermost scope in a context variable. A scope is closed instead of being reset there, so a
//! task that outlives it is released from its deadline, and scopes may close in any order and from any context.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use yanagi::{FinishedAttempt, NestedCalls, ResultKind, ScopeKind, UNLIMITED};

use super::engine::Engine;
use crate::cell::GilCell;
use crate::ending::Ending;
use crate::enums::parse_enum;
use crate::global_state::get_ending_serial;
use crate::report::{Report, extract_report};

const NO_DEADLINE: u64 = u64::MAX;

#[pyclass(frozen, subclass, module = "yanagi._core")]
pub struct Scope {
    /// On `ScopeContext::clock`, or on the system clock if that is None.
    deadline_ms: AtomicU64,
    /// The address of the attempt's engine, which its call keeps alive while the scope is open. Zero for a block.
    engine_address: usize,
    attempt: Option<yanagi::Attempt>,
    /// Endings with a higher serial were attached after the scope opened.
    #[pyo3(get)]
    ending_serial: u64,
    state: GilCell<ScopeState>,
}

struct ScopeState {
    parent: Option<Py<Scope>>,
    nested_calls: NestedCalls,
    /// Whether the latest nested call failed and returned its last result, such as a 503 response.
    has_failed_result: bool,
    /// What the attempt was charged, if its policy has a cost limit.
    charge: Option<Py<PyAny>>,
    /// None once the scope is closed, because a context may keep a closed scope alive indefinitely.
    context: Option<ScopeContext>,
}

/// What the code inside a scope can read from it.
#[derive(Default)]
pub struct ScopeContext {
    pub clock: Option<Py<PyAny>>,
    pub request_id: Option<Py<PyString>>,
    /// The address of the attempt's endpoint.
    pub endpoint: Option<Py<PyAny>>,
    /// Set if the attempt sends an HTTP request.
    pub connect_timeout_ms: Option<u32>,
    /// Set for a server's request: returns whether retries must stop because its caller has disconnected.
    pub is_disconnected: Option<Py<PyAny>>,
}

/// Iterates over `scope` and its ancestors, skipping those that are closed.
#[inline]
fn iter_open<'py>(scope: &Bound<'py, Scope>) -> impl Iterator<Item = Bound<'py, Scope>> + use<'py> {
    std::iter::successors(Scope::find_open(scope), |scope| scope.get().find_open_parent(scope.py()))
}

impl Scope {
    #[inline(always)]
    pub fn for_attempt(
        py: Python<'_>,
        engine: &Py<Engine>,
        parent: Option<Py<Self>>,
        attempt: yanagi::Attempt,
        now_ms: u64,
        context: ScopeContext,
    ) -> Self {
        let timeout_ms = Some(attempt.timeout_ms).filter(|timeout_ms| *timeout_ms != UNLIMITED);
        Self {
            deadline_ms: timeout_ms.map_or(NO_DEADLINE, |ms| now_ms.saturating_add(ms.into())).into(),
            engine_address: engine.as_ptr().addr(),
            attempt: Some(attempt),
            ending_serial: get_ending_serial(py),
            state: GilCell::new(ScopeState {
                parent,
                nested_calls: NestedCalls::new(),
                has_failed_result: false,
                charge: None,
                context: Some(context),
            }),
        }
    }

    /// Records the ending of a call that was made within `scope`.
    pub fn handle_call_end(scope: &Bound<'_, Self>, ending: yanagi::Ending) {
        Self::set_failed_result(scope, false);
        iter_open(scope).try_fold(ending, |ending, scope| {
            let kind = if scope.get().attempt.is_some() { ScopeKind::Attempt } else { ScopeKind::Block };
            scope.get().state.borrow(scope.py()).nested_calls.handle_call_end(ending, kind)
        });
    }

    pub fn handle_write_start(scope: &Bound<'_, Self>) {
        iter_open(scope)
            .for_each(|scope| scope.get().state.borrow(scope.py()).nested_calls.handle_write_start());
    }

    pub fn handle_write_end(scope: &Bound<'_, Self>, ending: &yanagi::Ending) {
        iter_open(scope)
            .for_each(|scope| scope.get().state.borrow(scope.py()).nested_calls.handle_write_end(ending));
    }

    /// Whether `scope` is within an attempt under `engine`.
    pub fn has_attempt_of(scope: &Bound<'_, Self>, engine: &Py<Engine>) -> bool {
        iter_open(scope).any(|scope| scope.get().engine_address == engine.as_ptr().addr())
    }

    /// Returns the time until the nearest deadline, or None if any deadline is on a custom clock.
    pub fn compute_remaining_ms(scope: &Bound<'_, Self>, now_ms: u64) -> Option<u32> {
        iter_open(scope).try_fold(UNLIMITED, |remaining_ms, scope| {
            let Some(deadline_ms) = scope.get().deadline_ms() else { return Some(remaining_ms) };
            let own_remaining_ms = deadline_ms.saturating_sub(now_ms).min((UNLIMITED - 1).into()) as u32;
            scope.get().clock(scope.py()).is_none().then_some(remaining_ms.min(own_remaining_ms))
        })
    }

    /// Returns `scope` if it is open, or else its innermost open ancestor.
    #[inline]
    pub fn find_open<'py>(scope: &Bound<'py, Self>) -> Option<Bound<'py, Self>> {
        let is_open = scope.get().state.borrow(scope.py()).context.is_some();
        if is_open { Some(scope.clone()) } else { scope.get().find_open_parent(scope.py()) }
    }

    /// Unlinks closed ancestors on the way, so that a chain of tasks does not accumulate them.
    fn find_open_parent<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Self>> {
        loop {
            let parent = self.state.borrow(py).parent.as_ref()?.bind(py).clone();
            let parent_state = parent.get().state.borrow(py);
            if parent_state.context.is_some() {
                drop(parent_state);
                return Some(parent);
            }
            self.state.borrow(py).parent = parent_state.parent.as_ref().map(|scope| scope.clone_ref(py));
        }
    }

    fn read_context<T>(&self, py: Python<'_>, read: impl FnOnce(&ScopeContext) -> Option<T>) -> Option<T> {
        self.state.borrow(py).context.as_ref().and_then(read)
    }
}

#[pymethods]
impl Scope {
    /// Opens a block scope: a deadline, a server's request or an idempotent handler.
    #[new]
    #[pyo3(signature = (parent, request_id, deadline_ms=None, clock=None, is_disconnected=None))]
    fn new(
        py: Python<'_>,
        parent: Option<&Bound<'_, Self>>,
        request_id: Option<Py<PyString>>,
        deadline_ms: Option<u64>,
        clock: Option<Py<PyAny>>,
        is_disconnected: Option<Py<PyAny>>,
    ) -> Self {
        // Traversing the ancestors unlinks the closed ones.
        let parent = parent.and_then(|parent| iter_open(parent).reduce(|innermost, _| innermost));
        let context = Some(ScopeContext { clock, request_id, is_disconnected, ..ScopeContext::default() });
        let state = ScopeState {
            parent: parent.map(Bound::unbind),
            nested_calls: NestedCalls::new(),
            has_failed_result: false,
            charge: None,
            context,
        };
        Self {
            deadline_ms: deadline_ms.unwrap_or(NO_DEADLINE).into(),
            engine_address: 0,
            attempt: None,
            ending_serial: get_ending_serial(py),
            state: GilCell::new(state),
        }
    }

    #[inline]
    pub fn close(&self, py: Python<'_>) {
        let _dropped_after_borrow = self.state.borrow(py).context.take();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_error))]
    fn __exit__(&self, py: Python<'_>, _error: &Bound<'_, PyTuple>) {
        self.close(py);
    }

    /// Returns this scope if it is open, or else its innermost open ancestor.
    #[pyo3(name = "find_open")]
    fn find_open_scope<'py>(this: &Bound<'py, Self>) -> Option<Bound<'py, Self>> {
        Self::find_open(this)
    }

    /// Opens another scope of this scope's attempt, for one read of its stream.
    fn reopen(
        &self,
        parent: Option<&Bound<'_, Self>>,
        timeout_ms: Option<u32>,
        now_ms: u64,
        clock: Option<Py<PyAny>>,
        request_id: Option<Py<PyString>>,
        endpoint: &Bound<'_, PyAny>,
    ) -> Self {
        let deadline_ms = timeout_ms.map(|ms| now_ms.saturating_add(ms.into()));
        let mut scope = Self::new(endpoint.py(), parent, request_id, deadline_ms, clock, None);
        (scope.engine_address, scope.attempt) = (self.engine_address, self.attempt);
        scope.set_charge(endpoint.py(), self.charge(endpoint.py()));
        if let Some(attempt) = &mut scope.attempt {
            attempt.timeout_ms = timeout_ms.unwrap_or(UNLIMITED);
        }
        if let Some(context) = &mut scope.state.borrow(endpoint.py()).context {
            context.endpoint = Some(endpoint.clone().unbind());
        }
        scope
    }

    /// Records in the enclosing attempt whether the latest nested call returned a failed result.
    fn set_failed_result(this: &Bound<'_, Self>, has_failed_result: bool) {
        if let Some(attempt) = Self::find_attempt(this) {
            attempt.get().state.borrow(this.py()).has_failed_result = has_failed_result;
        }
    }

    fn find_attempt<'py>(this: &Bound<'py, Self>) -> Option<Bound<'py, Self>> {
        iter_open(this).find(|scope| scope.get().attempt.is_some())
    }

    #[getter]
    fn charge(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.state.borrow(py).charge.as_ref().map(|charge| charge.clone_ref(py))
    }

    fn set_charge(&self, py: Python<'_>, charge: Option<Py<PyAny>>) {
        let _dropped_after_borrow = std::mem::replace(&mut self.state.borrow(py).charge, charge);
    }

    fn find_charge(this: &Bound<'_, Self>) -> Option<Py<PyAny>> {
        iter_open(this).find_map(|scope| scope.get().charge(this.py()))
    }

    fn find_request_id(this: &Bound<'_, Self>) -> Option<Py<PyString>> {
        let py = this.py();
        iter_open(this).find_map(|scope| {
            scope.get().read_context(py, |context| Some(context.request_id.as_ref()?.clone_ref(py)))
        })
    }

    fn find_connect_timeout_ms(this: &Bound<'_, Self>) -> Option<u32> {
        iter_open(this)
            .find_map(|scope| scope.get().read_context(this.py(), |context| context.connect_timeout_ms))
    }

    /// Returns the `is_disconnected` of the innermost request to a server.
    fn find_disconnect_check(this: &Bound<'_, Self>) -> Option<Py<PyAny>> {
        let py = this.py();
        iter_open(this).find_map(|scope| {
            scope.get().read_context(py, |context| Some(context.is_disconnected.as_ref()?.clone_ref(py)))
        })
    }

    /// Records `ending` as that of a call that was made within this scope.
    fn record_ending(this: &Bound<'_, Self>, ending: &Ending) {
        Self::handle_call_end(this, ending.ending);
    }

    #[getter]
    #[inline]
    pub fn deadline_ms(&self) -> Option<u64> {
        Some(self.deadline_ms.load(Relaxed)).filter(|deadline_ms| *deadline_ms != NO_DEADLINE)
    }

    /// Returns whether `deadline_ms` is later than the previous deadline.
    fn extend_deadline(&self, deadline_ms: u64) -> bool {
        self.deadline_ms.fetch_max(deadline_ms, Relaxed) < deadline_ms
    }

    /// Returns the clock and the deadline of each open scope that has a deadline.
    fn list_deadlines(this: &Bound<'_, Self>) -> Vec<(Option<Py<PyAny>>, u64)> {
        iter_open(this)
            .filter_map(|scope| {
                scope.get().deadline_ms().map(|deadline_ms| (scope.get().clock(this.py()), deadline_ms))
            })
            .collect()
    }

    #[getter]
    fn clock(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.read_context(py, |context| Some(context.clock.as_ref()?.clone_ref(py)))
    }

    #[getter]
    fn endpoint(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.read_context(py, |context| Some(context.endpoint.as_ref()?.clone_ref(py)))
    }

    #[getter]
    fn endpoint_index(&self) -> Option<u8> {
        self.attempt?.endpoint
    }

    #[getter]
    fn attempt_number(&self) -> u32 {
        self.attempt.map_or(0, |attempt| attempt.number)
    }

    #[getter]
    fn attempt_timeout_ms(&self) -> Option<u32> {
        Some(self.attempt?.timeout_ms).filter(|timeout_ms| *timeout_ms != UNLIMITED)
    }

    /// The ending of the latest call that failed within the scope, with the flags of all that failed.
    #[getter]
    fn nested_ending(&self, py: Python<'_>) -> Option<Ending> {
        self.state.borrow(py).nested_calls.ending().map(Ending::from)
    }

    /// The core's record of the calls within the scope that are not idempotent.
    #[getter]
    fn write_state(&self, py: Python<'_>) -> u32 {
        self.state.borrow(py).nested_calls.write_state()
    }

    /// Classifies this scope's attempt. The parameters are the fields of the core's `FinishedAttempt`, and `listed`
    /// also has `listed_broadly`.
    fn classify_attempt(
        this: &Bound<'_, Self>,
        kind: &str,
        classifier_report: Option<&Bound<'_, PyAny>>,
        listed: (bool, bool),
        expired: bool,
        single_use: bool,
        cause: Option<&Ending>,
    ) -> PyResult<Report> {
        let mut attempt = FinishedAttempt::new(parse_enum!(ResultKind, "kind", kind)?);
        attempt.classifier_report = classifier_report.map(extract_report).transpose()?;
        (attempt.listed, attempt.listed_broadly) = listed;
        (attempt.expired, attempt.single_use) = (expired, single_use);
        let state = this.get().state.borrow(this.py());
        // An error that is raised for a failed result, as in `if not response.ok: raise`, does not refer to it.
        let failed_result = state.nested_calls.ending().filter(|_| state.has_failed_result);
        (attempt.cause, attempt.nested_calls) =
            (cause.map(|cause| cause.ending).or(failed_result), state.nested_calls);
        Ok(Report(attempt.classify()))
    }
}
