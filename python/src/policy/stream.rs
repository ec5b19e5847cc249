//! Converts the core's `Stream`.

use pyo3::prelude::*;
use yanagi::UNLIMITED;

use super::{CallOptions, Engine};
use crate::ending::Ending;
use crate::report::extract_report;

#[pyclass(frozen, module = "yanagi._core")]
pub struct Stream {
    engine: Py<Engine>,
    stream: yanagi::Stream,
}

#[pymethods]
impl Stream {
    #[new]
    fn new(engine: Py<Engine>, options: &CallOptions, attempt_count: u32) -> Self {
        Self { engine, stream: yanagi::Stream::new(attempt_count, options.0.idempotent) }
    }

    fn compute_item_timeout_ms(&self, py: Python<'_>, caller_remaining_ms: Option<u32>) -> Option<u32> {
        let state = self.engine.get().borrow_state(py);
        let caller_ms = caller_remaining_ms.unwrap_or(UNLIMITED);
        Some(yanagi::Stream::compute_item_timeout(state.policy.config(), caller_ms))
            .filter(|ms| *ms != UNLIMITED)
    }

    fn fail(
        &self,
        report: &Bound<'_, PyAny>,
        caller_remaining_ms: Option<u32>,
        now_ms: u64,
    ) -> PyResult<Ending> {
        let (py, report) = (report.py(), extract_report(report)?);
        let mut state = self.engine.get().borrow_state(py);
        let ending =
            state.policy.fail_stream(self.stream, report, caller_remaining_ms.unwrap_or(UNLIMITED), now_ms);
        state.collect_events();
        Ok(ending.into())
    }
}
