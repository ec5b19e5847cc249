//! The components of a policy, for standalone use. The public classes wrap these and pass them the time.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use yanagi::{Config, Delays, Reason, Rng, UNLIMITED};

use crate::cell::GilCell;
use crate::config::{Settings, to_snapshot_error};
use crate::ending::Ending;
use crate::global_state::{self, Change, Epoch};
use crate::report::parse_outcome;

/// A core component that is rebuilt after a test reset, and reseeded after a fork.
struct Component<T> {
    config: Config,
    seed: Option<u64>,
    build: fn(&Config, u64) -> T,
    reseed: fn(&mut T, u64),
    state: GilCell<(T, Epoch)>,
}

impl<T> Component<T> {
    fn new(
        settings: &Bound<'_, Settings>,
        seed: Option<u64>,
        build: fn(&Config, u64) -> T,
        reseed: fn(&mut T, u64),
    ) -> Self {
        let (py, config) = (settings.py(), *settings.get().0.config());
        let state =
            GilCell::new((build(&config, global_state::resolve_seed(py, seed)), Epoch::get_current(py)));
        Self { config, seed, build, reseed, state }
    }

    fn with_state<R>(&self, py: Python<'_>, operation: impl FnOnce(&mut T, &Config) -> R) -> R {
        let (state, epoch) = &mut *self.state.borrow(py);
        match epoch.poll_change(py) {
            Some(Change::Reset) => {
                *state = (self.build)(&self.config, global_state::resolve_seed(py, self.seed))
            }
            Some(Change::Fork) if self.seed.is_none() => {
                (self.reseed)(state, global_state::generate_entropy(py))
            }
            _ => {}
        }
        operation(state, &self.config)
    }
}

#[pyclass(frozen, module = "yanagi._core")]
pub struct Backoff(Component<Delays>);

#[pymethods]
impl Backoff {
    #[new]
    fn new(settings: &Bound<'_, Settings>, seed: Option<u64>) -> Self {
        Self(Component::new(
            settings,
            seed,
            |config, seed| Delays::new(config.backoff(), seed),
            Delays::reseed,
        ))
    }

    fn draw_next_delay_ms(&self, py: Python<'_>) -> u32 {
        self.0.with_state(py, |delays, _| delays.next_ms())
    }

    fn draw_delay_ms(&self, py: Python<'_>, retry: u64) -> u32 {
        self.0.with_state(py, |delays, _| delays.delay(retry.try_into().unwrap_or(u32::MAX)))
    }

    fn reset(&self, py: Python<'_>) {
        self.0.with_state(py, |delays, _| delays.reset());
    }
}

/// A breaker's permission for one attempt. `Breaker.admit` returns it, and `Breaker.record` takes it.
#[pyclass(frozen, module = "yanagi")]
pub struct Ticket(yanagi::Ticket);

#[derive(IntoPyObject)]
enum Admission {
    Admitted(Ticket),
    Rejected(Ending),
}

#[pyclass(frozen, module = "yanagi._core")]
pub struct Breaker(Component<(yanagi::Breaker, Rng)>);

#[pymethods]
impl Breaker {
    #[new]
    fn new(settings: &Bound<'_, Settings>, seed: Option<u64>) -> Self {
        let build = |_: &Config, seed| (yanagi::Breaker::new(), Rng::new(seed));
        Self(Component::new(settings, seed, build, |(_, rng), seed| *rng = Rng::new(seed)))
    }

    fn admit(&self, py: Python<'_>, now_ms: u64) -> Admission {
        match self.0.with_state(py, |(breaker, _), config| breaker.admit(config, now_ms)) {
            Ok(ticket) => Admission::Admitted(Ticket(ticket)),
            Err(wait_ms) => {
                let mut ending = yanagi::Ending::new(Reason::CircuitOpen, 0);
                (ending.retry_after_ms, ending.spent) = ((wait_ms != UNLIMITED).then_some(wait_ms), true);
                Admission::Rejected(ending.into())
            }
        }
    }

    fn record(&self, py: Python<'_>, ticket: &Ticket, outcome: &str, now_ms: u64) -> PyResult<()> {
        let outcome = parse_outcome(outcome)?;
        self.0
            .with_state(py, |(breaker, rng), config| breaker.record(config, ticket.0, outcome, rng, now_ms));
        Ok(())
    }

    fn get_state(&self, py: Python<'_>, now_ms: u64) -> &'static str {
        self.0.with_state(py, |(breaker, _), _| breaker.state(now_ms).name())
    }

    fn open(&self, py: Python<'_>) {
        self.0.with_state(py, |(breaker, _), _| breaker.open());
    }

    fn reset(&self, py: Python<'_>) {
        self.0.with_state(py, |(breaker, _), _| breaker.reset());
    }
}

#[pyclass(frozen, module = "yanagi._core")]
pub struct Budget(Component<yanagi::Budget>);

#[pymethods]
impl Budget {
    #[new]
    fn new(settings: &Bound<'_, Settings>) -> Self {
        Self(Component::new(settings, None, |config, _| yanagi::Budget::new(config), |_, _| {}))
    }

    fn withdraw(&self, py: Python<'_>, now_ms: u64) -> bool {
        self.0.with_state(py, |budget, config| budget.withdraw(config, now_ms).is_ok())
    }

    fn deposit(&self, py: Python<'_>) {
        self.0.with_state(py, |budget, config| budget.deposit(config));
    }

    fn refund(&self, py: Python<'_>) {
        self.0.with_state(py, |budget, config| budget.refund(config));
    }

    fn get_tokens(&self, py: Python<'_>, now_ms: u64) -> f64 {
        self.0.with_state(py, |budget, config| budget.compute_millionths(config, now_ms) as f64 / 1e6)
    }
}

#[pyclass(frozen, module = "yanagi._core")]
pub struct Reconnect(Component<yanagi::Reconnect>);

#[pymethods]
impl Reconnect {
    #[new]
    fn new(settings: &Bound<'_, Settings>, seed: Option<u64>) -> Self {
        Self(Component::new(settings, seed, yanagi::Reconnect::new, yanagi::Reconnect::reseed))
    }

    fn handle_connect(&self, py: Python<'_>, now_ms: u64) {
        self.0.with_state(py, |reconnect, _| reconnect.connected(now_ms));
    }

    /// Returns the delay in milliseconds before the next connection attempt.
    fn handle_disconnect(&self, py: Python<'_>, now_ms: u64) -> u32 {
        self.0.with_state(py, |reconnect, _| reconnect.disconnected(now_ms))
    }

    #[getter]
    fn failure_count(&self, py: Python<'_>) -> u32 {
        self.0.with_state(py, |reconnect, _| reconnect.failures())
    }

    fn save_snapshot<'py>(&self, py: Python<'py>, now_ms: u64) -> PyResult<Bound<'py, PyBytes>> {
        let mut buffer = [0; yanagi::Reconnect::SNAPSHOT_LEN];
        let length = self.0.with_state(py, |reconnect, _| reconnect.snapshot(now_ms, &mut buffer));
        Ok(PyBytes::new(py, &buffer[..length.map_err(to_snapshot_error)?]))
    }

    fn restore_snapshot(&self, py: Python<'_>, snapshot: Cow<[u8]>) -> PyResult<()> {
        self.0.with_state(py, |reconnect, _| reconnect.restore(&snapshot)).map_err(to_snapshot_error)
    }
}
