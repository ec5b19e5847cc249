use proptest::prelude::*;
use proptest::sample::select;
use yanagi::components::Counters;
use yanagi::{Call, CallOptions, Ending, Jitter, Outcome, Policy, Reason, Report, State, Step, UNLIMITED};

use crate::support::{create_policy, create_seeded_config, parse_config, run_scripted_call};

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn a_call_ends_by_its_deadline(
        total in 1..20_000u32, inherited in 0..40_000u32, base in 0..3000u32, jitter in select(Jitter::NAMES),
        attempts in select(&["2", "10", "\"unlimited\""][..]),
        responses in prop::collection::vec((1..4000u32, select(&Outcome::ALL[1..4]), prop_oneof![0..3000u32, any::<u32>()]), 1..9),
    ) {
        let mut policy = create_policy(&format!(
            r#"{{"timeout":{{"total":"{total}ms"}},"retry":{{"base":"{base}ms","jitter":"{jitter}","max_attempts":{attempts}}}}}"#
        ));
        let (mut now, mut responses) = (0, responses.into_iter().cycle());
        for _ in 0..5 {
            let (deadline, mut not_before) = (now + u64::from(total.min(inherited)), now);
            run_scripted_call(&mut policy, CallOptions::new().idempotent(true).deadline(inherited), &mut now, |attempt, now| {
                assert!(now >= not_before, "a hint is a floor");
                assert!(attempt.timeout_ms > 0 && now + u64::from(attempt.timeout_ms) <= deadline);
                let (latency_ms, outcome, hint) = responses.next().unwrap();
                let latency_ms = latency_ms.min(attempt.timeout_ms);
                not_before = now + u64::from(latency_ms) + u64::from(hint);
                (latency_ms, Report::new(outcome).hint(hint))
            });
            prop_assert!(now <= deadline);
        }
    }
}

/// Calls a server that responds after `latency`, with a caller's deadline of `deadline_ms`.
fn call_within(policy: &mut Policy, now: &mut u64, latency: u32, deadline_ms: u32) -> Reason {
    let ending =
        run_scripted_call(policy, CallOptions::new().deadline(deadline_ms), now, |attempt, _| match attempt
            .timeout_ms
        {
            allowed if allowed < latency => (allowed, Report::new(Outcome::Ambiguous).timed_out(true)),
            _ => (latency, Outcome::Success.into()),
        });
    ending.reason
}

#[test]
fn an_outer_timeout_does_not_hide_a_hung_server() {
    let (mut policy, mut now) = (create_policy("{}"), 0);
    for _ in 0..5 {
        assert_eq!(policy.state(now), State::Closed);
        call_within(&mut policy, &mut now, u32::MAX, 5000);
    }
    assert_eq!(policy.state(now), State::Open);
}

#[test]
fn short_caller_deadlines_do_not_open_breaker() {
    let (mut policy, mut now) = (create_policy("{}"), 0);
    for _ in 0..20 {
        assert_eq!(call_within(&mut policy, &mut now, 3000, 10_000), Reason::Success);
        for _ in 0..9 {
            call_within(&mut policy, &mut now, 3000, 2500);
            assert_eq!(policy.state(now), State::Closed);
        }
    }
}

#[test]
fn burst_survives_short_outage_despite_old_failures() {
    let mut policy = create_policy("{}");
    run_scripted_call(&mut policy, CallOptions::new(), &mut 0, |_, _| (0, Outcome::Success.into()));
    let mut calls = vec![Call::new(); 100];
    let mut steps: Vec<_> =
        calls.iter_mut().map(|call| policy.start(call, CallOptions::new(), 5000)).collect();
    for now in 5000..7000 {
        let outcome = if now < 5200 { Outcome::Transient } else { Outcome::Success };
        for (call, step) in calls.iter_mut().zip(&mut steps) {
            *step = match *step {
                Step::Attempt(attempt) => policy.report(call, attempt.number, outcome.into(), now),
                _ => policy.resume(call, now),
            };
        }
    }
    assert!(steps.iter().all(|step| matches!(step, Step::End(Ending { reason: Reason::Success, .. }))));
}

#[test]
fn cancellation_does_not_affect_breaker_or_budget() {
    let mut policy = create_policy(r#"{"breaker":{"consecutive_failures":2},"budget":{"per_second":0}}"#);
    let (full, mut call) = (policy.compute_budget_millionths(0), Call::new());
    let _ = policy.start(&mut call, CallOptions::new(), 0);
    assert!(matches!(policy.report(&mut call, 1, Outcome::Transient.into(), 0), Step::Wait(_)));
    assert_eq!(policy.compute_budget_millionths(0), full - 1_000_000);
    for now in 1..50 {
        assert!(call.is_running());
        assert!(matches!(policy.cancel(&mut call, now), Step::End(Ending { reason: Reason::Cancelled, .. })));
        assert_eq!((call.is_running(), call.attempts()), (false, 1));
        let _ = policy.start(&mut call, CallOptions::new(), now);
    }
    assert_eq!((policy.state(50), policy.compute_budget_millionths(50)), (State::Closed, full));
}

#[test]
fn limit_without_storage_rejects_every_call() {
    for json in [r#"{"concurrency":true}"#, r#"{"rate":true}"#, r#"{"retry":{"share_hint":true}}"#] {
        assert!(parse_config(json).needs_attachments());
        let ending =
            run_scripted_call(&mut create_policy(json), CallOptions::new(), &mut 0, |_, _| unreachable!());
        assert_eq!(ending.reason, Reason::NotAttached);
    }
    assert!(!parse_config("{}").needs_attachments());
    assert!(parse_config(r#"{"concurrency":true,"rate":true}"#).needs_attachments());
    assert!(parse_config(r#"{"rate":true,"retry":{"share_hint":true}}"#).needs_attachments());
}

#[test]
fn counters_are_consistent() {
    let config = parse_config(r#"{"retry":{"base":"0ms"},"breaker":{"consecutive_failures":2}}"#);
    let (mut counters, mut call) = (Counters::new(), Call::new());
    let mut policy = Policy::new(config, 1).attach(&mut counters);
    for last in [Outcome::Success, Outcome::Transient] {
        let _ = policy.start(&mut call, CallOptions::new(), 0);
        let _ = policy.report(&mut call, 1, Outcome::Transient.into(), 0);
        let _ = policy.resume(&mut call, 0);
        let _ = policy.report(&mut call, 2, last.into(), 0);
    }
    let _ = policy.start(&mut call, CallOptions::new(), 0);
    policy.open();
    policy.open();
    policy.reset();
    policy.open();
    let named: Vec<_> = counters.named_values().map(|(name, count)| format!("{name} {count}")).collect();
    assert_eq!(
        named.join(", "),
        "calls 3, attempts 4, retries 2, hedges 0, successes 1, failures 1, rejections 1, breaker_openings 2"
    );
    assert_eq!(
        [Reason::Success, Reason::CircuitOpen, Reason::Budget].map(|reason| counters.ending_count(reason)),
        [1, 2, 0]
    );
}

#[test]
fn three_nested_policies_make_four_attempts() {
    fn call_through_layers(layers: &mut [Policy], reached: &mut u32) -> Report {
        let Some((policy, inner)) = layers.split_first_mut() else {
            *reached += 1;
            return Outcome::Transient.into();
        };
        let ending = run_scripted_call(policy, CallOptions::new(), &mut 0, |_, _| {
            (0, call_through_layers(inner, reached))
        });
        Report::new(Outcome::Transient).caused_by(&ending)
    }
    for (json, expected) in [("{}", 4), (r#"{"retry":{"nested":true,"base":"0ms"},"breaker":false}"#, 64)] {
        let mut reached = 0;
        call_through_layers(&mut [json; 3].map(create_policy), &mut reached);
        assert_eq!(reached, expected);
    }
}

#[test]
fn outer_policy_does_not_retry_unknown_outcome() {
    let inner = run_scripted_call(&mut create_policy("{}"), CallOptions::new(), &mut 0, |_, _| {
        (0, Outcome::Ambiguous.into())
    });
    let outer = |idempotent| {
        let report = Report::new(Outcome::Transient).caused_by(&inner);
        let ending = run_scripted_call(
            &mut create_policy("{}"),
            CallOptions::new().idempotent(idempotent),
            &mut 0,
            |_, _| (0, report),
        );
        (ending.reason, ending.attempts)
    };
    assert_eq!((outer(false), outer(true)), ((Reason::OutcomeUnknown, 1), (Reason::Attempts, 4)));
}

#[test]
fn last_attempt_flag_ends_call_without_using_budget() {
    let (mut policy, report) = (create_policy("{}"), Report::new(Outcome::Transient).last(true));
    assert_eq!(
        run_scripted_call(&mut policy, CallOptions::new(), &mut 0, |_, _| (0, report)),
        Ending::new(Reason::Attempts, 1)
    );
    assert_eq!(policy.compute_budget_millionths(0), 300_000_000);
}

#[test]
fn retry_that_waited_for_breaker_is_refunded_only_its_own_tokens() {
    let mut policy = create_policy(
        r#"{"budget":{"ratio":0,"per_second":0},"breaker":{"consecutive_failures":3,"max_wait":"15s"}}"#,
    );
    let (mut long_timeout, mut now) = (Call::new(), 0);
    let _ = policy.start(&mut long_timeout, CallOptions::new(), now);
    let _ = policy.report(&mut long_timeout, 1, Outcome::Transient.into(), now);
    run_scripted_call(&mut policy, CallOptions::new().has_fallback(true), &mut now, |_, _| {
        (0, Outcome::Transient.into())
    });
    let Step::Wait(wait) = policy.resume(&mut long_timeout, now.max(200)) else { panic!("it was rejected") };
    now = now.max(200) + u64::from(wait.ms);
    let _ = policy.resume(&mut long_timeout, now);
    assert_eq!(long_timeout.attempts(), 2);
    assert_eq!(
        policy.report(&mut long_timeout, 2, Outcome::Success.into(), now),
        Step::End(Ending::new(Reason::Success, 2))
    );
    assert_eq!(policy.compute_budget_millionths(now), 1_000_000);
}

#[test]
fn call_that_succeeds_after_outage_is_refunded_all_retries() {
    let mut policy = create_policy(
        r#"{"budget":{"ratio":0,"per_second":0},"breaker":{"consecutive_failures":3,"max_wait":"15s"}}"#,
    );
    let (mut long_timeout, mut other) = (Call::new(), Call::new());
    let _ = policy.start(&mut long_timeout, CallOptions::new(), 0);
    let _ = policy.report(&mut long_timeout, 1, Outcome::Transient.into(), 0);
    let _ = policy.resume(&mut long_timeout, 200);
    let _ = policy.report(&mut long_timeout, 2, Outcome::Transient.into(), 200);
    let _ = policy.start(&mut other, CallOptions::new(), 500);
    let _ = policy.report(&mut other, 1, Outcome::Transient.into(), 500);
    assert!(matches!(policy.resume(&mut long_timeout, 600), Step::Wait(_)));
    let _ = policy.resume(&mut long_timeout, 5000);
    let _ = policy.report(&mut long_timeout, 3, Outcome::Success.into(), 5000);
    assert_eq!(policy.compute_budget_millionths(5000), 2_000_000);
}

#[test]
fn nested_ending_flags_and_hint_merge_into_report() {
    let mut inner = Ending::new(Reason::Attempts, 4);
    (inner.retry_after_ms, inner.spent, inner.unknown) = (Some(700), true, true);
    let flagged = Report::new(Outcome::Transient).spent(true).unknown(true);
    assert_eq!(flagged.hint(300).caused_by(&inner), flagged.hint(700));
    assert_eq!(flagged.hint(900).caused_by(&inner), flagged.hint(900));
}

#[test]
fn the_longest_hint_is_still_reported() {
    let report = Report::new(Outcome::Throttled).hint(UNLIMITED);
    let ending = run_scripted_call(&mut create_policy("{}"), CallOptions::new(), &mut 0, |_, _| (0, report));
    assert_eq!(ending.retry_after_ms, Some(UNLIMITED - 1));
}

#[test]
fn a_call_that_never_started_cannot_be_cancelled() {
    let mut policy = create_policy("{}").attach(Counters::new());
    assert_eq!(policy.cancel(&mut Call::new(), 0), Step::End(Ending::new(Reason::Misuse, 0)));
    assert_eq!(*policy.attachments(), Counters::new());
}

#[test]
fn reseeded_policy_has_same_delays_as_new_one_with_same_seed() {
    let time_to_fail = |mut policy: Policy| {
        let mut now = 0;
        run_scripted_call(&mut policy, CallOptions::new(), &mut now, |_, _| (0, Outcome::Transient.into()));
        now
    };
    let mut forked = create_policy("{}");
    forked.reseed(2);
    assert_eq!(time_to_fail(forked.clone()), time_to_fail(Policy::new(parse_config("{}"), 2)));
    assert_ne!(time_to_fail(forked), time_to_fail(create_policy("{}")));
}

#[test]
fn fallback_is_not_allowed_after_permanent_error_misuse_or_cancellation() {
    use Reason::{Cancelled, Misuse, NotAttached, Permanent, Success};
    let rejected = Reason::ALL.iter().filter(|reason| !Ending::new(**reason, 1).allows_fallback());
    assert!(rejected.eq(&[Success, Permanent, Cancelled, Misuse, NotAttached]));
}
