use std::cell::OnceCell;
use std::rc::Rc;

use pyo3::prelude::*;
use yanagi_simulator::client::{AttemptResult, Limits, RetryState, RetryStrategy};
use yanagi_simulator::{self as simulator, Error, Progress, random};

use super::input::{PolicyFile, to_input_error};

/// The first exception that Python code raised during a run. It aborts the run.
type FirstError = Rc<OnceCell<PyErr>>;

fn capture_error<T>(first_error: &FirstError, result: PyResult<T>) -> Option<T> {
    result.map_err(|error| first_error.set(error)).ok()
}

#[pyclass(unsendable, module = "yanagi._core.cli")]
pub struct Contender {
    contender: simulator::Contender,
    first_error: FirstError,
}

impl From<simulator::Contender> for Contender {
    fn from(contender: simulator::Contender) -> Self {
        Self { contender, first_error: FirstError::default() }
    }
}

impl Contender {
    /// `progress` receives the completed fraction. Calling it also lets Python handle Ctrl-C.
    fn run_with_progress<T>(
        &self,
        progress: &Bound<'_, PyAny>,
        simulate: impl FnOnce(&simulator::Contender, Progress) -> simulator::Result<T>,
    ) -> PyResult<T> {
        let result = simulate(&self.contender, &mut |fraction| {
            capture_error(&self.first_error, progress.call1((fraction,)));
            self.first_error.get().map_or(Ok(()), |error| Err(Error(error.to_string())))
        });
        match self.first_error.get() {
            Some(error) => Err(error.clone_ref(progress.py())),
            None => result.map_err(to_input_error),
        }
    }
}

#[pymethods]
impl Contender {
    #[staticmethod]
    fn from_policies(layers: Vec<PyRef<PolicyFile>>) -> Self {
        simulator::Contender::Policies(layers.iter().map(|file| *file.0.config()).collect()).into()
    }

    #[staticmethod]
    fn from_peer_name(name: &str) -> Option<Self> {
        simulator::Contender::from_peer_name(name).map(Self::from)
    }

    /// A retry strategy implemented in Python. `factory` takes a seed and returns one client's strategy.
    #[staticmethod]
    fn from_python_strategy(factory: Py<PyAny>, attempt_timeout: u32) -> Self {
        let first_error = FirstError::default();
        let shared = first_error.clone();
        let strategy = move |seed: u64| -> Box<dyn RetryStrategy> {
            let object = Python::attach(|py| {
                capture_error(&shared, factory.call1(py, (seed,))).unwrap_or_else(|| py.None())
            });
            Box::new(PythonStrategy { object, attempt_timeout, first_error: shared.clone() })
        };
        Self { contender: simulator::Contender::Strategy(Box::new(strategy)), first_error }
    }
}

struct PythonStrategy {
    object: Py<PyAny>,
    attempt_timeout: u32,
    first_error: FirstError,
}

impl RetryStrategy for PythonStrategy {
    fn get_limits(&self) -> Limits {
        Limits { attempt: self.attempt_timeout, ..Limits::NONE }
    }

    fn record_success(&mut self, call: &RetryState, _now: u64) {
        Python::attach(|py| {
            capture_error(
                &self.first_error,
                self.object.call_method1(py, "record_success", (call.strategy_state,)),
            )
        });
    }

    fn record_failure(&mut self, call: &mut RetryState, result: AttemptResult, _now: u64) -> Option<u32> {
        let status = if let AttemptResult::Error { status, .. } = result { Some(status) } else { None };
        let arguments = (call.attempts, status, result.hint(), call.strategy_state);
        let result =
            Python::attach(|py| self.object.call_method1(py, "record_failure", arguments)?.extract(py));
        let delay;
        (delay, call.strategy_state) = capture_error(&self.first_error, result)?;
        delay
    }
}

#[pyclass(frozen, module = "yanagi._core.cli")]
pub struct Scenario(simulator::Scenario);

#[pymethods]
impl Scenario {
    #[new]
    fn new(text: &str, name: &str) -> PyResult<Self> {
        simulator::Scenario::from_json(text, name).map(Self).map_err(to_input_error)
    }

    fn to_json(&self) -> String {
        self.0.to_json().to_string()
    }

    fn run_simulation(
        &self,
        contender: &Contender,
        seeds: (u32, u32),
        progress: &Bound<'_, PyAny>,
    ) -> PyResult<String> {
        let results = contender.run_with_progress(progress, |contender, progress| {
            simulator::simulate_scenario(&self.0, contender, seeds.0..seeds.1, progress)
        })?;
        Ok(results.to_json(&self.0).to_string())
    }
}

#[pyclass(module = "yanagi._core.cli")]
pub struct RandomSet(random::RandomSet);

#[pymethods]
impl RandomSet {
    #[staticmethod]
    fn draw_sets(count: u32, seed: u32) -> PyResult<Vec<Self>> {
        Ok(random::draw_sets(count, seed).map_err(to_input_error)?.into_iter().map(Self).collect())
    }

    fn to_json(&self) -> String {
        self.0.to_json().to_string()
    }

    fn run_simulation(&mut self, contender: &Contender, progress: &Bound<'_, PyAny>) -> PyResult<String> {
        let summary = contender.run_with_progress(progress, |contender, progress| {
            self.0.simulate_contender(contender, progress)
        })?;
        Ok(summary.to_json().to_string())
    }
}
