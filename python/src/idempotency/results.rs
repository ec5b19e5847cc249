//! Copies JSON results, so that a caller cannot mutate the value that later calls replay.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};
use yanagi::idempotency::durable::MAX_JSON_DEPTH;

/// Returns a deep copy of bytes or of a value that has only the types of parsed JSON, and otherwise `NotImplemented`.
#[pyfunction]
pub fn copy_plain_result<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if value.is_exact_instance_of::<PyBytes>() {
        return Ok(value.clone());
    }
    Ok(copy_json(value, 0)?.unwrap_or_else(|| value.py().NotImplemented().into_bound(value.py())))
}

/// Returns the size in bytes of a value that `copy_plain_result` can copy, and otherwise `None`.
#[pyfunction]
pub fn measure_plain_result(value: &Bound<'_, PyAny>) -> Option<u64> {
    measure_json(value, 0)
}

fn measure_json(value: &Bound<'_, PyAny>, depth: usize) -> Option<u64> {
    let measure_child = |child: Bound<'_, PyAny>| measure_json(&child, depth + 1);
    let children_size = if is_scalar(value) || value.is_exact_instance_of::<PyBytes>() {
        0
    } else if depth > MAX_JSON_DEPTH {
        return None;
    } else if let Ok(members) = value.cast_exact::<PyDict>() {
        members.iter().flat_map(<[_; 2]>::from).map(measure_child).sum::<Option<u64>>()?
    } else {
        value.cast_exact::<PyList>().ok()?.iter().map(measure_child).sum::<Option<u64>>()?
    };
    let own_size: u64 = value.call_method0(intern!(value.py(), "__sizeof__")).ok()?.extract().ok()?;
    Some(own_size + children_size)
}

fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    value.is_exact_instance_of::<PyString>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_none()
}

fn copy_json<'py>(value: &Bound<'py, PyAny>, depth: usize) -> PyResult<Option<Bound<'py, PyAny>>> {
    if is_scalar(value) {
        Ok(Some(value.clone()))
    } else if depth > MAX_JSON_DEPTH {
        Ok(None)
    } else if let Ok(members) = value.cast_exact::<PyDict>() {
        // Keys of other types could run their `__eq__` while the dict is copied.
        if !members.iter().all(|(name, _)| name.is_exact_instance_of::<PyString>()) {
            return Ok(None);
        }
        let copied = members.copy()?;
        for (name, member) in copied.iter().filter(|(_, member)| !is_scalar(member)) {
            let Some(member) = copy_json(&member, depth + 1)? else { return Ok(None) };
            copied.set_item(name, member)?;
        }
        Ok(Some(copied.into_any()))
    } else if let Ok(items) = value.cast_exact::<PyList>() {
        let copied = items.get_slice(0, items.len());
        for (index, item) in copied.iter().enumerate().filter(|(_, item)| !is_scalar(item)) {
            let Some(item) = copy_json(&item, depth + 1)? else { return Ok(None) };
            copied.set_item(index, item)?;
        }
        Ok(Some(copied.into_any()))
    } else {
        Ok(None)
    }
}
