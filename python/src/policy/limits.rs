//! Converts a call's cost and limit key.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyString};
use yanagi::UNLIMITED;
use yanagi::components::LimitKey;

#[pyclass(frozen, module = "yanagi._core")]
pub struct CallLimits(pub yanagi::CallLimits);

#[pymethods]
impl CallLimits {
    #[new]
    fn new(cost: Option<&Bound<'_, PyAny>>, limit_key: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let cost = cost.map_or(Ok(yanagi::CallLimits::DEFAULT.cost()), extract_cost)?;
        Ok(Self(yanagi::CallLimits::new(cost, limit_key.map(extract_limit_key).transpose()?)))
    }

    #[getter]
    fn cost(&self) -> u32 {
        self.0.cost()
    }

    /// The digest of the limit key.
    #[getter]
    fn key(&self) -> Option<u64> {
        self.0.key().map(|key| key.0)
    }
}

/// Returns `cost` rounded up.
#[pyfunction]
pub fn extract_cost(cost: &Bound<'_, PyAny>) -> PyResult<u32> {
    let Some(number) = cost.extract::<f64>().ok().filter(|_| !cost.is_instance_of::<PyBool>()) else {
        return Err(PyTypeError::new_err(format!(
            "cost: expected a number, not {}",
            cost.get_type().name()?
        )));
    };
    if !(number >= 0.0 && number.is_finite()) {
        return Err(PyValueError::new_err(format!(
            "cost: expected a finite number of at least 0, not {number}"
        )));
    }
    Ok((number.ceil() as u32).min(UNLIMITED - 1))
}

/// The message omits the key, which may be a credential.
fn extract_limit_key(key: &Bound<'_, PyAny>) -> PyResult<LimitKey> {
    if let Ok(text) = key.cast::<PyString>() {
        return Ok(LimitKey::from_text(&text.to_string_lossy()));
    }
    if key.is_instance_of::<PyInt>() && !key.is_instance_of::<PyBool>() {
        // `str` of an `IntEnum` is its name before Python 3.11.
        return Ok(LimitKey::from_text(&key.call_method0("__int__")?.str()?.to_string_lossy()));
    }
    Err(PyTypeError::new_err(format!("limit_key: expected a str or an int, not {}", key.get_type().name()?)))
}
