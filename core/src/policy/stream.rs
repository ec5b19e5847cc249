//! A stream after its first item: how long a read may take, and how a failed read ends it.

use core::borrow::Borrow;

use super::{Call, Policy};
use crate::components::Attachments;
use crate::time::UNLIMITED;
use crate::{Config, Ending, Outcome, Reason, Report, State};

/// A stream that has delivered its first item, which cannot be taken back, so it is never retried.
///
/// Until that item, a stream is an ordinary call with [`keeps_permit`](super::CallOptions::keeps_permit) and no
/// hedging. The call ends there, so the policy's latencies, probes and timeouts never include the consumer's time.
/// The host then limits each read to [`compute_item_timeout`](Self::compute_item_timeout), passes a failed read to
/// [`Policy::fail_stream`], and releases the permit when the stream ends or is closed.
///
/// ```
/// use yanagi::{Config, Outcome, Policy, Reason, Stream, UNLIMITED};
///
/// let mut policy = Policy::new(&Config::DEFAULT, 7);
/// let ending = policy.fail_stream(Stream::new(1, false), Outcome::Transient.into(), UNLIMITED, 500);
/// assert_eq!((ending.reason, ending.unknown), (Reason::OutcomeUnknown, true));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Stream {
    attempts: u32,
    idempotent: bool,
}

impl Stream {
    /// The stream of a call that ended after this many `attempts`, and was or was not `idempotent`.
    pub const fn new(attempts: u32, idempotent: bool) -> Self {
        Self { attempts, idempotent }
    }

    /// The timeout of a read that starts now, or [`UNLIMITED`]. `caller_remaining_ms` is the time until the
    /// consumer's deadline, or [`UNLIMITED`].
    pub fn compute_item_timeout(config: &Config, caller_remaining_ms: u32) -> u32 {
        config.idle_timeout().min(caller_remaining_ms)
    }

    fn build_ending(self, report: &Report) -> Ending {
        // The first item shows that the operation has started, whatever the error says about being safe to repeat.
        let unknown = report.unknown || !self.idempotent;
        let reason = match report.outcome {
            Outcome::Success => return Ending::new(Reason::Success, self.attempts),
            Outcome::Permanent => Reason::Permanent,
            Outcome::Cancelled => Reason::Cancelled,
            _ if !self.idempotent => Reason::OutcomeUnknown,
            _ if report.timed_out => Reason::Deadline,
            _ => Reason::Attempts,
        };
        Ending {
            retry_after_ms: (1..UNLIMITED).contains(&report.hint_ms).then_some(report.hint_ms),
            spent: report.spent || self.attempts > 1,
            unknown,
            timed_out: report.timed_out,
            ..Ending::new(reason, self.attempts)
        }
    }
}

impl<C: Borrow<Config>, A: Attachments> Policy<C, A> {
    /// Ends `stream` with the `report` of a failed read, and returns the ending for its error. Drain the events
    /// afterwards.
    ///
    /// A closed breaker counts the failure, unless the consumer's deadline caused it: `caller_remaining_ms` is the
    /// time that is left of that deadline at `now`.
    pub fn fail_stream(
        &mut self,
        stream: Stream,
        report: Report,
        caller_remaining_ms: u32,
        now: u64,
    ) -> Ending {
        let mut call = Call::new();
        let mut engine = self.create_engine(&mut call, now);
        let (config, now, health) = (engine.config, engine.now, &mut *engine.health);
        let is_dependency_failure =
            report.outcome.is_failure() && !report.client_side && caller_remaining_ms > 0;
        // The stream is older than any outage, so it is no probe.
        if is_dependency_failure
            && health.breaker.get_stored_state() == State::Closed
            && let Ok(ticket) = health.breaker.admit(config, now)
        {
            health.breaker.record(config, ticket, report.outcome, &mut health.rng, now);
            if health.breaker.get_stored_state() == State::Open {
                engine.handle_opening(State::Closed);
            }
            engine.report_to_gate(now, report.outcome, 0);
        }
        stream.build_ending(&report)
    }
}
