use std::error::Error as _;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Barrier, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use yanagi::components::Endpoint;
use yanagi::driver::blocking::Policy;
use yanagi::driver::{Error, Notice};
use yanagi::{CallOptions, Outcome, Reason, State, host};

use crate::support::parse_config;

fn run_call<T>(policy: &Policy, mut operation: impl FnMut() -> io::Result<T>) -> Result<T, Error<io::Error>> {
    policy.call(CallOptions::new(), |_| operation(), |_| Outcome::Transient)
}

#[test]
fn callers_are_not_serialised() {
    let (policy, all_inside) = (Policy::new(parse_config("{}")), Barrier::new(20));
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| run_call(&policy, || Ok(all_inside.wait())).unwrap());
        }
    });
    assert_eq!(policy.counters().successes, 20);
}

#[test]
fn threads_share_permits_within_concurrency_limit() {
    let (policy, inside) = (Policy::new(parse_config(r#"{"concurrency":{"max":2}}"#)), AtomicU32::new(0));
    let operation = || {
        inside.fetch_add(1, SeqCst);
        thread::yield_now();
        Ok(inside.fetch_sub(1, SeqCst))
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..25).for_each(|_| assert!(run_call(&policy, operation).unwrap() <= 2)));
        }
    });
    assert_eq!(policy.with(|policy, _| policy.attachments().concurrency.in_progress()), 0);
}

#[test]
fn panic_releases_permit() {
    let policy = Policy::new(parse_config(r#"{"concurrency":{"max":1,"queue":0}}"#));
    let panicked = panic::catch_unwind(AssertUnwindSafe(|| {
        run_call::<()>(&policy, || panic::resume_unwind(Box::new(())))
    }));
    assert!(panicked.is_err() && run_call(&policy, || Ok(())).is_ok());
    assert_eq!(policy.counters().ending_count(Reason::Cancelled), 1);
}

#[test]
fn the_call_that_opens_the_breaker_keeps_its_own_error() {
    static STATES: Mutex<Vec<State>> = Mutex::new(Vec::new());
    static POLICY: LazyLock<Policy> = LazyLock::new(|| {
        Policy::new(parse_config(
            r#"{"retry":{"base":"2ms"},"breaker":{"consecutive_failures":2,"open":"1h"}}"#,
        ))
        .listen(|notice| {
            if let Notice::Breaker { .. } = notice {
                STATES.lock().unwrap().push(POLICY.state());
            }
        })
    });
    let fail = || run_call::<()>(&POLICY, || Err(io::Error::other("rejected"))).unwrap_err();
    let (opening, rejected) = (fail(), fail());
    assert_eq!(opening.to_string(), "default: attempt 2 failed, and the call ended: circuit_open: rejected");
    assert_eq!(opening.source().unwrap().to_string(), "rejected");
    assert_eq!(rejected.to_string(), "default: the call was rejected: circuit_open");
    assert!(rejected.classify(|_| Outcome::Permanent).spent);
    assert!(opening.into_inner().is_some() && rejected.into_inner().is_none());
    assert_eq!(*STATES.lock().unwrap(), [State::Open], "a listener may call the policy");
}

#[test]
fn generated_seeds_and_secrets_are_distinct() {
    assert_ne!(host::generate_seed(), host::generate_seed());
    let [one, other] = [host::secret(), host::secret()];
    assert!(one[..8] != other[..8] && one[8..] != other[8..]);
}

#[test]
fn the_hosts_clock_counts_milliseconds() {
    let (started, before) = (Instant::now(), host::now_ms());
    thread::sleep(Duration::from_millis(20));
    let passed = host::now_ms() - before;
    assert!((20..=started.elapsed().as_millis() as u64 + 1).contains(&passed));
    assert!(host::coarse_now_ms() <= host::now_ms());
}

#[test]
fn more_than_32_endpoints_are_rejected() {
    let create_with_endpoints =
        |count| Policy::new(parse_config("{}")).endpoints(vec![Endpoint::new(); count]);
    assert!(create_with_endpoints(32).is_ok());
    assert_eq!(create_with_endpoints(33).unwrap_err().to_string(), "endpoints: a policy takes at most 32");
}
