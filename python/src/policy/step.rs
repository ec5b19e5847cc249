//! Converts the core's `Step`.

use pyo3::prelude::*;

use crate::duration::to_seconds;
use crate::ending::Ending;

/// The next action for a call. A field that does not apply to its `kind` is None.
#[pyclass(frozen, module = "yanagi._core")]
pub struct Step(pub yanagi::Step);

impl Step {
    fn as_attempt(&self) -> Option<yanagi::Attempt> {
        if let yanagi::Step::Attempt(attempt) = self.0 { Some(attempt) } else { None }
    }

    fn as_wait(&self) -> Option<yanagi::Wait> {
        if let yanagi::Step::Wait(wait) = self.0 { Some(wait) } else { None }
    }
}

#[pymethods]
impl Step {
    #[getter]
    fn kind<'py>(&self, py: Python<'py>) -> &Bound<'py, pyo3::types::PyString> {
        match self.0 {
            yanagi::Step::Attempt(_) => pyo3::intern!(py, "attempt"),
            yanagi::Step::Wait(_) => pyo3::intern!(py, "wait"),
            yanagi::Step::End(_) => pyo3::intern!(py, "end"),
        }
    }

    /// The attempt's number, or 0.
    #[getter]
    fn attempt(&self) -> u32 {
        self.as_attempt().map_or(0, |attempt| attempt.number)
    }

    #[getter]
    fn timeout(&self) -> Option<f64> {
        to_seconds(self.as_attempt()?.timeout_ms)
    }

    #[getter]
    fn endpoint_index(&self) -> Option<u8> {
        self.as_attempt()?.endpoint
    }

    #[getter]
    fn hedge_after(&self) -> Option<f64> {
        to_seconds(self.as_attempt()?.hedge_after_ms?)
    }

    #[getter]
    fn delay(&self) -> Option<f64> {
        to_seconds(self.as_wait()?.ms)
    }

    #[getter]
    fn cause(&self) -> Option<&'static str> {
        Some(self.as_wait()?.cause.name())
    }

    #[getter]
    fn ending(&self) -> Option<Ending> {
        if let yanagi::Step::End(ending) = self.0 { Some(ending.into()) } else { None }
    }
}
