use serde_json::{Value, json};

use super::timeline::Timeline;
use crate::metric::{Metric, Statistics};
use crate::scenario::{Scenario, Target};

/// The results of one contender in one scenario.
pub struct Results {
    pub(crate) runs: u32,
    /// For each metric, the values from the runs that produced one.
    pub(crate) values: [Vec<f64>; Metric::ALL.len()],
    pub(crate) timeline: Timeline,
}

impl Results {
    pub fn get_statistics(&self, metric: Metric) -> Option<Statistics> {
        Statistics::from_values(&self.values[metric as usize])
    }

    pub fn get_mean(&self, metric: Metric) -> Option<f64> {
        self.get_statistics(metric).map(|statistics| statistics.mean)
    }

    /// Returns false if no run produced the metric, such as latency when no call succeeded.
    pub fn meets_target(&self, target: &Target) -> bool {
        self.get_statistics(target.metric)
            .is_some_and(|it| if target.at_least { it.mean >= target.bound } else { it.mean <= target.bound })
    }

    /// Whether any sample found a client's breaker open.
    pub fn has_breaker_opened(&self) -> bool {
        self.timeline.points.iter().any(|point| point.open > 0.0)
    }

    /// Times are milliseconds, and null means never.
    pub fn to_json(&self, scenario: &Scenario) -> Value {
        json!({
            "metrics": Statistics::build_json(|metric| self.get_statistics(metric)),
            "met": scenario.targets.iter().map(|target| self.meets_target(target)).collect::<Value>(),
            "timeline": self.timeline.to_json(self.runs),
        })
    }
}
