//! The metrics that a run produces and that a scenario can set targets for.

use serde_json::{Value, json};

/// A measurement that each run produces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// The fraction of calls that succeed.
    Success,
    /// The number of calls that do not succeed.
    Lost,
    /// The number of attempts that reach the service per client call.
    AttemptsPerCall,
    /// Latency quantiles of successful calls.
    P50,
    P99,
    /// The time from the end of the last fault to the last call rejected without an attempt.
    LastRefusal,
    /// The time from the end of the last fault until goodput stays at or above 95% of calls.
    Recovery,
    /// Latency quantiles of failed calls.
    FailedP50,
    FailedP99,
    /// The maximum number of calls in progress at once, over all clients.
    PeakInProgress,
    /// The requests a second that reach the store of a shared policy. Writes include those that conflict.
    StoreReads,
    StoreWrites,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Ratio,
    Number,
    Milliseconds,
}

impl Metric {
    pub const ALL: [Self; 12] = [
        Self::Success,
        Self::Lost,
        Self::AttemptsPerCall,
        Self::P50,
        Self::P99,
        Self::LastRefusal,
        Self::Recovery,
        Self::FailedP50,
        Self::FailedP99,
        Self::PeakInProgress,
        Self::StoreReads,
        Self::StoreWrites,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Lost => "lost",
            Self::AttemptsPerCall => "attempts_per_call",
            Self::P50 => "p50",
            Self::P99 => "p99",
            Self::LastRefusal => "last_refusal",
            Self::Recovery => "recovery",
            Self::FailedP50 => "failed_p50",
            Self::FailedP99 => "failed_p99",
            Self::PeakInProgress => "peak_in_progress",
            Self::StoreReads => "store_reads",
            Self::StoreWrites => "store_writes",
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Success => Unit::Ratio,
            Self::Lost
            | Self::AttemptsPerCall
            | Self::PeakInProgress
            | Self::StoreReads
            | Self::StoreWrites => Unit::Number,
            Self::P50
            | Self::P99
            | Self::FailedP50
            | Self::FailedP99
            | Self::LastRefusal
            | Self::Recovery => Unit::Milliseconds,
        }
    }
}

/// Statistics of a metric over the runs that produced it. Recovery time is infinite if goodput never
/// recovers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

impl Statistics {
    pub(crate) fn from_values(values: &[f64]) -> Option<Self> {
        Some(Self {
            mean: values.iter().sum::<f64>() / values.len() as f64,
            min: values.iter().copied().reduce(f64::min)?,
            max: values.iter().copied().reduce(f64::max)?,
        })
    }

    /// An object with the statistics of each metric that has any. Null means never.
    pub(crate) fn build_json(get_statistics: impl Fn(Metric) -> Option<Self>) -> Value {
        let build_member = |metric: Metric| {
            let Self { mean, min, max } = get_statistics(metric)?;
            Some((metric.name(), json!({"mean": mean, "min": min, "max": max})))
        };
        Metric::ALL.into_iter().filter_map(build_member).collect()
    }
}
