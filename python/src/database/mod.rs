//! `yanagi._core.database`.

mod transaction;

use pyo3::prelude::*;
use yanagi::{UNLIMITED, database};

pub fn add_members(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<transaction::Pool>()?;
    module.add_class::<transaction::Transaction>()?;
    module.add_function(wrap_pyfunction!(compute_connect_timeout_seconds, module)?)?;
    module.add_function(wrap_pyfunction!(resolve_connect_code, module)?)
}

/// Drivers take whole seconds, and treat zero as no limit.
#[pyfunction]
fn compute_connect_timeout_seconds(remaining_ms: Option<u32>) -> u32 {
    database::limit_connect_timeout(remaining_ms.unwrap_or(UNLIMITED)).div_ceil(1000).max(1)
}

#[pyfunction]
fn resolve_connect_code(code: &str, message: &str) -> String {
    database::resolve_connect_code(code, message).into()
}
