//! One contender's results over a set of random scenarios. Every scenario has the same weight.

use serde_json::{Map, Value, json};

use super::Family;
use crate::Results;
use crate::metric::{Metric, Statistics};

/// A scenario is a regression if its success ratio is lower than without retries by more than this.
const REGRESSION_THRESHOLD: f64 = 0.01;

/// The result of one scenario.
pub(super) struct Sample {
    family: Family,
    loss: f64,
    /// The success ratio without retries, minus the contender's.
    deficit: f64,
    metrics: [Option<f64>; Metric::ALL.len()],
}

impl Sample {
    pub(super) fn new(family: Family, results: &Results, baseline_success: f64) -> Self {
        let success = results.get_mean(Metric::Success).unwrap_or(0.0);
        let metrics = Metric::ALL.map(|metric| results.get_mean(metric));
        Self { family, loss: 1.0 - success, deficit: baseline_success - success, metrics }
    }
}

pub struct Summary {
    samples: Vec<Sample>,
}

impl Summary {
    pub(super) fn new(samples: Vec<Sample>) -> Self {
        Self { samples }
    }

    /// The mean fraction of calls that are lost, in one family or in all.
    pub fn compute_loss(&self, family: Option<Family>) -> f64 {
        let samples =
            self.samples.iter().filter(|sample| family.is_none_or(|family| sample.family == family));
        Statistics::from_values(&samples.map(|sample| sample.loss).collect::<Vec<_>>())
            .map_or(0.0, |it| it.mean)
    }

    /// The number of regressions, and the number of scenarios compared. Overloads are left out, since every retry
    /// takes capacity from another call.
    pub fn count_regressions(&self) -> (usize, usize) {
        let compared = self.samples.iter().filter(|sample| sample.family != Family::Overload);
        (compared.clone().filter(|sample| sample.deficit > REGRESSION_THRESHOLD).count(), compared.count())
    }

    /// The most by which any scenario's success ratio is lower than without retries.
    pub fn compute_max_deficit(&self) -> f64 {
        self.samples.iter().map(|sample| sample.deficit).fold(0.0, f64::max)
    }

    /// Statistics over the scenarios that produced `metric`.
    pub fn get_statistics(&self, metric: Metric) -> Option<Statistics> {
        let values: Vec<_> =
            self.samples.iter().filter_map(|sample| sample.metrics[metric as usize]).collect();
        Statistics::from_values(&values)
    }

    pub fn to_json(&self) -> Value {
        let (regression_count, compared_count) = self.count_regressions();
        let mut family_losses = Map::new();
        for Sample { family, .. } in &self.samples {
            family_losses.entry(family.name()).or_insert_with(|| self.compute_loss(Some(*family)).into());
        }
        json!({
            "loss": self.compute_loss(None),
            "family_losses": family_losses,
            "regressions": regression_count,
            "compared": compared_count,
            "max_deficit": self.compute_max_deficit(),
            "metrics": Statistics::build_json(|metric| self.get_statistics(metric)),
            "scenario_losses": self.samples.iter().map(|sample| sample.loss).collect::<Value>(),
        })
    }
}
