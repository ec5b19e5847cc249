use proptest::prelude::*;
use yanagi::{Budget, CallOptions, Outcome, Reason, UNLIMITED};

use crate::support::{create_policy, create_seeded_config, parse_config, run_scripted_call};

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn unsuccessful_retries_are_bounded(
        percent in 0..=100u64, burst in 0..20u64, per_second in 0..4u64,
        calls in prop::collection::vec((0..300u64, prop_oneof![Just(1), 2..8u32]), 1..200),
    ) {
        let mut policy = create_policy(&format!(
            r#"{{"breaker":false,"retry":{{"base":"1ms"}},
                "budget":{{"ratio":"{percent}%","burst":{burst},"per_second":{per_second}}}}}"#
        ));
        let (mut now, mut wasted, mut successes) = (0, 0, 0);
        for (gap, works_at) in calls {
            now += gap;
            let ending = run_scripted_call(&mut policy, CallOptions::new(), &mut now, |attempt, _| {
                (1, if attempt.number == works_at { Outcome::Success } else { Outcome::Transient }.into())
            });
            let succeeded = u64::from(ending.reason == Reason::Success);
            successes += succeeded;
            wasted += u64::from(ending.attempts - 1) * (1 - succeeded);
            prop_assert!(wasted * 1000 <= burst * 1000 + successes * percent * 10 + per_second * now);
        }
    }
}

#[test]
fn fractional_deposits_accumulate_exactly() {
    let config = parse_config(r#"{"budget":{"ratio":0.6,"burst":10,"per_second":0}}"#);
    let mut budget = Budget::new(&config);
    let drain = |budget: &mut Budget| (0..100).take_while(|_| budget.withdraw(&config, 0).is_ok()).count();
    assert_eq!(drain(&mut budget), 10);
    (0..10).for_each(|_| budget.deposit(&config));
    assert_eq!(drain(&mut budget), 6);
    assert_eq!(budget.withdraw(&config, 1 << 40), Err(UNLIMITED));
    budget.refund(&config);
    assert_eq!(drain(&mut budget), 1);
}

#[test]
fn clock_jumps_add_no_extra_tokens() {
    let config = parse_config(r#"{"budget":{"burst":2,"per_second":1}}"#);
    let mut budget = Budget::new(&config);
    assert_eq!(
        [1000, 1000, 900, 1001].map(|now| budget.withdraw(&config, now)),
        [Ok(()), Ok(()), Err(1000), Err(999)]
    );
    assert_eq!(budget.compute_millionths(&config, 1500), 500_000);
    assert_eq!(budget.compute_millionths(&config, 3_600_000), 2_000_000);
    assert_eq!(budget.compute_millionths(&config, u64::MAX), 2_000_000);
}
