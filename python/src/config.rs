//! Converts Python values to the core's policy document, and its errors to exceptions.

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PyMapping, PySet, PyString, PyTuple,
};
use yanagi::config::MAX_DOCUMENT_LEN;
use yanagi::http::Origin;
use yanagi::snapshot::SnapshotError;
use yanagi::{Document, Value};

use crate::duration::extract_microseconds;

pyo3::create_exception!(
    yanagi,
    ConfigError,
    PyValueError,
    "A policy document is invalid.\n\n`key` is the path of the invalid key, and `position` is the 1-based line and \
     column of a JSON or TOML syntax error. Either may be None."
);

pub fn to_config_error(error: yanagi::ConfigError) -> PyErr {
    Python::attach(|py| {
        let exception = ConfigError::new_err(error.to_string());
        exception.value(py).setattr("key", error.key())?;
        exception.value(py).setattr("position", error.position())?;
        Ok(exception)
    })
    .unwrap_or_else(|failure| failure)
}

pub fn to_snapshot_error(error: SnapshotError) -> PyErr {
    PyValueError::new_err(error.message())
}

/// Returns the scheme, host and port of an HTTP or HTTPS URL whose host is ASCII, or else None.
#[pyfunction]
pub fn parse_origin(url: &str) -> Option<String> {
    Origin::from_url(url).map(|origin| origin.as_str().into())
}

/// The validated settings of a policy.
#[pyclass(frozen, module = "yanagi._core")]
pub struct Settings(pub Arc<yanagi::Settings>);

#[pymethods]
impl Settings {
    /// Creates the default settings.
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    /// Returns these settings overridden by `document` (a mapping, JSON text or `Settings`), and then by `keys`,
    /// which belong to `section`, or to the top level if `section` is empty.
    #[pyo3(signature = (document, keys, section=""))]
    fn amend(
        &self,
        document: Option<&Bound<'_, PyAny>>,
        keys: &Bound<'_, PyDict>,
        section: &str,
    ) -> PyResult<Self> {
        let mut writer = DocumentWriter { document: self.0.amend(), value_count: 0 };
        if let Some(document) = document {
            writer.write_document(document)?;
        }
        if !keys.is_empty() {
            if document.is_some() {
                writer.document = writer.document.finish().map_err(to_config_error)?.amend();
            }
            writer.write_members(section, keys.as_mapping())?;
        }
        Ok(Self(Arc::new(writer.document.finish().map_err(to_config_error)?)))
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn fingerprint(&self) -> String {
        self.0.config().fingerprint().to_string()
    }

    #[getter]
    fn is_hedged(&self) -> bool {
        self.0.config().hedge()
    }

    #[getter]
    fn max_origins(&self) -> u32 {
        self.0.config().max_origins()
    }

    fn to_json(&self) -> String {
        let mut json = String::new();
        self.0.write_json(&mut json).expect("writing to a String cannot fail");
        json
    }
}

struct DocumentWriter {
    document: Document,
    value_count: usize,
}

impl DocumentWriter {
    fn write_document(&mut self, document: &Bound<'_, PyAny>) -> PyResult<()> {
        let is_file_name = |text: &Bound<'_, PyString>| {
            text.to_str().is_ok_and(|text| text.ends_with(".json") || text.ends_with(".toml"))
        };
        if document.cast().is_ok_and(is_file_name) || document.hasattr("__fspath__")? {
            return Err(PyTypeError::new_err(format!(
                "document: {document:?} is a path; use Policy.load(path) to read a file"
            )));
        }
        let result = if let Ok(text) = document.cast::<PyString>() {
            self.document.read_json(text.to_str()?.as_bytes())
        } else if let Ok(bytes) = document.cast::<PyBytes>() {
            self.document.read_json(bytes.as_bytes())
        } else if let Ok(settings) = document.cast::<Settings>() {
            self.document = settings.get().0.amend();
            return Ok(());
        } else if let Ok(members) = document.cast::<PyMapping>() {
            return self.write_members("", members);
        } else {
            Err(yanagi::ConfigError::for_non_object())
        };
        result.map(drop).map_err(to_config_error)
    }

    /// Recursion is bounded by the schema, because the core rejects a mapping at any other path.
    fn write_members(&mut self, section: &str, members: &Bound<'_, PyMapping>) -> PyResult<()> {
        for member in members.items()? {
            let (key, value): (Bound<PyAny>, Bound<PyAny>) = member.extract()?;
            let key =
                key.cast::<PyString>().map_or_else(|_| key.to_string(), |key| key.to_string_lossy().into());
            let path = if section.is_empty() { key } else { format!("{section}.{key}") };
            let mut text = String::new();
            let converted = self.convert_value(&value, &mut text)?;
            self.document.set(&path, converted).map_err(to_config_error)?;
            match converted {
                Value::Object => self.write_members(&path, value.cast()?)?,
                Value::List => value.try_iter()?.try_for_each(|item| {
                    let mut text = String::new();
                    let item = self.convert_value(&item?, &mut text)?;
                    self.document.push(&path, item).map(drop).map_err(to_config_error)
                })?,
                _ => {}
            }
        }
        Ok(())
    }

    fn convert_value<'a>(&mut self, value: &Bound<'_, PyAny>, text: &'a mut String) -> PyResult<Value<'a>> {
        // Each value takes at least one byte of JSON, so the limit on document length also bounds their count.
        self.value_count += 1;
        if self.value_count > MAX_DOCUMENT_LEN {
            return Err(to_config_error(yanagi::ConfigError::for_oversized_document()));
        }
        let py = value.py();
        let kind: fn(&'a str) -> Value<'a>;
        (*text, kind) = if value.is_none() {
            return Ok(Value::Null);
        } else if let Ok(flag) = value.cast::<PyBool>() {
            return Ok(Value::Bool(flag.is_true()));
        } else if let Ok(string) = value.cast::<PyString>() {
            (string.to_str()?.into(), Value::Text as fn(_) -> _)
        } else if value.is_instance_of::<PyInt>() {
            // Use `int.__repr__`, because the `repr` of an enum such as `HTTPStatus` is its name.
            (py.get_type::<PyInt>().call_method1("__repr__", (value,))?.to_string(), Value::Number as _)
        } else if value.is_instance_of::<PyFloat>() {
            (py.get_type::<PyFloat>().call_method1("__repr__", (value,))?.to_string(), Value::Number as _)
        } else if is_list(value) {
            return Ok(Value::List);
        } else if value.is_instance_of::<PyMapping>() {
            return Ok(Value::Object);
        } else if let Some(microseconds) = extract_microseconds(value)? {
            (format!("{}ms", microseconds as f64 / 1000.0), Value::Text as _)
        } else {
            (format!("a {}", value.get_type().name()?), Value::Other as _)
        };
        Ok(kind(text))
    }
}

fn is_list(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyList>()
        || value.is_instance_of::<PyTuple>()
        || value.is_instance_of::<PySet>()
        || value.is_instance_of::<PyFrozenSet>()
}
