//! The methods through which Python runs the exchanges of a shared engine.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use yanagi::fleet::{Command, DEFAULT_STORE_TIMEOUT_MS, Member};

use crate::cell::GilCell;
use crate::duration::extract_ms;
use crate::global_state::generate_entropy;
use crate::policy::{Engine, FleetGate};

/// The limit key of an exchange's member, or 0, and the exchange's id.
type ExchangeId = (u64, u32);
/// The key, the expected value, the new value and its lifetime in milliseconds.
type Swap = ([u8; 32], Option<Vec<u8>>, Option<Vec<u8>>, Option<u64>);

#[pyclass(frozen, module = "yanagi._core.fleet")]
pub struct Members {
    engine: Py<Engine>,
    /// The keys whose members have an exchange in progress.
    exchanging_keys: GilCell<Vec<u64>>,
}

impl Members {
    fn with_member<R>(&self, py: Python<'_>, key: u64, action: impl FnOnce(&mut Member) -> R) -> Option<R> {
        self.engine.get().borrow_state(py).policy.get_gate()?.get_member(key).map(action)
    }

    fn apply_shared_state(&self, py: Python<'_>, now_ms: u64) {
        let mut state = self.engine.get().borrow_state(py);
        state.policy.apply_shared_state(now_ms);
        state.collect_events();
    }
}

#[pymethods]
impl Members {
    /// Makes `engine`, which must be unused, share the records of `name` and `origin`.
    #[new]
    fn new(
        py: Python<'_>,
        engine: Py<Engine>,
        name: &str,
        origin: Option<&str>,
        store_timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let timeout_ms =
            store_timeout.map_or(Ok(DEFAULT_STORE_TIMEOUT_MS), |value| extract_ms(value, "store_timeout"))?;
        if timeout_ms == 0 {
            return Err(PyValueError::new_err("store_timeout: must be at least 1ms, got 0ms"));
        }
        let config = *engine.get().borrow_state(py).policy.config();
        let gate = FleetGate::new(config, name, origin, timeout_ms, generate_entropy(py));
        engine.get().borrow_state(py).set_gate(Some(Box::new(gate)));
        Ok(Self { engine, exchanging_keys: GilCell::new(Vec::new()) })
    }

    /// Starts one exchange that is due. Call it until it returns None.
    fn poll_exchange(&self, py: Python<'_>, now_ms: u64) -> Option<ExchangeId> {
        let mut state = self.engine.get().borrow_state(py);
        let gate = state.policy.get_gate()?;
        loop {
            let key = gate.touched_keys.pop().unwrap_or(0);
            if let Some(id) = gate.get_member(key).and_then(|member| member.poll_exchange(now_ms)) {
                let mut keys = self.exchanging_keys.borrow(py);
                keys.retain(|other| {
                    *other != key && gate.get_member(*other).is_some_and(|it| it.has_exchange())
                });
                keys.push(key);
                return Some((key, id));
            }
            if key == 0 {
                return None;
            }
        }
    }

    /// Returns None once the exchange has ended, and then makes the engine's breaker follow the shared one.
    fn poll_request(
        &self,
        py: Python<'_>,
        exchange: ExchangeId,
        now_ms: u64,
        store_now_ms: u64,
    ) -> Option<Swap> {
        let swap = self.with_member(py, exchange.0, |member| {
            let request = member.poll_request(exchange.1, now_ms, store_now_ms)?;
            Some((
                request.key,
                request.expected.map(Vec::from),
                request.new.map(Vec::from),
                request.lifetime_ms,
            ))
        });
        swap.flatten().or_else(|| {
            self.apply_shared_state(py, now_ms);
            None
        })
    }

    fn handle_reply(&self, py: Python<'_>, exchange: ExchangeId, previous: Option<&[u8]>, now_ms: u64) {
        self.with_member(py, exchange.0, |member| member.handle_reply(exchange.1, previous, now_ms));
    }

    /// Returns whether the exchange continues.
    fn handle_error(&self, py: Python<'_>, exchange: ExchangeId, now_ms: u64) -> bool {
        self.with_member(py, exchange.0, |member| member.handle_error(exchange.1, now_ms)) == Some(true)
    }

    fn cancel_exchange(&self, py: Python<'_>, exchange: ExchangeId, now_ms: u64) {
        self.with_member(py, exchange.0, |member| member.cancel_exchange(exchange.1, now_ms));
    }

    fn handle_command(&self, py: Python<'_>, is_open: bool, now_ms: u64) {
        let command = if is_open { Command::Open } else { Command::Reset };
        self.with_member(py, 0, |member| member.handle_command(command, now_ms));
        self.apply_shared_state(py, now_ms);
    }

    fn has_exchange(&self, py: Python<'_>) -> bool {
        let keys = self.exchanging_keys.borrow(py);
        keys.iter().any(|key| self.with_member(py, *key, |member| member.has_exchange()) == Some(true))
    }

    fn get_flush_wait_ms(&self, py: Python<'_>, now_ms: u64) -> u32 {
        let keys = self.exchanging_keys.borrow(py);
        let waits =
            keys.iter().filter_map(|key| self.with_member(py, *key, |member| member.get_flush_wait(now_ms)));
        waits.max().unwrap_or(0)
    }

    /// Returns the name and the message of a change in the store's availability.
    fn poll_notice(&self, py: Python<'_>, now_ms: u64) -> Option<(&'static str, &'static str)> {
        let keys = self.exchanging_keys.borrow(py);
        let notice =
            keys.iter().find_map(|key| self.with_member(py, *key, |member| member.poll_notice(now_ms))?)?;
        Some((notice.name(), notice.message()))
    }

    #[getter]
    fn has_pending_command(&self, py: Python<'_>) -> bool {
        self.with_member(py, 0, |member| member.get_pending_command()).flatten().is_some()
    }
}
