use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use yanagi::components::Endpoint;
use yanagi::driver::tokio::Policy;
use yanagi::driver::{Error, Notice};
use yanagi::{CallOptions, Outcome, Reason, Step};

use crate::support::parse_config;

const IDEMPOTENT: CallOptions = CallOptions::new().idempotent(true);

/// A call whose attempts each take the time that `latency` gives for their number, and succeed.
async fn run_call(
    policy: &Policy,
    options: CallOptions,
    latency: impl Fn(u32) -> u64,
) -> Result<u32, Error<()>> {
    let operation = |attempt: yanagi::Attempt| {
        let work = sleep(Duration::from_millis(latency(attempt.number)));
        async move {
            work.await;
            Ok(attempt.number)
        }
    };
    policy.run(options, operation, |()| Outcome::Transient).await
}

#[tokio::test(start_paused = true)]
async fn a_hung_attempt_is_dropped_and_repeated_only_if_that_is_safe() {
    let (policy, started) = (Policy::new(parse_config(r#"{"retry":{"jitter":"none"}}"#)), Instant::now());
    let hangs_once = |number| if number == 1 { 1 << 30 } else { 5 };
    assert_eq!(run_call(&policy, IDEMPOTENT, hangs_once).await, Ok(2));
    assert_eq!(started.elapsed().as_millis(), 10_205);
    let error = run_call(&policy, CallOptions::new(), hangs_once).await.unwrap_err();
    assert_eq!(
        error.map(|()| "").to_string(),
        "default: attempt 1 timed out, and the call ended: outcome_unknown"
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_ends_at_its_deadline() {
    let (policy, started) =
        (Policy::new(parse_config(r#"{"timeout":{"total":"5s","attempt":"3s"}}"#)), Instant::now());
    let error = policy
        .run_in_turn(IDEMPOTENT, async |_| pending::<Result<(), ()>>().await, |()| Outcome::Transient)
        .await;
    assert!(matches!(error, Err(Error::TimedOut(ending)) if ending.reason == Reason::Deadline));
    assert_eq!(started.elapsed().as_millis(), 5000);
}

#[tokio::test(start_paused = true)]
async fn first_finished_hedge_is_returned() {
    let (policy, started) =
        (Policy::new(parse_config(r#"{"hedge":{"after":"50ms","max":2}}"#)), Instant::now());
    assert_eq!(run_call(&policy, IDEMPOTENT, |number| if number == 2 { 70 } else { 1000 }).await, Ok(2));
    assert_eq!((started.elapsed().as_millis(), policy.counters().hedges), (120, 2));
}

#[tokio::test(start_paused = true)]
async fn a_quantile_hedges_only_the_slow_tail() {
    let policy = Policy::new(parse_config(r#"{"hedge":{"after":"p95"}}"#));
    for number in 0..3000 {
        let (started, slow) = (Instant::now(), number % 50 == 49);
        run_call(&policy, IDEMPOTENT, |attempt| if slow && attempt == 1 { 1000 } else { 20 }).await.unwrap();
        assert_eq!(started.elapsed().as_millis(), if slow { 44 } else { 20 });
    }
    assert_eq!(policy.counters().hedges, 60);
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_lose_no_permit() {
    let (policy, started) = (Policy::new(parse_config(r#"{"concurrency":{"max":1}}"#)), Instant::now());
    let cancelled = |ms| timeout(Duration::from_millis(ms), run_call(&policy, IDEMPOTENT, |_| 5000));
    let (holder, waiter, last) =
        tokio::join!(biased; cancelled(300), cancelled(100), run_call(&policy, IDEMPOTENT, |_| 1));
    assert!(holder.is_err() && waiter.is_err());
    assert_eq!((last, started.elapsed().as_millis()), (Ok(1), 301));
}

#[tokio::test(start_paused = true)]
async fn spawned_tasks_are_served_in_order() {
    let (policy, served) = (
        Arc::new(Policy::new(parse_config(r#"{"concurrency":{"max":3}}"#))),
        Arc::new(Mutex::new(Vec::new())),
    );
    let tasks = Vec::from_iter((0..30).map(|task| {
        let (policy, served) = (policy.clone(), served.clone());
        tokio::spawn(async move {
            let latency = |_| {
                served.lock().unwrap().push(task);
                100
            };
            run_call(&policy, IDEMPOTENT, latency).await
        })
    }));
    for task in tasks {
        task.await.unwrap().unwrap();
    }
    assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..30));
}

#[tokio::test(start_paused = true)]
async fn a_retry_goes_to_another_endpoint() {
    let endpoints = vec![Endpoint::new(), Endpoint::new().priority(1)];
    let policy = Policy::new(parse_config("{}")).endpoints(endpoints).unwrap();
    let operation =
        |attempt: yanagi::Attempt| async move { attempt.endpoint.filter(|index| *index != 0).ok_or(()) };
    assert_eq!(policy.run(IDEMPOTENT, operation, |()| Outcome::Transient).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_fails_leaves_the_first_attempt_running() {
    let (policy, started) = (Policy::new(parse_config(r#"{"hedge":true}"#)), Instant::now());
    let operation = |attempt: yanagi::Attempt| async move {
        sleep(Duration::from_millis(if attempt.number == 1 { 100 } else { 1 })).await;
        if attempt.number == 1 { Ok(()) } else { Err(()) }
    };
    let result = timeout(Duration::from_secs(1), policy.run(IDEMPOTENT, operation, |()| Outcome::Transient));
    assert_eq!((result.await, started.elapsed().as_millis()), (Ok(Ok(())), 100));
}

#[tokio::test(start_paused = true)]
async fn retries_with_no_wait_let_other_tasks_run() {
    let policy = Policy::new(parse_config(r#"{"retry":{"base":"0ms"}}"#));
    let other = tokio::spawn(async {});
    let operation = |_| async { if other.is_finished() { Ok(()) } else { Err(()) } };
    assert_eq!(policy.run(IDEMPOTENT, operation, |()| Outcome::Transient).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn queued_call_emits_one_wait_event_and_leaks_no_waker() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = events.clone();
    let policy = Policy::new(parse_config(r#"{"concurrency":{"max":1}}"#)).listen(move |notice| {
        if let Notice::Step(step) = notice {
            log.lock().unwrap().push(step);
        }
    });
    let cancelled = timeout(Duration::from_millis(100), run_call(&policy, IDEMPOTENT, |_| 1));
    let _ = tokio::join!(biased; run_call(&policy, IDEMPOTENT, |_| 500), cancelled, run_call(&policy, IDEMPOTENT, |_| 1));
    let words = Vec::from_iter(events.lock().unwrap().iter().map(|step| match step {
        Step::Attempt(_) => "attempt",
        Step::Wait(wait) => wait.cause.name(),
        Step::End(ending) => ending.reason.name(),
    }));
    assert_eq!(words, ["attempt", "queue", "queue", "cancelled", "success", "attempt", "success"]);
    assert!(!format!("{policy:?}").contains("Waker"));
}
