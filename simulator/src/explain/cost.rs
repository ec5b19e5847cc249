//! Runs one call through a chain of real policies, against a service that fails every attempt the same way.

use std::collections::HashMap;

use yanagi::http::{Request, compute_forwarded_timeout};
use yanagi::{Call, CallOptions, Outcome, Policy, Report, Step, UNLIMITED};

use super::layer::Layer;
use super::limits::to_float;
use crate::Result;
use crate::client::{AttemptResult, classify_result};

/// A call that has not ended after this many steps is reported as unbounded.
const MAX_STEPS: u32 = 200_000;

/// The cost of one call. Either field may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// Attempts that reach the service.
    pub attempts: f64,
    /// The duration of the call in milliseconds.
    pub time: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Failure {
    Immediate,
    Hang,
}

/// Runs twice: minimum waits maximize the attempt count, and maximum waits maximize the duration.
pub(super) fn compute_cost(layers: &[Layer], failure: Failure, uses_spent_mark: bool) -> Result<Cost> {
    let run = |longest| {
        Chain::new(layers, failure, uses_spent_mark, longest)
            .get_call_cost(0, UNLIMITED)
            .map(|(cost, _)| cost)
    };
    let (min_wait_cost, max_wait_cost) = (run(false)?, run(true)?);
    Ok(Cost {
        attempts: min_wait_cost.attempts.max(max_wait_cost.attempts),
        time: min_wait_cost.time.max(max_wait_cost.time),
    })
}

/// Returns the maximum attempts of `layer` in one call, excluding hedges: if each fails immediately, and if
/// each hangs.
pub(super) fn count_layer_attempts(layer: &Layer) -> Result<(f64, f64)> {
    let attempts = |failure| -> Result<f64> {
        let chain = Chain::new(std::slice::from_ref(layer), failure, false, false);
        Ok(Chain { hedges: false, ..chain }.get_call_cost(0, UNLIMITED)?.0.attempts)
    };
    Ok((attempts(Failure::Immediate)?, attempts(Failure::Hang)?))
}

struct Chain<'a> {
    layers: &'a [Layer],
    failure: Failure,
    uses_spent_mark: bool,
    longest_waits: bool,
    hedges: bool,
    steps_left: u32,
    cache: HashMap<(usize, u32), (Cost, bool)>,
}

impl<'a> Chain<'a> {
    fn new(layers: &'a [Layer], failure: Failure, uses_spent_mark: bool, longest_waits: bool) -> Self {
        Self {
            layers,
            failure,
            uses_spent_mark,
            longest_waits,
            hedges: true,
            steps_left: MAX_STEPS,
            cache: HashMap::new(),
        }
    }

    /// Returns the cost of a call to the layer at `depth`, and whether its failure is marked spent.
    fn get_call_cost(&mut self, depth: usize, deadline: u32) -> Result<(Cost, bool)> {
        if depth == self.layers.len() {
            let time = if self.failure == Failure::Hang { f64::INFINITY } else { 0.0 };
            return Ok((Cost { attempts: 1.0, time }, false));
        }
        if !self.cache.contains_key(&(depth, deadline)) {
            let result = self.drive_layer(depth, deadline)?;
            self.cache.insert((depth, deadline), result);
        }
        Ok(self.cache[&(depth, deadline)])
    }

    fn drive_layer(&mut self, depth: usize, deadline: u32) -> Result<(Cost, bool)> {
        let layer = &self.layers[depth];
        let request = Request::new(&layer.config, "GET", true);
        let (mut waits, mut wait) = (layer.get_wait_bounds(), 0);
        let (mut policy, mut call) = (Policy::new(layer.get_config_with_delay(wait)?, 0), Call::new());
        let (mut attempts, mut now, mut hedges) =
            (0.0, 0, if self.hedges { layer.get_hedge_count() } else { 0.0 });
        let mut step = policy.start(&mut call, CallOptions::new().idempotent(true).deadline(deadline), now);
        while self.steps_left > 0 {
            self.steps_left -= 1;
            step = match step {
                Step::Attempt(attempt) => {
                    let inner_deadline_ms =
                        compute_forwarded_timeout(attempt.timeout_ms).filter(|_| layer.passes_deadline);
                    let (inner, spent) =
                        self.get_call_cost(depth + 1, inner_deadline_ms.unwrap_or(UNLIMITED))?;
                    let elapsed = inner.time.min(to_float(attempt.timeout_ms));
                    attempts += inner.attempts
                        * (1.0 + if elapsed > 0.0 { std::mem::take(&mut hedges) } else { 0.0 });
                    if elapsed.is_infinite() {
                        return Ok((Cost { attempts, time: elapsed }, false));
                    }
                    now += elapsed as u64;
                    let next =
                        waits.next().map_or(0, |(min, max)| if self.longest_waits { max } else { min });
                    if std::mem::replace(&mut wait, next) != next {
                        // Only the delay changes, so the config is still supported.
                        let _ = policy.reconfigure(layer.get_config_with_delay(next)?, now);
                    }
                    let report = if elapsed < inner.time {
                        classify_result(&layer.config, &request, AttemptResult::TimedOut)
                    } else {
                        Report::new(Outcome::Ambiguous).spent(spent && self.uses_spent_mark)
                    };
                    policy.report(&mut call, attempt.number, report, now)
                }
                Step::Wait(wait) => {
                    now += u64::from(wait.ms);
                    policy.resume(&mut call, now)
                }
                Step::End(ending) => return Ok((Cost { attempts, time: now as f64 }, ending.spent)),
            };
        }
        Ok((
            Cost { attempts: f64::INFINITY, time: to_float(deadline.min(layer.config.total_timeout())) },
            true,
        ))
    }
}
