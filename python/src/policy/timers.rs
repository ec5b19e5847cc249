//! An ordered map from deadlines to tasks. It is native so that the fast path can update it; Python fires the timers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::cell::GilCell;

const NEVER: u64 = u64::MAX;

#[pyclass(frozen, module = "yanagi._core")]
pub struct TimerMap(GilCell<Timers>);

#[derive(Default)]
struct Timers {
    /// Keyed by deadline and id. Of two equal deadlines the later id, which is the inner attempt's, comes first.
    tasks: BTreeMap<(u64, Reverse<u64>), Py<PyAny>>,
    last_id: u64,
    wakeup_ms: Option<u64>,
}

#[pymethods]
impl TimerMap {
    #[new]
    fn new() -> Self {
        Self(GilCell::new(Timers::default()))
    }

    /// When the event loop will next call `pop_expired`.
    #[getter]
    fn wakeup_ms(&self, py: Python<'_>) -> Option<u64> {
        self.0.borrow(py).wakeup_ms
    }

    #[setter]
    fn set_wakeup_ms(&self, py: Python<'_>, wakeup_ms: Option<u64>) {
        self.0.borrow(py).wakeup_ms = wakeup_ms;
    }

    #[getter]
    fn next_deadline_ms(&self, py: Python<'_>) -> Option<u64> {
        self.0.borrow(py).tasks.keys().next().map(|(deadline_ms, _)| *deadline_ms).filter(|ms| *ms != NEVER)
    }

    /// Whether a wakeup is scheduled no later than `deadline_ms`.
    #[inline]
    pub fn has_wakeup_by(&self, py: Python<'_>, deadline_ms: Option<u64>) -> bool {
        self.0.borrow(py).wakeup_ms.is_some_and(|wakeup_ms| wakeup_ms <= deadline_ms.unwrap_or(NEVER))
    }

    /// Returns the timer's id.
    #[inline]
    pub fn insert(&self, deadline_ms: Option<u64>, task: &Bound<'_, PyAny>) -> u64 {
        let timers = &mut *self.0.borrow(task.py());
        timers.last_id += 1;
        timers.tasks.insert((deadline_ms.unwrap_or(NEVER), Reverse(timers.last_id)), task.clone().unbind());
        timers.last_id
    }

    /// Returns the timer's task, or None if the timer has expired.
    #[inline]
    pub fn remove(&self, py: Python<'_>, deadline_ms: Option<u64>, id: u64) -> Option<Py<PyAny>> {
        self.0.borrow(py).tasks.remove(&(deadline_ms.unwrap_or(NEVER), Reverse(id)))
    }

    /// Removes the first expired timer of each task, and returns those tasks. Later ones remain, because two
    /// cancellations of one task would be delivered as one.
    fn pop_expired(&self, py: Python<'_>, now_ms: u64) -> Vec<Py<PyAny>> {
        let tasks = &mut self.0.borrow(py).tasks;
        let mut seen_tasks = HashSet::new();
        let expired =
            tasks.range(..=(now_ms, Reverse(0))).filter(|(_, task)| seen_tasks.insert(task.as_ptr()));
        let keys: Vec<_> = expired.map(|(key, _)| *key).collect();
        keys.iter().filter_map(|key| tasks.remove(key)).collect()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Some(timers) = self.0.try_borrow_for_traversal(&visit) else { return Ok(()) };
        timers.tasks.values().try_for_each(|task| visit.call(task))
    }

    fn __clear__(&self, py: Python<'_>) {
        let _dropped_after_borrow = std::mem::take(&mut self.0.borrow(py).tasks);
    }
}
