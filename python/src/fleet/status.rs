//! Reads a fleet's records, for `yanagi breaker`.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use yanagi::fleet::{Directory, FormatError, Identity, Status};

fn to_value_error(error: FormatError) -> PyErr {
    PyValueError::new_err(error.to_string())
}

#[pyfunction]
pub fn compute_record_key(name: &str, origin: Option<&str>) -> [u8; 32] {
    Identity { origin, ..Identity::new(name) }.compute_key()
}

#[pyfunction]
pub fn compute_directory_key(name: &str) -> [u8; 32] {
    Identity::new(name).compute_directory_key()
}

#[pyfunction]
pub fn decode_origins(value: &[u8]) -> PyResult<Vec<&str>> {
    Ok(Directory::decode(value).map_err(to_value_error)?.list_origins().collect())
}

#[pyfunction]
pub fn decode_status<'py>(py: Python<'py>, value: &[u8], store_now_ms: u64) -> PyResult<Bound<'py, PyDict>> {
    let status = Status::decode(Some(value), store_now_ms).map_err(to_value_error)?;
    let fields = PyDict::new(py);
    fields.set_item("state", status.state.name())?;
    fields.set_item("held_open", status.is_held_open)?;
    fields.set_item("open_for", status.open_ms)?;
    fields.set_item("openings", status.opening_count)?;
    fields.set_item("probes", status.probe_count)?;
    fields.set_item("paused_for", status.pause_ms)?;
    let rate = status.rate.map(|rate| {
        let fields = PyDict::new(py);
        fields.set_item("limit", rate.limit)?;
        fields.set_item("per", rate.per_ms)?;
        fields.set_item("used", rate.used)?;
        fields.set_item("cost_limit", rate.cost_limit)?;
        fields.set_item("used_cost", rate.used_cost)?;
        fields.set_item("processes", rate.process_count).map(|()| fields)
    });
    fields.set_item("rate", rate.transpose()?)?;
    Ok(fields)
}
