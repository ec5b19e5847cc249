//! An upper bound on the cost of a call, for any mix of fast and slow failures.
//!
//! The spent mark stops a layer's retries only if the layer receives it. It is not received if the attempt
//! times out first, or if the inner layer made one attempt and had no time for another.

use super::cost::Cost;
use super::layer::Layer;
use super::limits::to_float;

pub(super) fn compute_worst_case(layers: &[Layer], uses_spent_mark: bool) -> Cost {
    // For the inner layers: the maximum attempts in any call, and in a call that fails without the spent
    // mark.
    let (mut max_attempts, mut max_unmarked_attempts) = (1.0, 1.0);
    for (depth, layer) in layers.iter().enumerate().rev() {
        let below = &layers[depth + 1..];
        let times_out = outlasts_attempt(below, layer);
        let full_cost_attempts =
            match (uses_spent_mark && !layer.config.nested() && !below.is_empty(), times_out) {
                (false, _) => layer.max_fast_attempts,
                (true, true) => layer.max_timeout_attempts,
                (true, false) => 1.0,
            };
        let unmarked_attempts = if full_cost_attempts < layer.max_fast_attempts {
            (layer.max_fast_attempts - full_cost_attempts) * max_unmarked_attempts
        } else {
            0.0
        };
        (max_attempts, max_unmarked_attempts) = (
            (full_cost_attempts + layer.get_hedge_count()) * max_attempts + unmarked_attempts,
            if times_out { max_attempts } else { max_unmarked_attempts },
        );
    }
    Cost { attempts: max_attempts, time: get_max_duration(layers) }
}

/// Whether a call to the layers `below` can still be running when an attempt of `layer` times out.
pub(super) fn outlasts_attempt(below: &[Layer], layer: &Layer) -> bool {
    let limit = to_float(layer.attempt_limit);
    // If the durations are equal, the response is still in transit at the timeout.
    !below.is_empty() && !layer.passes_deadline && limit.is_finite() && get_max_duration(below) >= limit
}

/// Returns the maximum duration of a call. A server's retry hint can delay any retry until the deadline.
pub(super) fn get_max_duration(layers: &[Layer]) -> f64 {
    let Some((layer, below)) = layers.split_first() else { return f64::INFINITY };
    let config = &layer.config;
    if config.concurrency() && config.queue() > 0 && !config.queue_in_total() {
        f64::INFINITY
    } else if layer.max_fast_attempts + layer.get_hedge_count() > 1.0
        || config.needs_attachments()
        || config.breaker_delays_calls()
    {
        to_float(config.total_timeout())
    } else {
        to_float(config.attempt_timeout()).min(get_max_duration(below))
    }
}
