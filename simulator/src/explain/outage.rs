//! Determines whether a breaker opens by simulating an outage.

use yanagi::{Config, UNLIMITED};

use crate::scenario::{Fault, FaultKind, MAX_DURATION_MS};
use crate::{Contender, Error, Scenario, simulate_scenario};

const MAX_CALLS: f64 = 200_000.0;
/// Unlimited retries can make a run very long, so it is aborted after this many progress reports.
const MAX_PROGRESS_REPORTS: u32 = 100;

/// Returns the duration of an outage during which the breaker stays closed, although it lasts twice as long
/// as any breaker rule requires.
pub(super) fn find_undetected_outage(config: &Config, calls_per_second: f64) -> Option<u64> {
    if !config.breaker() {
        return None;
    }
    let or_zero = |limit| if limit == UNLIMITED { 0.0 } else { f64::from(limit) };
    let time_of = |calls: f64| calls * 1000.0 / calls_per_second;
    let detection_time = f64::from(config.window())
        + or_zero(config.failing_for())
        + time_of(or_zero(config.consecutive_failures()) + 10.0);
    let longest = ((2.0 * detection_time).min(time_of(MAX_CALLS)) as u64)
        .next_multiple_of(1000)
        .clamp(1000, MAX_DURATION_MS);
    // Most breakers open early, so short outages are tried first.
    let lengths = [longest / 256, longest / 16, longest];
    lengths
        .into_iter()
        .all(|length| is_breaker_always_closed(config, calls_per_second, length))
        .then_some(longest)
}

fn is_breaker_always_closed(config: &Config, calls_per_second: f64, length: u64) -> bool {
    let faults = vec![Fault::new_permanent(FaultKind::Refuse)];
    let outage = Scenario { faults, drain: 0, ..Scenario::new_healthy(calls_per_second, length) };
    let mut remaining_reports = 0..MAX_PROGRESS_REPORTS;
    let mut progress = |_| remaining_reports.next().map(drop).ok_or(Error(String::new()));
    simulate_scenario(&outage, &Contender::Policies(vec![*config]), 0..1, &mut progress)
        .is_ok_and(|it| !it.has_breaker_opened())
}
