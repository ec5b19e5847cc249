//! Events for `tracing`, with the target `yanagi`. A successful first attempt emits none.

use core::fmt;

use tracing::{debug, info, warn};

use super::Notice;
use super::name::Name;
use crate::{Cause, Ending, Outcome, Reason, Report, State, Step};

struct Failure<F>(F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> fmt::Display for Failure<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}

/// Emits a failed `attempt`, and the `step` that follows it.
pub(super) fn emit_failure(
    name: &Name,
    attempt: u32,
    report: &Report,
    step: &Step,
    write_error: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result,
) {
    let (policy, outcome, error) = (|| name.as_str(), report.outcome.name(), Failure(write_error));
    match step {
        _ if report.outcome == Outcome::Success => {}
        // The caller receives a permanent error at once, and it is often expected.
        Step::End(Ending { reason: reason @ (Reason::Permanent | Reason::Cancelled), .. }) => {
            debug!(target: "yanagi", policy = policy(), attempt, outcome, %error, reason = reason.name(), "call failed");
        }
        Step::End(Ending { reason, .. }) => {
            warn!(target: "yanagi", policy = policy(), attempt, outcome, %error, reason = reason.name(), "call failed");
        }
        Step::Wait(wait) if wait.cause != Cause::Attempts => {
            warn!(target: "yanagi", policy = policy(), attempt, outcome, %error, delay_ms = wait.ms, "retrying");
        }
        _ => warn!(target: "yanagi", policy = policy(), attempt, outcome, %error, "attempt failed"),
    }
}

/// Emits at the debug level, because an outage can reject every call, and the breaker's own event reports it.
#[inline]
pub(super) fn emit_ending(name: &Name, ending: &Ending) {
    if ending.reason != Reason::Success || ending.attempts > 1 {
        emit_notable_ending(name, ending);
    }
}

#[cold]
fn emit_notable_ending(name: &Name, &Ending { reason, attempts, .. }: &Ending) {
    debug!(target: "yanagi", policy = name.as_str(), attempts, reason = reason.name(), "call ended");
}

#[cold]
pub(super) fn emit_notice(name: &Name, notice: Notice) {
    let policy = name.as_str();
    match notice {
        Notice::Breaker { from: State::Closed, to } => {
            warn!(target: "yanagi", policy, from = State::Closed.name(), to = to.name(), "breaker changed state");
        }
        Notice::Breaker { from, to } => {
            info!(target: "yanagi", policy, from = from.name(), to = to.name(), "breaker changed state");
        }
        Notice::Step(_) => {}
    }
}
