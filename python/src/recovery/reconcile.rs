//! The external sort behind `yanagi.recovery.reconcile`. Python iterates over the inputs and encodes the ids.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use yanagi::reconcile;

#[pyclass(module = "yanagi._core.recovery")]
pub struct Reconciler(Option<reconcile::Reconciler<File>>);

#[pymethods]
impl Reconciler {
    #[new]
    fn new(directory: Option<PathBuf>) -> PyResult<Self> {
        let file = directory.map_or_else(tempfile::tempfile, tempfile::tempfile_in)?;
        Ok(Self(Some(reconcile::Reconciler::new(file))))
    }

    fn add_recorded(&mut self, ids: Vec<PyBackedBytes>) -> PyResult<()> {
        let reconciler = self.0.as_mut().ok_or_else(create_finished_error)?;
        ids.iter().try_for_each(|id| reconciler.add_recorded(id)).map_err(to_python_error)
    }

    fn add_handled(&mut self, ids: Vec<PyBackedBytes>) -> PyResult<()> {
        let reconciler = self.0.as_mut().ok_or_else(create_finished_error)?;
        ids.iter().try_for_each(|id| reconciler.add_handled(id)).map_err(to_python_error)
    }

    fn find_missing(&mut self, py: Python<'_>) -> PyResult<Missing> {
        let reconciler = self.0.take().ok_or_else(create_finished_error)?;
        Ok(Missing(py.detach(|| reconciler.find_missing())?))
    }
}

fn create_finished_error() -> PyErr {
    PyRuntimeError::new_err("find_missing() has already been called on this Reconciler")
}

fn to_python_error(error: io::Error) -> PyErr {
    if error.kind() == io::ErrorKind::InvalidInput {
        PyValueError::new_err(error.to_string())
    } else {
        error.into()
    }
}

#[pyclass(module = "yanagi._core.recovery")]
pub struct Missing(reconcile::Missing<File>);

#[pymethods]
impl Missing {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> io::Result<Option<Vec<u8>>> {
        py.detach(|| self.0.next()).transpose()
    }
}
