//! Nested calls, which inherit and report through scopes with no code of the caller's.

use std::cell::Cell;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use yanagi::driver::blocking;
use yanagi::driver::tokio::Policy;
use yanagi::scope::{self, Scope};
use yanagi::{CallOptions, Outcome, Reason, Retryable, State};

use crate::support::{IDEMPOTENT, create_policy};

const WRITE: CallOptions = CallOptions::new();

fn create_blocking_policy() -> blocking::Policy {
    r#"{"retry": {"base": "0ms"}}"#.parse().unwrap()
}

fn classify_as_transient<E>(_: &E) -> Outcome {
    Outcome::Transient
}

#[test]
fn three_blocking_layers_make_four_attempts() {
    let ([outer, middle, inner], attempt_count) = ([(); 3].map(|()| create_blocking_policy()), Cell::new(0));
    let fail = |_| Err::<(), _>(attempt_count.replace(attempt_count.get() + 1));
    let call_inner = |_| inner.call(WRITE, fail, classify_as_transient);
    let error = outer
        .call(WRITE, |_| middle.call(WRITE, call_inner, classify_as_transient), classify_as_transient)
        .unwrap_err();
    assert_eq!((attempt_count.get(), error.ending().reason), (4, Reason::Spent));
}

#[tokio::test(start_paused = true)]
async fn three_tokio_layers_make_four_attempts_unless_nested_retries_are_on() {
    for (nested, expected_count) in [(false, 4), (true, 64)] {
        let [outer, middle, inner] =
            [(); 3].map(|()| create_policy(json!({"retry": {"nested": nested}, "breaker": false})));
        let fail = |_| async {
            tokio::task::yield_now().await;
            Err::<(), _>(())
        };
        let call_inner = async |_| inner.run(WRITE, fail, classify_as_transient).await;
        outer
            .run(
                WRITE,
                |_| middle.run_in_turn(WRITE, call_inner, classify_as_transient),
                classify_as_transient,
            )
            .await
            .unwrap_err();
        assert_eq!(inner.counters().attempts, expected_count);
    }
}

#[tokio::test(start_paused = true)]
async fn failure_in_one_call_does_not_mark_a_concurrent_one() {
    let (policy, inner) = (create_policy(json!({})), create_policy(json!({})));
    let with_nested_call = || (|| async { Err::<(), _>(()) }).retry(&inner).idempotent().into_future();
    let alone = || async {
        sleep(Duration::from_millis(2)).await;
        Err::<(), _>(())
    };
    let (first, second) =
        tokio::join!(with_nested_call.retry(&policy).idempotent(), alone.retry(&policy).idempotent());
    assert_eq!([first.unwrap_err().ending().attempts, second.unwrap_err().ending().attempts], [1, 4]);
}

#[tokio::test(start_paused = true)]
async fn inner_call_ends_at_the_outer_deadline() {
    let (outer, inner) =
        (Policy::builder().total_timeout(Duration::from_secs(2)).build().unwrap(), Policy::default());
    let (start, timeouts) = (Instant::now(), Cell::new(None));
    let hang = |attempt: yanagi::Attempt| {
        timeouts.set(Some((attempt.timeout(), scope::remaining())));
        pending::<Result<(), ()>>()
    };
    let call_inner = |_| async {
        sleep(Duration::from_millis(500)).await;
        inner.run(IDEMPOTENT, hang, classify_as_transient).await
    };
    let error = outer.run(IDEMPOTENT, call_inner, classify_as_transient).await.unwrap_err();
    let expected = Some(Duration::from_millis(1500));
    assert_eq!((timeouts.get(), start.elapsed().as_secs()), (Some((expected, expected)), 2));
    assert_eq!((error.ending().reason, scope::remaining()), (Reason::Deadline, None));
}

#[tokio::test]
async fn blocking_call_inherits_the_deadline_of_a_tokio_attempt() {
    let read_timeout = |_| async {
        let scope = Scope::current();
        let call = || {
            create_blocking_policy().call(
                WRITE,
                |attempt| Ok::<_, ()>(attempt.timeout_ms),
                classify_as_transient,
            )
        };
        tokio::task::spawn_blocking(move || scope.run(call)).await.unwrap()
    };
    let options = WRITE.timeout(Duration::from_secs(8));
    assert!(
        (1..8100)
            .contains(&Policy::default().run(options, read_timeout, classify_as_transient).await.unwrap())
    );
}

#[tokio::test(start_paused = true)]
async fn unknown_outcome_is_not_retried_by_an_outer_write() {
    let (outer, inner) = (Policy::default(), Policy::default());
    let write = |_| inner.run(WRITE, |_| async { Err::<(), _>(()) }, |()| Outcome::Ambiguous);
    let error = outer.run(WRITE, write, classify_as_transient).await.unwrap_err();
    assert_eq!((error.ending().reason, inner.counters().attempts), (Reason::OutcomeUnknown, 1));
}

#[tokio::test(start_paused = true)]
async fn nested_rejection_that_is_not_listed_counts_for_the_breaker() {
    let (outer, inner) = (create_policy(json!({"breaker": {"consecutive_failures": 1}})), Policy::default());
    inner.open();
    let call_inner = || inner.run(WRITE, |_| async { Ok::<_, ()>(()) }, classify_as_transient);
    call_inner.retry(&outer).when(|_| false).await.unwrap_err();
    assert_eq!(outer.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn spawned_task_marks_the_attempt_only_if_it_is_given_the_scope() {
    for (get_scope, expected_count) in [(Scope::current as fn() -> Scope, 4), (Scope::detached, 16)] {
        let (inner, attempt_count) = (create_policy(json!({"breaker": false})), Arc::new(AtomicU32::new(0)));
        let spawn = || {
            let (inner, attempt_count) = (inner.clone(), attempt_count.clone());
            let task = tokio::spawn(get_scope().attach(async move {
                (|| async { Err::<(), _>(attempt_count.fetch_add(1, SeqCst)) })
                    .retry(&inner)
                    .idempotent()
                    .await
            }));
            async { task.await.unwrap() }
        };
        spawn.retry(&create_policy(json!({}))).idempotent().await.unwrap_err();
        assert_eq!(attempt_count.load(SeqCst), expected_count);
    }
}

#[test]
fn nested_call_takes_a_permit_only_under_another_policy() {
    let [policy, other]: [blocking::Policy; 2] =
        [(); 2].map(|()| r#"{"concurrency": {"max": 1, "queue": 0}}"#.parse().unwrap());
    let count_permits =
        |policy: &blocking::Policy| policy.with(|policy, _| policy.attachments().concurrency.in_progress());
    let innermost =
        |_| policy.call(WRITE, |_| Ok::<_, ()>([&policy, &other].map(count_permits)), classify_as_transient);
    let permits =
        policy.call(WRITE, |_| other.call(WRITE, innermost, classify_as_transient), classify_as_transient);
    assert_eq!(permits, Ok([1, 1]));
}

#[test]
fn panic_restores_the_enclosing_scope() {
    Scope::with_timeout(Duration::from_secs(3600)).run(|| {
        let panic = |_| -> Result<(), ()> { std::panic::resume_unwind(Box::new(())) };
        std::panic::catch_unwind(|| create_blocking_policy().call(WRITE, panic, classify_as_transient))
            .unwrap_err();
        assert!(scope::remaining().unwrap() > Duration::from_secs(60));
    });
    assert_eq!(scope::remaining(), None);
}

#[test]
fn each_policy_adds_under_one_kibibyte_to_a_future() {
    let policy = Policy::default();
    let operation = |_| async {
        let buffer = std::hint::black_box([0u8; 4096]);
        tokio::task::yield_now().await;
        Ok::<_, ()>(buffer[0])
    };
    let one = |_| policy.run(WRITE, operation, classify_as_transient);
    let two = |_| policy.run(WRITE, one, classify_as_transient);
    let three = policy.run(WRITE, two, classify_as_transient);
    let sizes = [
        size_of_val(&policy.run(WRITE, operation, classify_as_transient)),
        size_of_val(&policy.run(WRITE, one, classify_as_transient)),
        size_of_val(&three),
    ];
    let in_turn = size_of_val(&policy.run_in_turn(WRITE, operation, classify_as_transient));
    println!("{sizes:?} bytes, and {in_turn} in turn");
    assert!(sizes.iter().zip(1..).all(|(size, depth)| *size < 4096 + 1024 * depth) && in_turn < 5120);
}
