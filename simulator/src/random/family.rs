//! The distributions from which scenarios are drawn.

use serde_json::{Value, json};
use yanagi::Rng;

use crate::client::sample_uniform;

/// A kind of fault, with a distribution of its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Outage,
    Flapping,
    Flaky,
    Hang,
    Throttling,
    Overload,
    /// Connections are refused as each instance restarts in turn, and calls are not idempotent.
    RollingRestart,
    /// Some responses are slow, perhaps beyond the attempt timeout.
    Slowdown,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Outage => "outage",
            Self::Flapping => "flapping",
            Self::Flaky => "flaky",
            Self::Hang => "hang",
            Self::Throttling => "throttling",
            Self::Overload => "overload",
            Self::RollingRestart => "rolling-restart",
            Self::Slowdown => "slowdown",
        }
    }

    /// Draws a scenario document. If `is_nearly_full`, healthy traffic uses 50 to 90% of the service's capacity.
    pub(super) fn draw_document(self, is_nearly_full: bool, seed: u64) -> Value {
        let mut sampler = Sampler(Rng::new(seed));
        let client_count = sampler.draw_log_uniform(1.0, 200.0).round();
        let calls_per_second = sampler.draw_log_uniform(10.0, 300.0);
        let mut service = json!({"latency": format_seconds(sampler.draw_log_uniform(0.002, 0.5))});
        let faults = self.draw_faults(&mut sampler);
        let load_range =
            if self == Self::Overload { Some((1.1, 3.0)) } else { is_nearly_full.then_some((0.5, 0.9)) };
        if let Some((min_load, max_load)) = load_range {
            service["capacity"] = json!({
                "per_second": round_to_thousandths(calls_per_second / sampler.draw_uniform(min_load, max_load)),
                "rejection_cost": round_to_thousandths(sampler.draw_uniform(0.0, 0.3)),
            });
        }
        json!({
            "version": 1,
            "duration": "90s",
            "clients": {
                "count": client_count as u32,
                "calls_per_second": round_to_thousandths(calls_per_second / client_count),
                "idempotent": self != Self::RollingRestart,
            },
            "service": service,
            "faults": faults,
        })
    }

    fn draw_faults(self, sampler: &mut Sampler) -> Vec<Value> {
        let start_seconds = sampler.draw_uniform(10.0, 30.0);
        let build_fault = |kind: &str, at: f64, length: f64| json!({"kind": kind, "at": format_seconds(at), "for": format_seconds(length)});
        match self {
            Self::Outage => vec![build_fault("fail", start_seconds, sampler.draw_log_uniform(0.1, 40.0))],
            Self::Flapping => {
                let period = sampler.draw_uniform(4.0, 30.0);
                let mut fault = build_fault(
                    "fail",
                    sampler.draw_uniform(0.0, period),
                    period * sampler.draw_uniform(0.05, 0.5),
                );
                fault["every"] = format_seconds(period).into();
                vec![fault]
            }
            Self::Flaky => {
                vec![json!({"kind": "fail", "share": round_to_thousandths(sampler.draw_uniform(0.02, 0.9))})]
            }
            Self::Hang => vec![build_fault("hang", start_seconds, sampler.draw_log_uniform(1.0, 30.0))],
            Self::Throttling => {
                vec![build_fault("throttle", start_seconds, sampler.draw_log_uniform(0.5, 20.0))]
            }
            Self::Overload => Vec::new(),
            Self::RollingRestart => {
                let (instance_count, length) =
                    (sampler.0.draw_between(1, 5), sampler.draw_log_uniform(1.0, 8.0));
                let build_restart = |index| {
                    let mut fault =
                        build_fault("refuse", start_seconds + f64::from(index) * (length + 3.0), length);
                    fault["share"] = round_to_thousandths(1.0 / f64::from(instance_count)).into();
                    fault
                };
                (0..instance_count).map(build_restart).collect()
            }
            Self::Slowdown => {
                let mut fault = build_fault("slow", start_seconds, sampler.draw_uniform(5.0, 40.0));
                fault["share"] = round_to_thousandths(sampler.draw_uniform(0.1, 1.0)).into();
                fault["latency"] = format_seconds(sampler.draw_uniform(2.0, 20.0)).into();
                vec![fault]
            }
        }
    }
}

struct Sampler(Rng);

impl Sampler {
    fn draw_uniform(&mut self, min: f64, max: f64) -> f64 {
        min + (max - min) * sample_uniform(&mut self.0)
    }

    fn draw_log_uniform(&mut self, min: f64, max: f64) -> f64 {
        self.draw_uniform(min.ln(), max.ln()).exp()
    }
}

fn format_seconds(seconds: f64) -> String {
    format!("{}ms", (seconds * 1000.0).round())
}

fn round_to_thousandths(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
