//! Conversions for health checks and metrics.

use pyo3::prelude::*;
use yanagi::Reason;

use crate::policy::Engine;

#[pyfunction]
pub fn is_healthy(py: Python<'_>, engine: &Engine, now_ms: u64) -> bool {
    engine.borrow_state(py).policy.is_healthy(now_ms)
}

#[pyfunction]
pub fn list_reasons() -> &'static [&'static str] {
    Reason::NAMES
}
