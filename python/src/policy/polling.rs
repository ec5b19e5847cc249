//! Converts the core's `Polling`.

use pyo3::prelude::*;
use yanagi::{PollingStep, UNLIMITED};

use crate::cell::GilCell;
use crate::config::Settings;
use crate::ending::Ending;

#[pyclass(frozen, module = "yanagi._core")]
pub struct Polling(GilCell<yanagi::Polling>);

#[pymethods]
impl Polling {
    #[new]
    fn new(interval_ms: u32, timeout_ms: Option<u32>, caller_remaining_ms: Option<u32>, now_ms: u64) -> Self {
        let [timeout_ms, caller_ms] = [timeout_ms, caller_remaining_ms].map(|ms| ms.unwrap_or(UNLIMITED));
        Self(GilCell::new(yanagi::Polling::new(interval_ms, timeout_ms, caller_ms, now_ms)))
    }

    fn start_poll(&self, py: Python<'_>, now_ms: u64) -> Option<u32> {
        self.0.borrow(py).start_poll(now_ms)
    }

    /// Returns the wait before the next poll, or None if the time has run out.
    fn handle_pending(&self, py: Python<'_>, now_ms: u64) -> Option<u32> {
        match self.0.borrow(py).handle_pending(now_ms) {
            PollingStep::Wait(ms) => Some(ms),
            PollingStep::TimedOut => None,
        }
    }

    fn has_timed_out(&self, py: Python<'_>, settings: &Settings, ending: &Ending, now_ms: u64) -> bool {
        self.0.borrow(py).has_timed_out(settings.0.config(), &ending.ending, now_ms)
    }

    fn build_ending(&self, py: Python<'_>) -> Ending {
        self.0.borrow(py).build_ending().into()
    }
}
