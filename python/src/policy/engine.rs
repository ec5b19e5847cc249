//! The state of one policy. It holds no Python object.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use yanagi::components::{
    Charge, Endpoint, HeapAttachments, LimitKey, MAX_ENDPOINTS, Permit, TooManyEndpoints,
};
use yanagi::{Config, Event, State, UNLIMITED};

use super::gate::FleetGate;
use super::stats::{Stats, Totals};
use crate::cell::{CellGuard, GilCell};
use crate::config::{Settings, to_snapshot_error};
use crate::duration::{extract_signed_ms, to_seconds};
use crate::global_state::{self, Change, Epoch};

pub type CorePolicy = yanagi::Policy<Config, HeapAttachments<Box<FleetGate>>>;
/// An endpoint's weight, priority, zone index and read-only flag.
type EndpointFields = (Option<u16>, Option<u8>, u8, bool);

/// An event that Python has yet to dispatch.
#[derive(IntoPyObject)]
pub enum PendingEvent {
    /// The breaker's previous and new state.
    Breaker(&'static str, &'static str),
    /// The id of a queued call that may resume.
    Wake(u64),
}

pub struct EngineState {
    pub policy: CorePolicy,
    /// The id of each queued call that has not been woken.
    pub queued_calls: HashMap<Permit, u64>,
    pub events: VecDeque<PendingEvent>,
    is_held_open: bool,
    origin_count: u64,
    evicted_origin_totals: Totals,
    epoch: Epoch,
}

impl EngineState {
    fn new(py: Python<'_>, config: Config, seed: Option<u64>, endpoints: &[Endpoint]) -> Self {
        let attachments = HeapAttachments::with_gate(endpoints.to_vec(), None);
        Self {
            policy: yanagi::Policy::new(config, global_state::resolve_seed(py, seed)).attach(attachments),
            queued_calls: HashMap::new(),
            events: VecDeque::new(),
            is_held_open: false,
            origin_count: 0,
            evicted_origin_totals: Totals::default(),
            epoch: Epoch::get_current(py),
        }
    }

    pub fn set_gate(&mut self, gate: Option<Box<FleetGate>>) {
        let mut attachments = self.policy.attachments().clone();
        attachments.extension.gate = gate;
        self.policy = self.policy.clone().attach(attachments);
    }

    /// Moves the core's events to `events`. Call it after every method of `policy` that may produce one.
    #[inline]
    pub fn collect_events(&mut self) {
        while let Some(event) = self.policy.take_event() {
            self.events.extend(match event {
                Event::Breaker { from, to } => Some(PendingEvent::Breaker(from.name(), to.name())),
                Event::Wake(permit) => self.queued_calls.remove(&permit).map(PendingEvent::Wake),
                _ => None,
            });
        }
    }
}

#[pyclass(frozen, module = "yanagi._core")]
pub struct Engine {
    state: GilCell<EngineState>,
    seed: Option<u64>,
    endpoints: Vec<Endpoint>,
}

impl Engine {
    /// Borrows the state, after applying any test reset or fork that has occurred since the last use.
    #[inline(always)]
    pub fn borrow_state<'a>(&'a self, py: Python<'a>) -> CellGuard<'a, EngineState> {
        let mut state = self.state.borrow(py);
        if let Some(change) = state.epoch.poll_change(py) {
            self.apply_change(py, &mut state, change);
        }
        state
    }

    #[cold]
    fn apply_change(&self, py: Python<'_>, state: &mut EngineState, change: Change) {
        let initial = EngineState::new(py, *state.policy.config(), self.seed, &self.endpoints);
        if change == Change::Reset {
            let gate =
                state.policy.get_gate().map(|gate| gate.create_initial(global_state::generate_entropy(py)));
            *state = initial;
            return state.set_gate(gate.map(Box::new));
        }
        if let Some(gate) = state.policy.get_gate() {
            gate.handle_fork(global_state::generate_entropy(py));
        }
        // The parent's other threads do not exist in the child, so their permits would never be released.
        let mut attachments = state.policy.attachments().clone();
        attachments.concurrency = initial.policy.attachments().concurrency.clone();
        attachments.extension.keys.clear_permits();
        state.policy = state.policy.clone().attach(attachments);
        state.queued_calls.clear();
        if self.seed.is_none() {
            state.policy.reseed(global_state::generate_entropy(py));
        }
    }

    fn update_state<R>(&self, py: Python<'_>, operation: impl FnOnce(&mut EngineState) -> R) -> R {
        let mut state = self.borrow_state(py);
        let result = operation(&mut state);
        state.collect_events();
        result
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(
        py: Python<'_>,
        settings: &Settings,
        seed: Option<u64>,
        endpoints: Vec<EndpointFields>,
    ) -> PyResult<Self> {
        if endpoints.len() > MAX_ENDPOINTS {
            return Err(PyValueError::new_err(format!(
                "endpoints: got {}; {TooManyEndpoints}",
                endpoints.len()
            )));
        }
        let to_endpoint = |(weight, priority, zone, read_only): EndpointFields| {
            let endpoint = Endpoint::new().zone(zone).read_only(read_only);
            let endpoint = weight.map_or(endpoint, |weight| endpoint.weight(weight));
            priority.map_or(endpoint, |priority| endpoint.priority(priority))
        };
        let endpoints: Vec<_> = endpoints.into_iter().map(to_endpoint).collect();
        let state = GilCell::new(EngineState::new(py, *settings.0.config(), seed, &endpoints));
        Ok(Self { state, seed, endpoints })
    }

    fn poll_event(&self, py: Python<'_>) -> Option<PendingEvent> {
        self.state.borrow(py).events.pop_front()
    }

    /// Creates the engine of one HTTP origin, with the same config and a seed derived from this engine's.
    fn create_origin_engine(&self, py: Python<'_>) -> Self {
        let mut parent = self.borrow_state(py);
        let seed = self.seed.map(|seed| seed.wrapping_add(parent.origin_count));
        parent.origin_count += 1;
        let mut state = EngineState::new(py, *parent.policy.config(), seed, &[]);
        if parent.is_held_open {
            state.policy.open();
        }
        Self { state: GilCell::new(state), seed, endpoints: Vec::new() }
    }

    /// Adds the counters of an evicted origin to this engine's statistics.
    fn add_evicted_origin(&self, py: Python<'_>, origin: &Self) {
        let counters = origin.borrow_state(py).policy.attachments().counters;
        self.borrow_state(py).evicted_origin_totals.add_counters(&counters);
    }

    /// Whether replacing this engine with a new one could exceed a limit.
    fn has_active_limits(&self, py: Python<'_>, now_ms: u64) -> bool {
        self.borrow_state(py).policy.has_active_limits(now_ms)
    }

    #[getter]
    fn has_cost_limit(&self, py: Python<'_>) -> bool {
        self.borrow_state(py).policy.config().rate_cost_limit() != UNLIMITED
    }

    /// Replaces the `cost` that an attempt was charged at `charged_at` with `actual_cost`.
    fn correct_cost(
        &self,
        py: Python<'_>,
        key: Option<u64>,
        cost: u32,
        charged_at: u64,
        actual_cost: u32,
        now_ms: u64,
    ) {
        let (key, charge) = (key.map(LimitKey), Charge { cost, charged_at });
        self.update_state(py, |state| state.policy.correct_cost(key, charge, actual_cost, now_ms));
    }

    #[getter]
    fn is_held_open(&self, py: Python<'_>) -> bool {
        let mut state = self.borrow_state(py);
        state.is_held_open || state.policy.get_gate().is_some_and(|gate| gate.is_opening())
    }

    /// Returns the least healthy breaker state among this engine and `origins`.
    fn get_breaker_state(&self, py: Python<'_>, origins: Vec<PyRef<Self>>, now_ms: u64) -> &'static str {
        let engines = std::iter::once(self).chain(origins.iter().map(|origin| &**origin));
        let states = engines.map(|engine| engine.borrow_state(py).policy.state(now_ms));
        states.fold(State::Closed, State::max_by_severity).name()
    }

    fn get_stats<'py>(
        &self,
        py: Python<'py>,
        origins: Vec<PyRef<Self>>,
        now_ms: u64,
    ) -> PyResult<Bound<'py, PyDict>> {
        let mut stats = Stats::new(self.borrow_state(py).evicted_origin_totals.clone());
        for engine in std::iter::once(self).chain(origins.iter().map(|origin| &**origin)) {
            stats.add_policy(&engine.borrow_state(py).policy, now_ms);
        }
        stats.into_dict(py)
    }

    /// Returns whether each endpoint is up, and its load.
    fn get_endpoint_stats(&self, py: Python<'_>, now_ms: u64) -> Vec<(bool, u32)> {
        let state = self.borrow_state(py);
        let endpoints = state.policy.attachments().endpoints.as_ref();
        endpoints.iter().map(|endpoint| (endpoint.is_up(now_ms), endpoint.load(now_ms))).collect()
    }

    fn open(&self, py: Python<'_>) {
        self.update_state(py, |state| {
            state.is_held_open = true;
            state.policy.open();
        });
    }

    fn reset(&self, py: Python<'_>) {
        self.update_state(py, |state| {
            state.is_held_open = false;
            state.policy.reset();
        });
    }

    fn reconfigure(&self, py: Python<'_>, settings: &Settings, now_ms: u64) {
        if let Some(gate) = self.borrow_state(py).policy.get_gate() {
            gate.reconfigure(*settings.0.config());
        }
        // It has every attachment, so it supports every config.
        let _ = self.update_state(py, |state| state.policy.reconfigure(*settings.0.config(), now_ms));
    }

    fn save_snapshot<'py>(&self, py: Python<'py>, now_ms: u64) -> PyResult<Bound<'py, PyBytes>> {
        let mut buffer = [0; yanagi::Policy::SNAPSHOT_LEN];
        let length = self.borrow_state(py).policy.snapshot(now_ms, &mut buffer).map_err(to_snapshot_error)?;
        Ok(PyBytes::new(py, &buffer[..length]))
    }

    fn restore_snapshot(&self, snapshot: Cow<[u8]>, elapsed: &Bound<'_, PyAny>, now_ms: u64) -> PyResult<()> {
        let elapsed_ms = extract_signed_ms(elapsed, "elapsed")?.clamp(0, u64::MAX.into()) as u64;
        self.update_state(elapsed.py(), |state| state.policy.restore_exact(&snapshot, elapsed_ms, now_ms))
            .map_err(to_snapshot_error)
    }

    /// Returns the index of an endpoint whose probe is due, or else the seconds until one is.
    fn poll_probe(&self, py: Python<'_>, now_ms: u64) -> (Option<u8>, Option<f64>) {
        let probe = self.update_state(py, |state| state.policy.next_probe(now_ms));
        (probe.ok(), probe.err().and_then(to_seconds))
    }

    fn record_probe(&self, py: Python<'_>, index: u8, healthy: bool, now_ms: u64) {
        self.update_state(py, |state| state.policy.record_probe(index, healthy, now_ms));
    }
}
