//! Process-wide state, through which a test reset or a fork reaches every policy, and the system clock.

use pyo3::prelude::*;
use yanagi::host;

use crate::cell::GilCell;
use crate::forks::{get_fork_count, increment_fork_count};

struct GlobalState {
    /// `yanagi.testing` has replaced the system clock.
    has_default_clock: bool,
    /// The seed of every object that was created without one.
    default_seed: Option<u64>,
    /// Distinguishes processes that were restored from the same snapshot.
    salt: u64,
    reset_count: u32,
    /// Counts the endings that have been attached to errors and results.
    ending_serial: u64,
}

static GLOBAL_STATE: GilCell<GlobalState> = GilCell::new(GlobalState {
    has_default_clock: false,
    default_seed: None,
    salt: 0,
    reset_count: 0,
    ending_serial: 0,
});

/// Stored next to state that must be rebuilt after a test reset or a fork.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    resets: u32,
    pub forks: u32,
}

#[derive(PartialEq, Eq)]
pub enum Change {
    /// Discard all state. The clock may have been replaced.
    Reset,
    /// This is a child process, in which only the forking thread exists.
    Fork,
}

impl Epoch {
    #[inline]
    pub fn get_current(py: Python<'_>) -> Self {
        Self { resets: GLOBAL_STATE.borrow(py).reset_count, forks: get_fork_count() }
    }

    /// Advances to the current epoch, and returns the change since the previous call.
    #[inline]
    pub fn poll_change(&mut self, py: Python<'_>) -> Option<Change> {
        let current = Self::get_current(py);
        if *self == current {
            return None;
        }
        let previous = std::mem::replace(self, current);
        Some(if previous.resets == current.resets { Change::Fork } else { Change::Reset })
    }
}

/// Returns `seed`, or else the default seed, or else a random one.
pub fn resolve_seed(py: Python<'_>, seed: Option<u64>) -> u64 {
    let seed = seed.or(GLOBAL_STATE.borrow(py).default_seed);
    seed.unwrap_or_else(|| generate_entropy(py))
}

/// Returns a different value on every call and in every process.
pub fn generate_entropy(py: Python<'_>) -> u64 {
    host::generate_seed() ^ GLOBAL_STATE.borrow(py).salt
}

#[inline]
pub fn has_default_clock(py: Python<'_>) -> bool {
    GLOBAL_STATE.borrow(py).has_default_clock
}

#[inline]
pub fn get_ending_serial(py: Python<'_>) -> u64 {
    GLOBAL_STATE.borrow(py).ending_serial
}

pub fn increment_ending_serial(py: Python<'_>) -> u64 {
    let mut state = GLOBAL_STATE.borrow(py);
    state.ending_serial += 1;
    state.ending_serial
}

/// Returns a number that identifies this process. Serials from different processes are not comparable.
#[pyfunction]
pub fn get_process_token(py: Python<'_>) -> u32 {
    static BASE: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| host::generate_seed() as u32);
    BASE.wrapping_add(Epoch::get_current(py).forks)
}

/// Makes every policy, component and memory store discard its state on its next use.
#[pyfunction]
pub fn reset_all(py: Python<'_>, has_default_clock: bool, default_seed: Option<u64>) {
    let mut state = GLOBAL_STATE.borrow(py);
    state.reset_count = state.reset_count.wrapping_add(1);
    (state.has_default_clock, state.default_seed) = (has_default_clock, default_seed);
}

/// Records that this process was restored from a snapshot. Its copies may share a process id, so `salt` is random.
#[pyfunction]
#[pyo3(signature = (salt=0))]
pub fn handle_fork(py: Python<'_>, salt: u64) {
    increment_fork_count();
    GLOBAL_STATE.borrow(py).salt ^= salt;
}

#[pyfunction]
pub fn read_system_clock_ms() -> u64 {
    host::now_ms()
}

#[pyfunction]
pub fn read_coarse_system_clock_ms() -> u64 {
    host::coarse_now_ms()
}

/// Returns 32 random hexadecimal digits.
#[pyfunction]
pub fn generate_request_id(py: Python<'_>) -> String {
    format!("{:016x}{:016x}", generate_entropy(py), generate_entropy(py))
}
