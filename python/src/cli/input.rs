use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use yanagi::{Config, Settings};

pyo3::create_exception!(
    yanagi._core.cli,
    InputError,
    PyValueError,
    "Invalid input. The message names the cause."
);

pub fn to_input_error(error: impl ToString) -> PyErr {
    InputError::new_err(error.to_string())
}

/// A validated policy document.
#[pyclass(frozen, module = "yanagi._core.cli")]
pub struct PolicyFile(pub Settings);

#[pymethods]
impl PolicyFile {
    #[new]
    fn new(document: &[u8]) -> PyResult<Self> {
        Settings::from_json(document).map(Self).map_err(to_input_error)
    }

    #[getter]
    fn fingerprint(&self) -> String {
        self.0.config().fingerprint().to_string()
    }

    fn encode_config(&self) -> PyResult<Vec<u8>> {
        let mut buffer = vec![0; Config::MAX_ENCODED_LEN];
        let len = self.0.config().encode(&mut buffer).map_err(to_input_error)?;
        buffer.truncate(len);
        Ok(buffer)
    }

    /// The `stamp` and `opaque` members of a `yanagi_config_t`.
    fn get_c_members(&self) -> (u32, Vec<u32>) {
        (Config::STAMP, self.0.config().to_words().into())
    }

    fn get_settings_json(&self) -> String {
        yanagi_simulator::to_effective_json(&self.0)
    }
}
