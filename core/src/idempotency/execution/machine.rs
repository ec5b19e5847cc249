//! The execution's states and transitions.

use super::release::Effects;
use super::retry::WriteRetry;
use super::types::{Event, Finding, OnUnknown, Operation, Options, Resolution, Step};
use crate::idempotency::{Answer, Effect, Stale};
use crate::{Ending, NestedCalls, Reason};

/// What an enclosing scope records for a failed request whose retry cannot run the handler again.
const RETAINED_ENDING: Ending =
    Ending { spent: true, unknown: true, ..Ending::new(Reason::OutcomeUnknown, 1) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Claiming,
    /// The record is owned, and the caller has not yet polled this step.
    Ready(Step),
    /// The lookup function or the handler is running.
    Running(Step),
    /// The final write is in progress.
    Writing(Operation),
    /// The handler will not start, and a claim that may have been applied is being undone.
    RollingBack,
    Done,
}

/// One idempotent call: see the [module](super). `now` is monotonic milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Execution {
    options: Options,
    resolution: Option<Resolution>,
    phase: Phase,
    effects: Effects,
    /// The final step, which the caller gets when it is no longer waiting.
    outcome: Step,
    /// While the caller waits for the store: when it stops. `u64::MAX` is never.
    wait_deadline: Option<u64>,
    /// When to renew the lease. `None` once the lease is lost or no longer renewed.
    renew_at: Option<u64>,
    write_attempts: u8,
    write_retry: WriteRetry,
    retained_ending: Option<Ending>,
    pending_operation: Option<Operation>,
    /// One bit for each [`Event`].
    pending_events: u8,
}

impl Execution {
    /// Starts with a claim. `remaining_ms` is the time until the caller's deadline, which limits the claim only:
    /// a host that is frozen once it returns would otherwise lose the final write.
    pub fn new(options: Options, remaining_ms: Option<u64>, now: u64) -> Self {
        let mut execution = Self {
            options,
            resolution: None,
            phase: Phase::Claiming,
            effects: Effects::default(),
            outcome: Step::TimedOut,
            wait_deadline: None,
            renew_at: None,
            write_attempts: 0,
            write_retry: WriteRetry::default(),
            retained_ending: None,
            pending_operation: Some(Operation::Claim),
            pending_events: 0,
        };
        let timeout_ms = options.store_timeout_ms.min(remaining_ms.unwrap_or(u64::MAX));
        execution.wait_deadline = Some(execution.compute_deadline(timeout_ms, now));
        execution.handle_timeout(now);
        execution
    }

    /// Starts the resolution of an unknown record. It has no handler.
    pub fn resolve(options: Options, resolution: Resolution, now: u64) -> Self {
        let mut execution = Self::new(options, None, now);
        execution.resolution = Some(resolution);
        execution.effects.is_earlier_unknown = true;
        execution.pending_operation = execution.pending_operation.and(Some(Operation::TakeUnknown));
        execution
    }

    /// The caller's next action. `LookUp` and `RunHandler` are returned once, and count as started from then on.
    pub fn poll_step(&mut self) -> Step {
        match self.phase {
            Phase::Ready(step) => {
                self.phase = Phase::Running(step);
                step
            }
            Phase::Running(_) => Step::Wait,
            _ if self.is_waiting() => Step::Wait,
            _ => self.outcome,
        }
    }

    /// The next operation to start. Report it to [`handle_answer`](Self::handle_answer) or
    /// [`handle_store_error`](Self::handle_store_error). A renewal may overlap with any later operation.
    pub fn poll_operation(&mut self) -> Option<Operation> {
        self.pending_operation.take()
    }

    /// The next event to report.
    pub fn poll_event(&mut self) -> Option<Event> {
        let event = Event::from_number(self.pending_events.trailing_zeros())?;
        self.pending_events &= !(1 << event as u8);
        Some(event)
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). Every input can change it, also after the final step.
    pub fn poll_timeout(&self) -> Option<u64> {
        let deadlines = [self.wait_deadline, self.renew_at, self.write_retry.due_at];
        deadlines.into_iter().flatten().min().filter(|deadline| *deadline != u64::MAX)
    }

    /// What the handler was observed to do, which `Abandon` records.
    pub fn effect(&self) -> Effect {
        self.effects.to_effect()
    }

    /// After a request has failed, the ending to record in the enclosing scope if a retry cannot run the
    /// handler, so that the response does not invite one.
    pub const fn retained_ending(&self) -> Option<Ending> {
        self.retained_ending
    }

    /// The [`retained_ending`](Self::retained_ending) that would follow these arguments to
    /// [`handle_response`](Self::handle_response), for a response whose head is sent before its end.
    pub fn predict_retained_ending(&self, status: u16, nested: NestedCalls) -> Option<Ending> {
        let mut prediction = self.clone();
        prediction.handle_response(status, nested, 0);
        prediction.retained_ending
    }

    /// Whether the caller is blocked on the store.
    pub const fn is_waiting(&self) -> bool {
        self.wait_deadline.is_some()
    }

    /// Whether the handler has reported its end, or will never start.
    pub const fn has_handler_ended(&self) -> bool {
        matches!(self.phase, Phase::Writing(_) | Phase::RollingBack | Phase::Done)
    }

    /// Fires the timers that are due, if any.
    pub fn handle_timeout(&mut self, now: u64) {
        let is_due = |deadline: Option<u64>| deadline.is_some_and(|at| at <= now && at != u64::MAX);
        if is_due(self.renew_at) {
            // The interval starts now, so that a renewal that hangs does not delay the next one.
            self.renew_at = Some(self.compute_deadline(self.options.renew_interval_ms, now));
            self.pending_operation = Some(Operation::Renew);
        }
        if is_due(self.write_retry.due_at) {
            match self.phase {
                Phase::Writing(operation) => self.queue_final_write(operation),
                _ => self.roll_back_claim(),
            }
        }
        if !is_due(self.wait_deadline) {
            return;
        }
        if matches!(self.phase, Phase::Writing(_)) && !self.is_write_required() {
            self.wait_deadline = None;
            self.push_event(Event::FinalWriteTimedOut);
        } else {
            self.stop_waiting(Step::TimedOut);
        }
    }

    /// The caller stops waiting. A claim is rolled back, now or when it is answered; a final write continues.
    /// It has no effect on a handler that has started, which must report its own end.
    pub fn handle_cancel(&mut self, _now: u64) {
        match self.phase {
            Phase::Ready(_) => {
                self.outcome = Step::Cancelled;
                self.roll_back_claim();
            }
            Phase::Writing(_) if !self.is_write_required() => self.wait_deadline = None,
            _ if self.is_waiting() => self.stop_waiting(Step::Cancelled),
            _ => {}
        }
    }

    /// Reports the store's `answer` to `operation`. A claim that was reported as failed, after a timeout, may
    /// be reported again if its answer still arrives.
    pub fn handle_answer(&mut self, operation: Operation, answer: Answer, now: u64) {
        match (self.phase, operation) {
            (Phase::Claiming, _) if operation.is_claim() => self.handle_claim_answer(operation, answer, now),
            (Phase::Ready(_) | Phase::Running(_), Operation::Renew) if answer != Answer::Accepted => {
                self.handle_lease_loss();
            }
            (Phase::Writing(expected), _) if operation == expected => {
                self.handle_write_answer(operation, answer)
            }
            (Phase::RollingBack, Operation::Release | Operation::Abandon) => self.wait_deadline = None,
            (Phase::RollingBack, _) if is_owned_after(answer) => self.roll_back_claim(),
            _ => {}
        }
    }

    /// Reports that `operation` failed or timed out. The store may still have applied it.
    pub fn handle_store_error(&mut self, operation: Operation, now: u64) {
        match (self.phase, operation) {
            (Phase::Claiming, _) if operation.is_claim() => {
                if self.is_waiting() {
                    self.outcome = Step::StoreFailed;
                }
                self.roll_back_claim();
            }
            (Phase::Ready(_) | Phase::Running(_), Operation::Renew) => self.push_event(Event::RenewalFailed),
            (Phase::Writing(expected), _) if operation == expected => self.handle_write_error(operation, now),
            // If every attempt fails the lease expires, which leaves the record unknown.
            (Phase::RollingBack, Operation::Release | Operation::Abandon) => {
                self.wait_deadline = None;
                self.write_retry.schedule_attempt(now);
            }
            _ => {}
        }
    }

    /// Reports the lookup function's return value.
    pub fn handle_finding(&mut self, finding: Finding, now: u64) {
        if self.phase != Phase::Running(Step::LookUp) {
            return;
        }
        match finding {
            Finding::Happened => self.start_final_write(Operation::Complete, Step::Succeeded, now),
            Finding::Refuse => self.start_final_write(Operation::Abandon, Step::Unknown, now),
            Finding::Rerun if self.renew_at.is_none() => self.finish_with(Step::LeaseLost),
            Finding::Rerun => {
                self.effects.is_earlier_unknown = false;
                self.phase = Phase::Ready(Step::RunHandler);
            }
        }
    }

    /// The handler declares that any failure from here on may have taken effect.
    /// It must not proceed after an error: the execution may no longer own the record.
    pub fn begin_effect(&mut self) -> Result<(), Stale> {
        self.effects.has_begun = true;
        self.renew_at.map(drop).ok_or(Stale)
    }

    /// Lets the lease expire, for a handler that may never end. If it does end, its outcome is still written.
    pub fn stop_renewal(&mut self) {
        if matches!(self.phase, Phase::Running(_)) {
            self.cancel_renewal();
        }
    }

    /// Reports that the handler returned a result.
    pub fn handle_success(&mut self, now: u64) {
        if self.phase == Phase::Running(Step::RunHandler) {
            self.start_final_write(Operation::Complete, Step::Succeeded, now);
        }
    }

    /// Reports that the handler returned an HTTP response with this `status`, after making the `nested` calls.
    pub fn handle_response(&mut self, status: u16, nested: NestedCalls, now: u64) {
        if self.phase != Phase::Running(Step::RunHandler) {
            return;
        }
        self.effects.nested = nested;
        let operation = if self.effects.should_release_after_response(&self.options, status) {
            Operation::Release
        } else if status >= 500 && self.effects.lacks_only_declaration() {
            // A framework converted the error to this response. Unlike a result, an unknown record can be released.
            self.abandon_record()
        } else {
            self.retained_ending = (status >= 400).then_some(RETAINED_ENDING);
            Operation::Complete
        };
        self.start_final_write(operation, Step::Succeeded, now);
    }

    /// Reports that the handler or the lookup function failed, after making the `nested` calls. `is_listed` is
    /// whether the error matches `release_on`, which a cancellation never does. `ending` is the error's own.
    pub fn handle_failure(&mut self, is_listed: bool, ending: Option<Ending>, nested: NestedCalls, now: u64) {
        if !matches!(self.phase, Phase::Running(_)) {
            return;
        }
        if self.options.in_transaction {
            return self.finish_with(Step::Failed);
        }
        (self.effects.error_ending, self.effects.nested) = (ending, nested);
        let should_release = self.effects.should_release_after_error(&self.options, is_listed);
        let operation = if should_release { Operation::Release } else { self.abandon_record() };
        self.start_final_write(operation, Step::Failed, now);
    }

    /// Returns the final write for a handler that failed without proof that it had no effect.
    fn abandon_record(&mut self) -> Operation {
        if self.effects.lacks_only_declaration() {
            self.push_event(Event::UnknownWithoutEffect);
        }
        self.retained_ending = (self.options.on_unknown == OnUnknown::Refuse).then_some(RETAINED_ENDING);
        Operation::Abandon
    }

    fn handle_claim_answer(&mut self, operation: Operation, answer: Answer, now: u64) {
        // A host may make the first claim before it creates the execution.
        self.pending_operation = None;
        let may_take_over = operation == Operation::Claim
            && self.options.on_unknown != OnUnknown::Refuse
            && !self.options.in_transaction;
        match answer {
            Answer::Fresh => {
                self.handle_timeout(now);
                if self.is_waiting() { self.handle_ownership(now) } else { self.roll_back_claim() }
            }
            Answer::CallerMismatch | Answer::GuardFull => {
                if self.is_waiting() {
                    self.outcome =
                        if answer == Answer::GuardFull { Step::Full } else { Step::CallerMismatch };
                }
                self.roll_back_claim();
            }
            _ if !self.is_waiting() => self.phase = Phase::Done,
            _ if self.resolution.is_some() => self.finish_with(Step::NotUnknown),
            _ if self.write_attempts > 0 => self.finish_with(Step::LeaseLost),
            // The record is owned during the lookup, so that only one caller acts on the finding.
            Answer::Unknown if may_take_over => {
                self.effects.is_earlier_unknown = true;
                self.pending_operation = Some(Operation::TakeOver);
            }
            Answer::Unknown => self.finish_with(Step::Unknown),
            Answer::Replay => self.finish_with(Step::Replay),
            Answer::InFlight => self.finish_with(Step::InFlight),
            Answer::Mismatch => self.finish_with(Step::Mismatch),
            Answer::OtherFunction => self.finish_with(Step::OtherFunction),
            Answer::Full => self.finish_with(Step::Full),
            Answer::Accepted | Answer::Stale => self.finish_with(Step::StoreFailed),
        }
    }

    fn handle_ownership(&mut self, now: u64) {
        match self.resolution {
            Some(Resolution::Complete) => self.start_final_write(Operation::Complete, Step::Succeeded, now),
            Some(Resolution::Release) => self.start_final_write(Operation::Release, Step::Succeeded, now),
            None if self.write_attempts > 0 => {
                self.start_final_write(Operation::Complete, Step::Succeeded, now)
            }
            None => {
                let should_look_up =
                    self.effects.is_earlier_unknown && self.options.on_unknown == OnUnknown::LookUp;
                self.phase = Phase::Ready(if should_look_up { Step::LookUp } else { Step::RunHandler });
                self.wait_deadline = None;
                self.renew_at = Some(self.compute_deadline(self.options.renew_interval_ms, now));
            }
        }
    }

    fn handle_lease_loss(&mut self) {
        if self.renew_at.is_some() {
            self.push_event(Event::LeaseLost);
        }
        self.cancel_renewal();
        if matches!(self.phase, Phase::Ready(_)) {
            self.finish_with(Step::LeaseLost);
        }
    }

    fn start_final_write(&mut self, operation: Operation, outcome: Step, now: u64) {
        self.cancel_renewal();
        self.outcome = outcome;
        self.wait_deadline = Some(self.compute_deadline(self.options.store_timeout_ms, now));
        self.queue_final_write(operation);
    }

    fn queue_final_write(&mut self, operation: Operation) {
        self.write_attempts = self.write_attempts.saturating_add(1);
        (self.phase, self.write_retry.due_at) = (Phase::Writing(operation), None);
        self.pending_operation = Some(operation);
    }

    fn handle_write_answer(&mut self, operation: Operation, answer: Answer) {
        let is_retry = self.write_attempts > 1;
        // A release whose reply was lost leaves no record for the retry to find.
        if answer == Answer::Accepted || (is_retry && operation == Operation::Release) {
            self.finish_with(self.outcome);
        } else if self.options.in_transaction && !is_retry {
            // The handler rolled the claim back and continued. Its later writes must still be recorded.
            self.phase = Phase::Claiming;
            self.pending_operation = Some(Operation::Claim);
        } else if self.options.in_transaction {
            self.finish_with(Step::LeaseLost);
        } else if self.resolution.is_some() {
            self.finish_with(Step::NotUnknown);
        } else {
            self.push_event(Event::FinalWriteRejected);
            self.finish_with(self.outcome);
        }
    }

    fn handle_write_error(&mut self, operation: Operation, now: u64) {
        // A client replaces a broken connection, so the second attempt has no delay. A repeated write is idempotent.
        if self.write_attempts == 1 && !self.options.in_transaction {
            self.queue_final_write(operation);
        } else if self.is_write_required() {
            self.finish_with(Step::StoreFailed);
        } else if !self.write_retry.schedule_attempt(now) {
            self.push_event(Event::FinalWriteFailed);
            self.finish_with(self.outcome);
        }
    }

    /// Restores the state before the claim: no record, or an unknown one.
    fn roll_back_claim(&mut self) {
        self.cancel_renewal();
        if self.options.in_transaction {
            return self.finish_with(self.outcome);
        }
        (self.phase, self.write_retry.due_at) = (Phase::RollingBack, None);
        self.pending_operation =
            Some(if self.effects.is_earlier_unknown { Operation::Abandon } else { Operation::Release });
    }

    fn stop_waiting(&mut self, outcome: Step) {
        self.wait_deadline = None;
        // After a failed claim, the store's error is the more useful outcome.
        if self.phase != Phase::RollingBack || outcome == Step::Cancelled {
            self.outcome = outcome;
        }
        if self.pending_operation.take_if(|operation| operation.is_claim()).is_some() {
            self.phase = Phase::Done;
        }
    }

    fn cancel_renewal(&mut self) {
        self.renew_at = None;
        self.pending_operation.take_if(|operation| *operation == Operation::Renew);
    }

    fn finish_with(&mut self, outcome: Step) {
        self.cancel_renewal();
        (self.phase, self.outcome, self.wait_deadline) = (Phase::Done, outcome, None);
        self.write_retry.due_at = None;
    }

    /// Whether the caller's outcome depends on the final write. Otherwise it needs its handler's own outcome.
    const fn is_write_required(&self) -> bool {
        self.options.in_transaction || self.resolution.is_some()
    }

    /// A transaction has no timers: its record is invisible until it commits, and a duplicate waits on its lock.
    const fn compute_deadline(&self, timeout_ms: u64, now: u64) -> u64 {
        if self.options.in_transaction { u64::MAX } else { now.saturating_add(timeout_ms) }
    }

    fn push_event(&mut self, event: Event) {
        self.pending_events |= 1 << event as u8;
    }
}

/// Whether a claim with this `answer` acquired the record.
const fn is_owned_after(answer: Answer) -> bool {
    matches!(answer, Answer::Fresh | Answer::CallerMismatch | Answer::GuardFull)
}
