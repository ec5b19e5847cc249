//! Creates the error of a call that ended with no attempt. An open breaker does this for every call.

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};
use yanagi::Reason;

use crate::ending::Ending;
use crate::enums::parse_enum;

/// Holds the class and the formatted arguments of each error of one policy.
#[pyclass(frozen, module = "yanagi._core")]
pub struct RejectionFactory {
    policy_name: String,
    errors: Vec<(Reason, Py<PyType>, Py<PyTuple>)>,
    /// The attribute of an error that holds the record of its ending.
    record_attribute: Py<PyString>,
}

#[pymethods]
impl RejectionFactory {
    /// `errors` holds a reason, its error's class, and the message that follows `policy_name`.
    #[new]
    fn new(
        policy_name: String,
        errors: Vec<(String, Py<PyType>, String)>,
        record_attribute: Bound<'_, PyString>,
    ) -> PyResult<Self> {
        let errors = errors.into_iter().map(|(reason, class, message)| {
            let arguments = PyTuple::new(record_attribute.py(), [format!("{policy_name}: {message}")])?;
            Ok((parse_enum!(Reason, "reason", &reason)?, class, arguments.unbind()))
        });
        let errors = errors.collect::<PyResult<_>>()?;
        Ok(Self { policy_name, errors, record_attribute: record_attribute.unbind() })
    }

    /// Returns the error for `ending`. Raises if its reason is not a rejection.
    #[pyo3(signature = (ending, /))]
    fn create_error<'py>(&self, ending: &Bound<'py, Ending>) -> PyResult<Bound<'py, PyAny>> {
        let (py, name, reason) = (ending.py(), &self.policy_name, ending.get().ending.reason);
        match self.errors.iter().find(|error| error.0 == reason) {
            Some((_, class, arguments)) => {
                let error = class.bind(py).call1(arguments.bind(py))?;
                error.setattr(self.record_attribute.bind(py), ending.get().create_record(py))?;
                Ok(error)
            }
            None if reason == Reason::Misuse => Err(PyValueError::new_err(format!(
                "{name}: every endpoint is read-only, but the call has read_only=False"
            ))),
            None => Err(PyRuntimeError::new_err(format!(
                "{name}: the call has already ended with reason '{}'",
                reason.name()
            ))),
        }
    }
}
