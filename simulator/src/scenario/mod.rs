//! The traffic, service and faults of a run. Times are milliseconds from the start of the run.

mod fault;
mod json;
mod parse;

use std::ops::Range;

use crate::metric::Metric;
pub use fault::{Fault, FaultKind};

/// The version of the scenario file format.
pub const VERSION: u32 = 1;
pub const MAX_DURATION_MS: u64 = 24 * 3_600_000;
pub const MAX_CLIENTS: u32 = 100_000;
/// The maximum number of clients with a store, or of one-call clients in progress.
pub const MAX_PROCESSES: u32 = 50_000;
pub const MAX_LAYERS: u32 = 8;
/// The maximum expected number of calls in one run.
pub const MAX_CALLS: u32 = 20_000_000;
/// The maximum length of `faults` and of `bursts`.
pub const MAX_ITEMS: usize = 100;

macro_rules! built_in {
    ($($name:literal),+) => {
        /// The name and JSON text of each built-in scenario.
        pub const BUILT_IN: &[(&str, &str)] =
            &[$(($name, include_str!(concat!("../../scenarios/", $name, ".json")))),+];
    };
}

built_in!(
    "flaky",
    "half-failing",
    "blip",
    "cold-burst",
    "warm-burst",
    "outage",
    "long-outage",
    "overload",
    "throttled",
    "flapping",
    "hang",
    "slow-tail",
    "chain"
);

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub name: String,
    pub description: String,
    /// The period during which calls arrive.
    pub duration: u64,
    /// The additional time for calls to finish. Calls still in progress after it count as lost.
    pub drain: u64,
    pub clients: Clients,
    /// With a store, the outermost clients share their policy.
    pub store: Option<Store>,
    pub chain: Chain,
    pub service: Service,
    pub faults: Vec<Fault>,
    /// Only calls that start in this range count towards the metrics.
    pub measure: Range<u64>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Clients {
    /// The number of clients. Each has its own policy instance.
    pub count: u32,
    /// The mean rate of each client's Poisson arrivals.
    pub calls_per_second: f64,
    /// Whether calls are GET requests rather than POST.
    pub idempotent: bool,
    /// Whether each call is made by a new client, as in a function that never starts warm.
    pub one_call: bool,
    pub bursts: Vec<Burst>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Store {
    /// The mean round trip.
    pub latency: u64,
    /// The longest that a call waits for it.
    pub timeout: u32,
}

/// Calls that every client starts simultaneously.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Burst {
    pub at: u64,
    pub calls: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chain {
    /// The number of policies that a call passes through. All clients share one instance of each inner
    /// layer.
    pub layers: u32,
    pub spent_mark: bool,
    pub deadlines: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Service {
    pub latency: u64,
    pub capacity: Option<Capacity>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity {
    pub per_second: f64,
    /// The queue's capacity, in milliseconds of work.
    pub queue: u64,
    /// The cost of rejecting a request, as a fraction of the cost of serving it.
    pub rejection_cost: f64,
    pub rejection_status: u16,
}

/// A bound on the mean of a metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub metric: Metric,
    pub bound: f64,
    pub at_least: bool,
}

impl Scenario {
    /// Creates a scenario with one client, no faults and unlimited service capacity.
    pub fn new_healthy(calls_per_second: f64, duration: u64) -> Self {
        Self {
            name: String::new(),
            description: String::new(),
            duration,
            drain: 600_000,
            clients: Clients {
                count: 1,
                calls_per_second,
                idempotent: true,
                one_call: false,
                bursts: Vec::new(),
            },
            store: None,
            chain: Chain { layers: 1, spent_mark: true, deadlines: true },
            service: Service { latency: 20, capacity: None },
            faults: Vec::new(),
            measure: 0..duration,
            targets: Vec::new(),
        }
    }

    pub fn get_built_in(name: &str) -> Option<Self> {
        BUILT_IN
            .iter()
            .find(|(known, _)| *known == name)
            .and_then(|(_, text)| Self::from_json(text, name).ok())
    }

    /// Returns the end time of the last fault, if it is before the end of the run.
    pub fn get_last_fault_end(&self) -> Option<u64> {
        let ends = self.faults.iter().filter_map(|fault| fault.get_spans(self.duration).next_back());
        ends.map(|span| span.end).max().filter(|end| *end < self.duration)
    }
}
