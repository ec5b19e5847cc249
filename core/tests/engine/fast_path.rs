//! Successes counted on the fast path leave a policy in the same state as the step loop does.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use yanagi::bindings::FastPath;
use yanagi::components::Counters;
use yanagi::driver::blocking::Sleep;
use yanagi::driver::{Clock, Shared};
use yanagi::{Attempt, CallOptions, Outcome, Policy, Reason, UNLIMITED};

use crate::support::{create_policy, create_seeded_config, parse_config, run_scripted_call};

#[derive(Debug)]
struct VirtualClock<'a>(&'a Cell<u64>);

impl Clock for VirtualClock<'_> {
    fn now(&self) -> u64 {
        self.0.get()
    }
}

impl Sleep for VirtualClock<'_> {
    fn sleep(&self, ms: u32) {
        self.0.set(self.0.get() + u64::from(ms));
    }
}

const DOCUMENTS: &[&str] = &[
    r#"{"budget":{"burst":9,"per_second":0}}"#,
    r#"{"breaker":false,"timeout":{"total":"300ms"}}"#,
    r#"{"retry":false,"breaker":{"window":"800ms","slow_call":"25ms","consecutive_failures":3,"open":"40ms"}}"#,
    r#"{"retry":false,"breaker":{"window":"2s","failure_ratio":0.2,"min_calls":4,"failing_for":"90ms","open":"40ms"}}"#,
];

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn fast_path_state_matches_step_loop_state(
        json in select(DOCUMENTS),
        calls in prop::collection::vec((0..30u32, 0..15u32, select(&[0, 100, UNLIMITED, UNLIMITED][..])), 1..200),
    ) {
        let (time, mut now) = (Cell::new(0), 0);
        let shared = Shared::with_clock(parse_config(json), 1, VirtualClock(&time));
        let mut plain = Policy::new(parse_config(json), 1).attach(Counters::new());
        for (latency_ms, failures, deadline) in calls {
            let options = CallOptions::new().deadline(deadline);
            let outcome = |attempt: Attempt| if attempt.number + 11 < failures { Outcome::Transient } else { Outcome::Success };
            let (mut expected, mut attempts) = (Vec::new(), Vec::new());
            let ending = run_scripted_call(&mut plain, options, &mut now, |attempt, _| {
                expected.push(attempt);
                (latency_ms, outcome(attempt).into())
            });
            let operation = |attempt| {
                attempts.push(attempt);
                VirtualClock(&time).sleep(latency_ms);
                if outcome(attempt) == Outcome::Success { Ok(()) } else { Err(()) }
            };
            let failure = shared.call(options, operation, |()| Outcome::Transient).err().map(|error| *error.ending());
            prop_assert_eq!((failure, attempts), ((ending.reason != Reason::Success).then_some(ending), expected));
        }
        let mut snapshots = [[0; Policy::SNAPSHOT_LEN]; 2];
        plain.snapshot(now, &mut snapshots[0]).unwrap();
        shared.with(|policy, now| policy.snapshot(now, &mut snapshots[1])).unwrap();
        prop_assert_eq!((snapshots[1], shared.counters()), (snapshots[0], *plain.attachments()));
    }
}

#[test]
fn fast_path_defers_successes_within_max_latency_until_bucket_ends() {
    let (mut policy, mut now) = (create_policy(r#"{"breaker":{"window":"800ms"}}"#), 0);
    let stale = policy.compute_fast_path_state().unwrap().admit(CallOptions::new(), 0).unwrap().1;
    policy.reset();
    run_scripted_call(&mut policy, CallOptions::new(), &mut now, |_, _| (20, Outcome::Success.into()));
    let fast_path = policy.compute_fast_path_state().unwrap();
    let can_defer =
        |from, to| fast_path.can_defer_success(fast_path.admit(CallOptions::new(), from).unwrap().1, to);
    assert_eq!(
        [can_defer(30, 50), can_defer(30, 51), can_defer(99, 99), can_defer(99, 100)],
        [true, false, true, false]
    );
    assert!(
        !fast_path.can_defer_success(stale, 20)
            && fast_path.admit(CallOptions::new().deadline(0), 30).is_none()
    );

    let ticket = fast_path.admit(CallOptions::new(), 90).unwrap().1;
    assert_eq!(policy.advance_clock(100), 100);
    assert!(
        !policy.compute_fast_path_state().unwrap().can_defer_success(ticket, 99),
        "a reading that lags does not go back an eighth"
    );
}

#[test]
fn a_healthy_call_starts_and_succeeds_without_the_lock() {
    let time = Cell::new(0);
    let shared = Shared::with_clock(parse_config("{}"), 1, VirtualClock(&time));
    let call = || shared.call(CallOptions::new(), |_| Ok(()), |()| Outcome::Transient).unwrap();
    call();
    // Debug shows what is under the lock, and does not collect the successes counted outside it.
    let under_the_lock = || format!("{shared:?}");
    let before = under_the_lock();
    call();
    assert!(before.contains("calls: 1,") && under_the_lock() == before);
    assert_eq!(shared.counters().calls, 2);
}
