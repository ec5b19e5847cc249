//! The core's region gate. Python reads the clock, and passes times in monotonic milliseconds.

use std::num::NonZeroU32;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use yanagi::region;

use crate::cell::GilCell;
use crate::duration::extract_ms;

#[pyclass(frozen, module = "yanagi._core.recovery")]
pub struct Gate(GilCell<region::Gate>);

fn compute_seconds_until(instant: u64, now: u64) -> f64 {
    instant.saturating_sub(now) as f64 / 1000.0
}

#[pymethods]
impl Gate {
    #[new]
    fn new(lease: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let lease = match lease {
            Some(lease) => NonZeroU32::new(extract_ms(lease, "lease")?)
                .ok_or_else(|| PyValueError::new_err("lease must be at least 1 ms, got 0 ms"))?,
            None => region::Gate::DEFAULT_LEASE,
        };
        Ok(Self(GilCell::new(region::Gate::new(lease))))
    }

    /// Returns the role and the seconds until its lease expires.
    fn get_role(&self, py: Python<'_>, now: u64) -> (&'static str, f64) {
        let mut gate = self.0.borrow(py);
        (gate.get_role(now).name(), compute_seconds_until(gate.expires_at(), now))
    }

    /// Returns the seconds until the next read of the routing control.
    fn handle_reading(&self, py: Python<'_>, is_on: Option<bool>, requested_at: u64, now: u64) -> f64 {
        let mut gate = self.0.borrow(py);
        gate.handle_reading(is_on, requested_at, now);
        compute_seconds_until(gate.next_reading(), now)
    }
}
