use yanagi::idempotency::execution::Operation::{
    Abandon, Claim, Complete, Release, Renew, TakeOver, TakeUnknown,
};
use yanagi::idempotency::execution::{
    Event, Execution, Finding, OnUnknown, Operation, Options, Resolution, Step,
};
use yanagi::idempotency::{Answer, Effect, Stale};
use yanagi::{Ending, NestedCalls, Reason};

const OPTIONS: Options = Options { renew_interval_ms: 100, store_timeout_ms: 1000, ..Options::DEFAULT };
const TRANSACTION: Options = Options { in_transaction: true, on_unknown: OnUnknown::Rerun, ..OPTIONS };
const NO_CALLS: NestedCalls = NestedCalls::new();

#[track_caller]
fn answer_operation(execution: &mut Execution, expected: Operation, answer: Answer) {
    assert_eq!(execution.poll_operation(), Some(expected));
    execution.handle_answer(expected, answer, 0);
}

#[track_caller]
fn fail_operation(execution: &mut Execution, expected: Operation) {
    assert_eq!(execution.poll_operation(), Some(expected));
    execution.handle_store_error(expected, 0);
}

#[track_caller]
fn assert_finished(execution: &mut Execution, expected: Step, expected_event: Option<Event>) {
    assert_eq!((execution.poll_step(), execution.poll_event()), (expected, expected_event));
    assert_eq!(
        (execution.poll_operation(), execution.poll_timeout(), execution.poll_event()),
        (None, None, None)
    );
}

fn start_handler(options: Options) -> Execution {
    let mut execution = Execution::new(options, None, 0);
    answer_operation(&mut execution, Claim, Answer::Fresh);
    assert_eq!(execution.poll_step(), Step::RunHandler);
    execution
}

fn create_unknown_ending() -> Ending {
    let mut ending = Ending::new(Reason::OutcomeUnknown, 1);
    ending.unknown = true;
    ending
}

#[test]
fn claim_timeout_is_the_shorter_of_store_timeout_and_deadline() {
    let timeouts =
        [None, Some(5), Some(5000)].map(|remaining| Execution::new(OPTIONS, remaining, 10).poll_timeout());
    assert_eq!(timeouts, [Some(1010), Some(15), Some(1010)]);
    assert_eq!(Options::DEFAULT.store_timeout_ms, 20_000);
    assert_finished(&mut Execution::new(OPTIONS, Some(0), 10), Step::TimedOut, None);
}

#[test]
fn claim_answered_after_the_deadline_is_rolled_back_before_the_timer_fires() {
    let mut execution = Execution::new(OPTIONS, Some(5), 0);
    execution.poll_operation();
    execution.handle_answer(Claim, Answer::Fresh, 5);
    assert_eq!((execution.poll_step(), execution.poll_operation()), (Step::TimedOut, Some(Release)));
}

#[test]
fn cancellation_rolls_back_the_claim_unless_the_handler_started() {
    let mut in_flight = Execution::new(OPTIONS, None, 0);
    in_flight.poll_operation();
    let mut claimed = in_flight.clone();
    in_flight.handle_cancel(0);
    assert_finished(&mut in_flight, Step::Cancelled, None);
    in_flight.handle_answer(Claim, Answer::Fresh, 1);
    claimed.handle_answer(Claim, Answer::Fresh, 1);
    claimed.handle_cancel(1);
    for mut execution in [in_flight, claimed] {
        answer_operation(&mut execution, Release, Answer::Accepted);
        assert_finished(&mut execution, Step::Cancelled, None);
    }
    let mut running = start_handler(OPTIONS);
    running.handle_cancel(1);
    assert_eq!(
        (running.poll_operation(), running.poll_timeout(), running.poll_step()),
        (None, Some(100), Step::Wait)
    );
}

#[test]
fn cancelled_execution_does_not_take_over() {
    let mut execution = Execution::new(Options { on_unknown: OnUnknown::Rerun, ..OPTIONS }, None, 0);
    execution.poll_operation();
    execution.handle_cancel(0);
    execution.handle_answer(Claim, Answer::Unknown, 1);
    assert_finished(&mut execution, Step::Cancelled, None);
}

#[test]
fn claim_applied_after_its_rollback_is_rolled_back_again() {
    let mut execution = Execution::new(OPTIONS, None, 0);
    fail_operation(&mut execution, Claim);
    assert!(execution.is_waiting());
    answer_operation(&mut execution, Release, Answer::Stale);
    assert_finished(&mut execution, Step::StoreFailed, None);
    execution.handle_answer(Claim, Answer::Fresh, 1);
    assert_eq!((execution.poll_operation(), execution.poll_step()), (Some(Release), Step::StoreFailed));
}

#[test]
fn host_may_answer_the_first_claim_without_polling_it() {
    let mut execution = Execution::new(OPTIONS, None, 0);
    execution.handle_answer(Claim, Answer::Full, 0);
    assert_finished(&mut execution, Step::Full, None);
}

#[test]
fn hung_or_failed_renewal_does_not_delay_the_next() {
    let mut execution = start_handler(OPTIONS);
    execution.handle_timeout(99);
    assert_eq!(execution.poll_operation(), None);
    execution.handle_timeout(100);
    assert_eq!((execution.poll_operation(), execution.poll_timeout()), (Some(Renew), Some(200)));
    execution.handle_timeout(205);
    fail_operation(&mut execution, Renew);
    assert_eq!((execution.poll_event(), execution.poll_timeout()), (Some(Event::RenewalFailed), Some(305)));
    assert_eq!(execution.begin_effect(), Ok(()));
    execution.handle_success(210);
    execution.handle_answer(Renew, Answer::Stale, 211);
    answer_operation(&mut execution, Complete, Answer::Accepted);
    assert_finished(&mut execution, Step::Succeeded, None);
}

#[test]
fn lease_loss_fails_begin_effect_but_not_the_caller() {
    let mut execution = start_handler(OPTIONS);
    execution.handle_timeout(100);
    answer_operation(&mut execution, Renew, Answer::Stale);
    assert_eq!((execution.poll_event(), execution.poll_timeout()), (Some(Event::LeaseLost), None));
    assert_eq!(execution.begin_effect(), Err(Stale));
    execution.handle_success(100);
    answer_operation(&mut execution, Complete, Answer::Stale);
    assert_finished(&mut execution, Step::Succeeded, Some(Event::FinalWriteRejected));
}

#[test]
fn lease_loss_during_the_lookup_prevents_the_rerun() {
    let mut execution = Execution::new(Options { on_unknown: OnUnknown::LookUp, ..OPTIONS }, None, 0);
    answer_operation(&mut execution, Claim, Answer::Unknown);
    answer_operation(&mut execution, TakeOver, Answer::Fresh);
    assert_eq!(execution.poll_step(), Step::LookUp);
    execution.handle_timeout(100);
    answer_operation(&mut execution, Renew, Answer::Stale);
    execution.handle_finding(Finding::Rerun, 100);
    assert_finished(&mut execution, Step::LeaseLost, Some(Event::LeaseLost));
}

#[test]
fn result_is_written_after_renewal_stops() {
    let mut execution = start_handler(OPTIONS);
    execution.stop_renewal();
    assert_eq!((execution.poll_timeout(), execution.begin_effect()), (None, Err(Stale)));
    assert!(!execution.has_handler_ended());
    execution.handle_success(5000);
    assert_eq!(execution.poll_operation(), Some(Complete));
}

#[test]
fn only_the_first_end_report_counts() {
    let mut execution = start_handler(Options { marks_effect: true, ..OPTIONS });
    execution.handle_success(0);
    execution.handle_failure(true, None, NO_CALLS, 0);
    execution.handle_response(500, NO_CALLS, 0);
    assert_eq!((execution.has_handler_ended(), execution.begin_effect()), (true, Err(Stale)));
    answer_operation(&mut execution, Complete, Answer::Accepted);
    assert_finished(&mut execution, Step::Succeeded, None);
}

#[test]
fn release_requires_a_declaration_and_no_unknown_outcome() {
    let get_final_write = |marks_effect, is_listed, ending| {
        let mut execution = start_handler(Options { marks_effect, ..OPTIONS });
        execution.handle_failure(is_listed, ending, NO_CALLS, 0);
        execution.poll_operation().unwrap()
    };
    let (known, unknown) = (Some(Ending::new(Reason::CircuitOpen, 0)), Some(create_unknown_ending()));
    assert_eq!([get_final_write(true, false, None), get_final_write(false, true, known)], [Release; 2]);
    assert_eq!([get_final_write(false, false, known), get_final_write(false, true, unknown)], [Abandon; 2]);
    assert_eq!(get_final_write(true, false, unknown), Abandon);
}

#[test]
fn error_response_is_stored_after_a_nested_unknown_outcome() {
    let mut execution = start_handler(Options { marks_effect: true, ..OPTIONS });
    execution.handle_response(503, Some(create_unknown_ending()).into(), 0);
    assert_eq!(execution.poll_operation(), Some(Complete));
}

#[test]
fn final_write_ignores_the_deadline_and_continues_after_its_timeout() {
    let mut execution = Execution::new(OPTIONS, Some(5), 0);
    answer_operation(&mut execution, Claim, Answer::Fresh);
    execution.poll_step();
    execution.handle_success(50);
    assert_eq!((execution.poll_operation(), execution.poll_timeout()), (Some(Complete), Some(1050)));
    execution.handle_timeout(1050);
    assert_finished(&mut execution, Step::Succeeded, Some(Event::FinalWriteTimedOut));
    execution.handle_store_error(Complete, 1050);
    let mut attempt_times = vec![1050];
    while let (Some(Complete), Some(&now)) = (execution.poll_operation(), attempt_times.last()) {
        execution.handle_store_error(Complete, now);
        attempt_times.extend(execution.poll_timeout().inspect(|due| execution.handle_timeout(*due)));
    }
    assert_eq!(attempt_times[..6], [1050, 1100, 1150, 1200, 1275, 1387]);
    assert_eq!((attempt_times.len(), attempt_times.last().unwrap() / 60_000), (23, 5));
    assert_finished(&mut execution, Step::Succeeded, Some(Event::FinalWriteFailed));
}

#[test]
fn cancellation_does_not_drop_the_final_write() {
    let mut execution = start_handler(OPTIONS);
    execution.handle_failure(false, None, NO_CALLS, 0);
    execution.handle_cancel(0);
    assert_eq!((execution.poll_step(), execution.poll_operation()), (Step::Failed, Some(Abandon)));
}

#[test]
fn retried_release_that_finds_no_record_is_not_reported() {
    let mut execution = start_handler(OPTIONS);
    execution.handle_failure(true, None, NO_CALLS, 0);
    fail_operation(&mut execution, Release);
    answer_operation(&mut execution, Release, Answer::Stale);
    assert_finished(&mut execution, Step::Failed, None);
}

#[test]
fn transaction_has_no_timer_retry_rollback_or_take_over() {
    let mut claiming = Execution::new(TRANSACTION, Some(0), 0);
    assert_eq!((claiming.poll_timeout(), claiming.poll_step()), (None, Step::Wait));
    let mut unknown = claiming.clone();
    fail_operation(&mut claiming, Claim);
    assert_finished(&mut claiming, Step::StoreFailed, None);
    answer_operation(&mut unknown, Claim, Answer::Unknown);
    assert_finished(&mut unknown, Step::Unknown, None);

    let mut failing = start_handler(TRANSACTION);
    assert_eq!((failing.poll_timeout(), failing.begin_effect()), (None, Ok(())));
    let mut completing = failing.clone();
    failing.handle_failure(false, None, NO_CALLS, 0);
    assert_finished(&mut failing, Step::Failed, None);
    completing.handle_success(0);
    fail_operation(&mut completing, Complete);
    assert_finished(&mut completing, Step::StoreFailed, None);
}

#[test]
fn transaction_claims_again_once_if_the_handler_rolled_back() {
    let mut execution = start_handler(TRANSACTION);
    execution.handle_success(0);
    answer_operation(&mut execution, Complete, Answer::Stale);
    let mut overtaken = execution.clone();
    answer_operation(&mut overtaken, Claim, Answer::Replay);
    assert_finished(&mut overtaken, Step::LeaseLost, None);
    answer_operation(&mut execution, Claim, Answer::Fresh);
    for (answer, expected) in [(Answer::Accepted, Step::Succeeded), (Answer::Stale, Step::LeaseLost)] {
        let mut execution = execution.clone();
        answer_operation(&mut execution, Complete, answer);
        assert_finished(&mut execution, expected, None);
    }
}

#[test]
fn resolution_reports_every_store_failure_to_its_caller() {
    let mut execution = Execution::resolve(OPTIONS, Resolution::Release, 0);
    let mut failed_claim = execution.clone();
    fail_operation(&mut failed_claim, TakeUnknown);
    answer_operation(&mut failed_claim, Abandon, Answer::Accepted);
    assert_finished(&mut failed_claim, Step::StoreFailed, None);

    answer_operation(&mut execution, TakeUnknown, Answer::Fresh);
    let (mut overtaken, mut hung) = (execution.clone(), execution.clone());
    answer_operation(&mut overtaken, Release, Answer::Stale);
    assert_finished(&mut overtaken, Step::NotUnknown, None);
    hung.poll_operation();
    hung.handle_timeout(1000);
    assert_finished(&mut hung, Step::TimedOut, None);
    fail_operation(&mut execution, Release);
    fail_operation(&mut execution, Release);
    assert_finished(&mut execution, Step::StoreFailed, None);
}

#[test]
fn write_in_progress_overrides_every_declaration() {
    let mut nested = NO_CALLS;
    nested.handle_write_start();
    let mut execution = start_handler(Options { marks_effect: true, is_protected: true, ..OPTIONS });
    execution.handle_failure(true, Some(Ending::new(Reason::CircuitOpen, 0)), NO_CALLS.merge(nested), 0);
    assert_eq!((execution.poll_operation(), execution.effect()), (Some(Abandon), Effect::Observed));
}

#[test]
fn retry_is_discouraged_only_if_it_cannot_run_the_handler() {
    let rejected = NestedCalls::from(Some(Ending::new(Reason::CircuitOpen, 0)));
    let is_retained =
        |options, status| start_handler(options).predict_retained_ending(status, rejected).is_some();
    assert_eq!([201, 429, 404, 500].map(|status| is_retained(OPTIONS, status)), [false, false, true, true]);
    assert!(!is_retained(Options { marks_effect: true, ..OPTIONS }, 500));
    assert!(!is_retained(Options { on_unknown: OnUnknown::LookUp, ..OPTIONS }, 500));

    let mut execution = start_handler(OPTIONS);
    execution.handle_failure(false, None, rejected, 0);
    assert!(execution.retained_ending().is_some_and(|ending| ending.spent && ending.unknown));
    answer_operation(&mut execution, Abandon, Answer::Accepted);
    assert_finished(&mut execution, Step::Failed, Some(Event::UnknownWithoutEffect));
}

#[test]
fn claim_whose_guard_is_rejected_is_rolled_back() {
    for (answer, expected) in
        [(Answer::CallerMismatch, Step::CallerMismatch), (Answer::GuardFull, Step::Full)]
    {
        let mut execution = Execution::new(OPTIONS, None, 0);
        answer_operation(&mut execution, Claim, answer);
        answer_operation(&mut execution, Release, Answer::Accepted);
        assert_finished(&mut execution, expected, None);
    }
}
