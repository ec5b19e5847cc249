//! The core's enums, which are passed to and from Python by name.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Parses `$name` as a variant of `$enum`. The error names `$parameter`.
macro_rules! parse_enum {
    ($enum:ty, $parameter:literal, $name:expr) => {
        <$enum>::from_name($name)
            .ok_or_else(|| crate::enums::create_unknown_name_error($parameter, $name, <$enum>::NAMES))
    };
}
pub(crate) use parse_enum;

pub fn create_unknown_name_error(parameter: &str, name: &str, valid_names: &[&str]) -> PyErr {
    PyValueError::new_err(format!("{parameter}: {name:?} is not one of {}", valid_names.join(", ")))
}
