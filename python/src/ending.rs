//! Converts the core's `Ending`.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use yanagi::Reason;

use crate::duration::to_seconds;
use crate::enums::parse_enum;
use crate::global_state::{get_process_token, increment_ending_serial};

/// The arguments of `Ending`'s constructor.
type Fields<'py> = (Bound<'py, PyString>, u32, Option<u32>, bool, bool, bool);

/// How a call ended, as `yanagi.ending` returns it.
#[pyclass(frozen, eq, module = "yanagi")]
#[derive(PartialEq)]
pub struct Ending {
    pub ending: yanagi::Ending,
}

impl From<yanagi::Ending> for Ending {
    fn from(ending: yanagi::Ending) -> Self {
        Self { ending }
    }
}

#[pymethods]
impl Ending {
    #[new]
    #[pyo3(signature = (reason, attempts, retry_after_ms=None, spent=false, unknown=false, timed_out=false))]
    fn new(
        reason: &str,
        attempts: u32,
        retry_after_ms: Option<u32>,
        spent: bool,
        unknown: bool,
        timed_out: bool,
    ) -> PyResult<Self> {
        let mut ending = yanagi::Ending::new(parse_enum!(Reason, "reason", reason)?, attempts);
        (ending.retry_after_ms, ending.spent) = (retry_after_ms, spent);
        (ending.unknown, ending.timed_out) = (unknown, timed_out);
        Ok(ending.into())
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> Fields<'py> {
        let yanagi::Ending { attempts, retry_after_ms, spent, unknown, timed_out, .. } = self.ending;
        (self.reason(py), attempts, retry_after_ms, spent, unknown, timed_out)
    }

    /// Returns the data that yanagi attaches to an error or result. It is internal.
    pub fn create_record<'py>(&self, py: Python<'py>) -> (Fields<'py>, u64, u32) {
        (self.__getnewargs__(py), increment_ending_serial(py), get_process_token(py))
    }

    /// Why the call ended, such as "success", "attempts", "deadline" or "circuit_open".
    #[getter]
    fn reason<'py>(&self, py: Python<'py>) -> Bound<'py, PyString> {
        const COUNT: usize = Reason::ALL[Reason::ALL.len() - 1] as usize + 1;
        static NAMES: [PyOnceLock<Py<PyString>>; COUNT] = [const { PyOnceLock::new() }; COUNT];
        let reason = self.ending.reason;
        NAMES[reason as usize]
            .get_or_init(py, || PyString::intern(py, reason.name()).unbind())
            .bind(py)
            .clone()
    }

    /// The number of attempts that started. Zero means that the call was rejected.
    #[getter]
    fn attempts(&self) -> u32 {
        self.ending.attempts
    }

    /// The seconds after which a new call may succeed, if that is known.
    #[getter]
    fn retry_after(&self) -> Option<f64> {
        self.ending.retry_after_ms.and_then(to_seconds)
    }

    /// Whether outer calls must propagate the failure instead of retrying it.
    #[getter]
    fn spent(&self) -> bool {
        self.ending.spent
    }

    /// Whether an operation that is not idempotent may have taken effect.
    #[getter]
    fn unknown(&self) -> bool {
        self.ending.unknown
    }

    /// Whether a fallback may replace the result: the dependency was unavailable, and nothing was cancelled.
    #[getter]
    fn allows_fallback(&self) -> bool {
        self.ending.allows_fallback()
    }

    /// Combines the endings of two calls that caused one failure.
    ///
    /// Args:
    ///     other: The other ending.
    ///
    /// Returns:
    ///     This ending, with the flags of `other` added.
    fn merge(&self, other: &Self) -> Self {
        self.ending.merge(&other.ending).into()
    }

    fn __repr__(&self) -> String {
        let fields = format_optional_fields("retry_after", self.retry_after(), self.spent(), self.unknown());
        format!("Ending(reason='{}', attempts={}{fields})", self.ending.reason.name(), self.attempts())
    }
}

/// Formats the hint and the flags that are set as trailing keyword arguments of a `repr`.
pub fn format_optional_fields(hint_name: &str, hint: Option<f64>, spent: bool, unknown: bool) -> String {
    let hint = hint.map_or(String::new(), |seconds| format!(", {hint_name}={seconds}"));
    hint + if spent { ", spent=True" } else { "" } + if unknown { ", unknown=True" } else { "" }
}
