//! Warnings about settings that are valid but probably unintended.

use yanagi::bindings::Duration;
use yanagi::http::Request;
use yanagi::{Config, UNLIMITED};

use super::layer::Layer;
use super::limits::to_float;
use super::{bound, outage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigWarning {
    /// A stable identifier for scripts.
    pub code: &'static str,
    /// The index of the layer, where 0 is the outermost.
    pub layer: usize,
    pub message: String,
}

pub(super) fn find_warnings(layers: &[Layer], calls_per_second: f64) -> Vec<ConfigWarning> {
    let mut warnings = Vec::new();
    for (depth, layer) in layers.iter().enumerate() {
        let below = &layers[depth + 1..];
        let found = [
            ("inner_deadline", check_inner_deadline(layer, below)),
            ("breaker_never_opens", check_breaker_opens(&layer.config, calls_per_second)),
            ("unsafe_retry_in_layers", check_layered_post_retry(layer, below)),
            ("unsafe_retry", check_post_retry(layer)),
            ("nested_retries", check_nested_retries(layer, below)),
            ("unreachable_attempts", check_reachable_attempts(layer)),
            ("no_timeout", check_timeout(layer, below)),
            ("no_jitter", check_jitter(layer)),
        ];
        warnings.extend(
            found
                .into_iter()
                .filter_map(|(code, text)| Some(ConfigWarning { code, layer: depth, message: text? })),
        );
    }
    warnings
}

fn check_inner_deadline(layer: &Layer, below: &[Layer]) -> Option<String> {
    let inner = below.first().filter(|_| bound::outlasts_attempt(below, layer))?;
    let longest = bound::get_max_duration(below);
    let inner_duration =
        if longest.is_finite() { Duration(longest as u64).to_string() } else { "unlimited time".into() };
    Some(format!(
        "An attempt times out after {}, but {} can take {inner_duration}. It keeps running after the timeout, \
         and its spent mark is lost. Reduce its timeout.total, or send it the deadline: run yanagi's \
         middleware in it, or add it to this layer's http.propagate_to.",
        Duration(layer.attempt_limit.into()),
        inner.label,
    ))
}

fn check_breaker_opens(config: &Config, calls_per_second: f64) -> Option<String> {
    let length = outage::find_undetected_outage(config, calls_per_second)?;
    Some(format!(
        "The breaker stays closed through {} of continuous failures at {calls_per_second} calls/s. \
         Set breaker.failing_for to a short duration, or lower breaker.min_calls.",
        Duration(length),
    ))
}

/// Returns the classification of a POST without a caller's key, if `layer` retries it after it may have
/// taken effect.
fn get_retried_post(layer: &Layer) -> Option<Request> {
    let repeats = layer.max_fast_attempts + layer.get_hedge_count() > 1.0;
    Some(Request::new(&layer.config, "POST", false)).filter(|request| request.idempotent && repeats)
}

fn check_layered_post_retry(layer: &Layer, below: &[Layer]) -> Option<String> {
    get_retried_post(layer)?;
    let inner = below.iter().find(|inner| get_retried_post(inner).is_some())?;
    Some(format!(
        "This layer and {} both retry a POST that may have taken effect, and its attempts do not share \
         one key. Retry it in one layer, or forward the outermost Idempotency-Key.",
        inner.label,
    ))
}

fn check_post_retry(layer: &Layer) -> Option<String> {
    get_retried_post(layer).filter(|request| !request.keyed)?;
    Some("A POST with no Idempotency-Key is retried after it may have taken effect. Remove POST from http.methods.".into())
}

fn check_nested_retries(layer: &Layer, below: &[Layer]) -> Option<String> {
    let retries = |layer: &&Layer| layer.max_fast_attempts > 1.0;
    let inner = below.iter().find(retries).filter(|_| retries(&layer) && layer.config.nested())?;
    Some(format!("retry.nested is true, so this layer's attempts multiply those of {}.", inner.label))
}

fn check_reachable_attempts(layer: &Layer) -> Option<String> {
    let (configured, reachable) = (layer.config.max_attempts(), layer.max_fast_attempts);
    let cause = if layer.config.budget_burst() == 0 {
        "budget.burst is 0"
    } else {
        "the backoff delays exceed timeout.total"
    };
    (configured != UNLIMITED && reachable < to_float(configured)).then(|| {
        format!("retry.max_attempts is {configured}, but a call makes at most {reachable}, because {cause}.")
    })
}

fn check_timeout(layer: &Layer, below: &[Layer]) -> Option<String> {
    (layer.attempt_limit == UNLIMITED && bound::get_max_duration(below).is_infinite()).then(|| {
        "Attempts have no timeout, so a dependency that hangs blocks every call. Set timeout.attempt.".into()
    })
}

fn check_jitter(layer: &Layer) -> Option<String> {
    // A delay of one millisecond is too short to jitter.
    let fixed = layer.get_wait_bounds().next().is_some_and(|(min, max)| min == max && min > 1);
    (fixed && layer.max_fast_attempts > 1.0).then(|| {
        "Backoff delays have no jitter, so clients that fail together retry together. Set retry.jitter."
            .into()
    })
}
