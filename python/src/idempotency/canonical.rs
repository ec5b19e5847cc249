//! Canonical JSON (RFC 8785), with integers of any size written as their exact digits.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use yanagi::idempotency::durable::MAX_JSON_DEPTH;

/// A value that only Python code can encode: its offset in the output, the value, and its nesting depth.
type DeferredValue<'py> = (usize, Bound<'py, PyAny>, usize);

/// Returns the JSON of `value`, and the nested values that the caller must encode and insert.
#[pyfunction]
pub fn encode_json<'py>(
    value: &Bound<'py, PyAny>,
    depth: usize,
) -> PyResult<(Vec<u8>, Vec<DeferredValue<'py>>)> {
    let mut encoder = Encoder { output: Vec::with_capacity(256), deferred: Vec::new() };
    encoder.write_value(value, depth)?;
    Ok((encoder.output, encoder.deferred))
}

struct Encoder<'py> {
    output: Vec<u8>,
    deferred: Vec<DeferredValue<'py>>,
}

impl<'py> Encoder<'py> {
    fn write_value(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        if depth > MAX_JSON_DEPTH {
            let message = format!("payload contains itself, or its nesting depth exceeds {MAX_JSON_DEPTH}");
            return Err(PyValueError::new_err(message));
        }
        if let Ok(text) = value.cast::<PyString>() {
            self.write_string(text.to_str()?);
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.output.extend_from_slice(if flag.is_true() { b"true" } else { b"false" });
        } else if value.is_instance_of::<PyInt>()
            && let Ok(integer) = value.extract::<i64>()
        {
            self.output.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
        } else if let Ok(members) = value.cast::<PyDict>() {
            self.write_object(members, depth)?;
        } else if let Ok(items) = value.cast::<PyList>() {
            self.write_array(items.iter(), depth)?;
        } else if value.is_none() {
            self.output.extend_from_slice(b"null");
        } else if let Ok(number) = value.cast::<PyFloat>()
            && number.value().is_finite()
        {
            self.output.extend_from_slice(ryu_js::Buffer::new().format_finite(number.value()).as_bytes());
        } else if let Ok(items) = value.cast::<PyTuple>() {
            self.write_array(items.iter(), depth)?;
        } else {
            self.defer_value(value, depth);
        }
        Ok(())
    }

    fn defer_value(&mut self, value: &Bound<'py, PyAny>, depth: usize) {
        self.deferred.push((self.output.len(), value.clone(), depth));
    }

    fn write_array(&mut self, items: impl Iterator<Item = Bound<'py, PyAny>>, depth: usize) -> PyResult<()> {
        self.output.push(b'[');
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.output.push(b',');
            }
            self.write_value(&item, depth + 1)?;
        }
        self.output.push(b']');
        Ok(())
    }

    fn write_object(&mut self, object: &Bound<'py, PyDict>, depth: usize) -> PyResult<()> {
        let members: Vec<_> = object.iter().collect();
        let mut sorted = Vec::with_capacity(members.len());
        for (name, value) in &members {
            let Ok(name) = name.cast::<PyString>() else {
                self.defer_value(object, depth);
                return Ok(());
            };
            sorted.push((name.to_str()?, value));
        }
        sorted.sort_unstable_by(|(left, _), (right, _)| left.encode_utf16().cmp(right.encode_utf16()));
        // Subclasses of `str` can be distinct as dict keys and have the same text.
        if sorted.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            self.defer_value(object, depth);
            return Ok(());
        }
        self.output.push(b'{');
        for (index, (name, value)) in sorted.into_iter().enumerate() {
            if index > 0 {
                self.output.push(b',');
            }
            self.write_string(name);
            self.output.push(b':');
            self.write_value(value, depth + 1)?;
        }
        self.output.push(b'}');
        Ok(())
    }

    fn write_string(&mut self, text: &str) {
        let output = &mut self.output;
        output.push(b'"');
        let mut rest = text.as_bytes();
        while let Some(index) = rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
            output.extend_from_slice(&rest[..index]);
            match rest[index] {
                0x08 => output.extend_from_slice(b"\\b"),
                0x0c => output.extend_from_slice(b"\\f"),
                b'\n' => output.extend_from_slice(b"\\n"),
                b'\r' => output.extend_from_slice(b"\\r"),
                b'\t' => output.extend_from_slice(b"\\t"),
                control @ ..b' ' => output.extend_from_slice(format!("\\u{control:04x}").as_bytes()),
                other => output.extend_from_slice(&[b'\\', other]),
            }
            rest = &rest[index + 1..];
        }
        output.extend_from_slice(rest);
        output.push(b'"');
    }
}
