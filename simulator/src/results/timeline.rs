//! Time series for plots, summed over a scenario's runs.

use hdrhistogram::Histogram;
use serde_json::{Value, json};

const MAX_POINTS: u64 = 300;

pub(super) fn create_histogram() -> Histogram<u64> {
    Histogram::new(2).expect("Histogram::new accepts 2 significant digits")
}

#[derive(Clone)]
pub(crate) struct Point {
    pub calls: u64,
    pub attempts: u64,
    /// The latencies of the calls that succeeded in this step.
    pub latencies: Histogram<u64>,
    pub open: f64,
}

pub(crate) struct Timeline {
    pub step: u64,
    pub points: Vec<Point>,
}

impl Timeline {
    /// A partial last step is omitted, since its rates would be too low.
    pub fn new(duration: u64) -> Self {
        let round_steps = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = round_steps.into_iter().find(|step| duration / step <= MAX_POINTS).unwrap_or(duration);
        let point = Point { calls: 0, attempts: 0, latencies: create_histogram(), open: 0.0 };
        Self { step, points: vec![point; (duration / step) as usize] }
    }

    pub fn get_point_mut(&mut self, time: u64) -> Option<&mut Point> {
        self.points.get_mut((time / self.step) as usize)
    }

    pub fn to_json(&self, runs: u32) -> Value {
        let compute_mean = |total: f64| (total / f64::from(runs) * 1000.0).round() / 1000.0;
        let compute_rate = |count: u64| json!(compute_mean(count as f64 * 1000.0 / self.step as f64));
        let build_series = |value: &dyn Fn(&Point) -> Value| self.points.iter().map(value).collect::<Value>();
        json!({
            "step": self.step,
            "calls": build_series(&|point| compute_rate(point.calls)),
            "load": build_series(&|point| compute_rate(point.attempts)),
            "goodput": build_series(&|point| compute_rate(point.latencies.len())),
            "p99": build_series(&|point| json!(get_quantile(&point.latencies, 0.99))),
            "breaker": build_series(&|point| json!(compute_mean(point.open))),
        })
    }
}

pub(super) fn get_quantile(latencies: &Histogram<u64>, quantile: f64) -> Option<f64> {
    (!latencies.is_empty()).then(|| latencies.median_equivalent(latencies.value_at_quantile(quantile)) as f64)
}
