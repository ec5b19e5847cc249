//! The core's execution state machine, on the system's monotonic clock.

use pyo3::prelude::*;
use yanagi::NestedCalls;
use yanagi::host::now_ms;
use yanagi::idempotency::Answer;
use yanagi::idempotency::execution::{Execution, Finding, OnUnknown, Operation, Options, Resolution};

use super::durable::DurableScope;
use crate::cell::GilCell;
use crate::ending::Ending;
use crate::enums::parse_enum;

/// The operation to start, if any, and the events to log.
type Outputs = (Option<&'static str>, Vec<&'static str>);

/// Each input returns the outputs that it caused, so that no other thread can take them.
#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct ExecutionMachine(GilCell<Execution>);

impl ExecutionMachine {
    fn apply_input(&self, py: Python<'_>, input: impl FnOnce(&mut Execution, u64)) -> Outputs {
        let mut execution = self.0.borrow(py);
        input(&mut execution, now_ms());
        let operation = execution.poll_operation().map(Operation::name);
        (operation, std::iter::from_fn(|| execution.poll_event()).map(|event| event.name()).collect())
    }
}

/// With no `scope` the store is in memory: it answers synchronously and renews its own leases.
fn create_options(scope: Option<&DurableScope>) -> Options {
    Options {
        renew_interval_ms: scope.map_or(u64::MAX, |scope| scope.retention.renew_interval()),
        store_timeout_ms: scope.map_or(u64::MAX, |scope| scope.store_timeout_ms),
        ..Options::DEFAULT
    }
}

/// Each scope's `nested_ending` and `write_state`, in the order in which the handler opened them.
type ScopeCalls<'py> = Vec<(Option<PyRef<'py, Ending>>, u32)>;

fn merge_nested_calls(scopes: ScopeCalls<'_>) -> NestedCalls {
    scopes.into_iter().fold(NestedCalls::new(), |earlier, (ending, write_state)| {
        NestedCalls::from(ending.map(|ending| ending.ending)).with_write_state(write_state).merge(earlier)
    })
}

/// Returns `answer`, or `"other_function"` if another of `protected_names` wrote the record.
#[pyfunction]
pub fn check_function(
    answer: &str,
    stored_name: &[u8],
    own_name: &str,
    protected_names: Vec<String>,
) -> PyResult<&'static str> {
    let answer = parse_enum!(Answer, "answer", answer)?;
    Ok(yanagi::idempotency::check_function(answer, stored_name, own_name.as_bytes(), protected_names).name())
}

#[pymethods]
impl ExecutionMachine {
    #[new]
    fn new(
        scope: Option<&DurableScope>,
        on_unknown: &str,
        marks_effect: bool,
        is_protected: bool,
        in_transaction: bool,
        remaining_ms: Option<u64>,
    ) -> PyResult<Self> {
        let on_unknown = parse_enum!(OnUnknown, "on_unknown", on_unknown)?;
        let options =
            Options { on_unknown, marks_effect, is_protected, in_transaction, ..create_options(scope) };
        Ok(Self(GilCell::new(Execution::new(options, remaining_ms, now_ms()))))
    }

    #[staticmethod]
    fn from_resolution(scope: Option<&DurableScope>, resolution: &str) -> PyResult<Self> {
        let resolution = parse_enum!(Resolution, "resolution", resolution)?;
        Ok(Self(GilCell::new(Execution::resolve(create_options(scope), resolution, now_ms()))))
    }

    fn poll_step(&self, py: Python<'_>) -> &'static str {
        self.0.borrow(py).poll_step().name()
    }

    fn poll_outputs(&self, py: Python<'_>) -> Outputs {
        self.apply_input(py, |_, _| {})
    }

    /// Returns the seconds until `handle_timeout` is due.
    fn poll_timeout(&self, py: Python<'_>) -> Option<f64> {
        self.0.borrow(py).poll_timeout().map(|deadline| deadline.saturating_sub(now_ms()) as f64 / 1000.0)
    }

    #[getter]
    fn effect(&self, py: Python<'_>) -> &'static str {
        self.0.borrow(py).effect().name()
    }

    fn is_waiting(&self, py: Python<'_>) -> bool {
        self.0.borrow(py).is_waiting()
    }

    fn has_handler_ended(&self, py: Python<'_>) -> bool {
        self.0.borrow(py).has_handler_ended()
    }

    /// Returns whether the handler may proceed.
    fn begin_effect(&self, py: Python<'_>) -> bool {
        self.0.borrow(py).begin_effect().is_ok()
    }

    fn stop_renewal(&self, py: Python<'_>) {
        self.0.borrow(py).stop_renewal();
    }

    fn handle_timeout(&self, py: Python<'_>) -> Outputs {
        self.apply_input(py, Execution::handle_timeout)
    }

    fn handle_cancel(&self, py: Python<'_>) -> Outputs {
        self.apply_input(py, Execution::handle_cancel)
    }

    fn handle_answer(&self, py: Python<'_>, operation: &str, answer: &str) -> PyResult<Outputs> {
        let operation = parse_enum!(Operation, "operation", operation)?;
        let answer = parse_enum!(Answer, "answer", answer)?;
        Ok(self.apply_input(py, |execution, now| execution.handle_answer(operation, answer, now)))
    }

    fn handle_store_error(&self, py: Python<'_>, operation: &str) -> PyResult<Outputs> {
        let operation = parse_enum!(Operation, "operation", operation)?;
        Ok(self.apply_input(py, |execution, now| execution.handle_store_error(operation, now)))
    }

    fn handle_finding(&self, py: Python<'_>, finding: &str) -> PyResult<Outputs> {
        let finding = parse_enum!(Finding, "finding", finding)?;
        Ok(self.apply_input(py, |execution, now| execution.handle_finding(finding, now)))
    }

    fn handle_success(&self, py: Python<'_>) -> Outputs {
        self.apply_input(py, Execution::handle_success)
    }

    fn handle_response(&self, py: Python<'_>, status: u16, scopes: ScopeCalls<'_>) -> Outputs {
        let nested = merge_nested_calls(scopes);
        self.apply_input(py, |execution, now| execution.handle_response(status, nested, now))
    }

    fn handle_failure(
        &self,
        py: Python<'_>,
        is_listed: bool,
        ending: Option<PyRef<'_, Ending>>,
        scopes: ScopeCalls<'_>,
    ) -> Outputs {
        let (ending, nested) = (ending.map(|ending| ending.ending), merge_nested_calls(scopes));
        self.apply_input(py, |execution, now| execution.handle_failure(is_listed, ending, nested, now))
    }

    /// Returns the ending of a failed request whose retry cannot run the handler.
    fn get_retained_ending(&self, py: Python<'_>) -> Option<Ending> {
        self.0.borrow(py).retained_ending().map(Ending::from)
    }

    /// Like `get_retained_ending`, for a response with this `status` whose body is yet to be sent.
    fn predict_retained_ending(&self, py: Python<'_>, status: u16, scopes: ScopeCalls<'_>) -> Option<Ending> {
        let nested = merge_nested_calls(scopes);
        self.0.borrow(py).predict_retained_ending(status, nested).map(Ending::from)
    }
}
