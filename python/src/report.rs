//! Converts the core's `Report`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyString};
use yanagi::{Outcome, UNLIMITED};

use crate::duration::extract_clamped_ms;
use crate::ending::format_optional_fields;

/// The outcome of an attempt, with a retry hint and flags. Return it from `classify`, or pass it to `Call.report`.
///
/// Args:
///     outcome: "success"; "transient" if it is safe to retry; "ambiguous" if it may have taken effect; "throttled";
///         "permanent"; or "cancelled".
///     hint: The minimum delay before a retry that the dependency requested, as seconds or a duration.
///     spent: An inner layer has already retried this failure, or declined to.
///     unknown: An inner call that is not idempotent may have taken effect.
///     timed_out: The attempt reached its timeout.
///     last: The operation cannot be run again, as when its body was a stream.
///     client_side: The client caused the failure, as with an exhausted pool, so the breaker does not count it.
///
/// Raises:
///     ValueError: `outcome` is not the name of an outcome, or `hint` is not a duration.
#[pyclass(frozen, eq, module = "yanagi")]
#[derive(PartialEq)]
pub struct Report(pub yanagi::Report);

#[pymethods]
impl Report {
    #[new]
    #[pyo3(signature = (outcome, hint=None, *, spent=false, unknown=false, timed_out=false, last=false, client_side=false))]
    fn new(
        outcome: &str,
        hint: Option<&Bound<'_, PyAny>>,
        spent: bool,
        unknown: bool,
        timed_out: bool,
        last: bool,
        client_side: bool,
    ) -> PyResult<Self> {
        let report = yanagi::Report::new(parse_outcome(outcome)?).hint(hint.map_or(Ok(0), extract_hint_ms)?);
        Ok(Self(
            report.spent(spent).unknown(unknown).timed_out(timed_out).last(last).client_side(client_side),
        ))
    }

    /// The name of the outcome.
    #[getter]
    fn outcome(&self) -> &'static str {
        self.0.outcome.name()
    }

    /// The minimum seconds before a retry, or None.
    #[getter]
    fn hint(&self) -> Option<f64> {
        (self.0.hint_ms != 0).then(|| f64::from(self.0.hint_ms) / 1000.0)
    }

    /// Whether an inner layer has already retried this failure, or declined to.
    #[getter]
    fn spent(&self) -> bool {
        self.0.spent
    }

    /// Whether an inner call that is not idempotent may have taken effect.
    #[getter]
    fn unknown(&self) -> bool {
        self.0.unknown
    }

    fn __repr__(&self) -> String {
        format!(
            "Report('{}'{})",
            self.outcome(),
            format_optional_fields("hint", self.hint(), self.spent(), self.unknown())
        )
    }
}

/// Also accepts a number of seconds, which is the unit of `retry_after` and of most libraries.
fn extract_hint_ms(hint: &Bound<'_, PyAny>) -> PyResult<u32> {
    if hint.is_instance_of::<PyFloat>() || hint.is_instance_of::<PyInt>() {
        let microseconds = (hint.extract::<f64>()? * 1e6).round();
        return Ok(((microseconds / 1000.0).ceil() as u32).min(UNLIMITED - 1));
    }
    extract_clamped_ms(hint, "hint")
}

pub fn parse_outcome(name: &str) -> PyResult<Outcome> {
    Outcome::from_name(name).ok_or_else(|| {
        PyValueError::new_err(format!("{name:?} is not an outcome; use one of {}", Outcome::NAMES.join(", ")))
    })
}

/// Accepts a [`Report`] or the name of an outcome.
pub fn extract_report(value: &Bound<'_, PyAny>) -> PyResult<yanagi::Report> {
    if let Ok(report) = value.cast::<Report>() {
        return Ok(report.get().0);
    }
    let name = value.cast::<PyString>().map_err(|_| {
        PyTypeError::new_err(format!("expected the name of an outcome or a yanagi.Report, not {value:?}"))
    })?;
    parse_outcome(name.to_str()?).map(Into::into)
}
