//! The extension traits, constructors, errors and events.

use std::cell::Cell;
use std::error::Error as _;
use std::io;
use std::time::Duration;

use serde_json::json;
use tower::BoxError;
use yanagi::driver::tokio::Policy;
use yanagi::driver::{Error, blocking};
use yanagi::{BlockingRetryable, CallOptions, Jitter, Outcome, Reason, Retryable, Settings, State};

use crate::support::{EventLog, create_policy};

#[tokio::test(start_paused = true)]
async fn predicate_selects_the_errors_to_retry() {
    let policy = Policy::default();
    for (error, expected) in [("busy", (Reason::Attempts, 4)), ("invalid", (Reason::Permanent, 1))] {
        let error = (|| async { Err::<(), _>(error) })
            .retry(&policy)
            .when(|error| *error == "busy")
            .await
            .unwrap_err();
        assert_eq!((error.ending().reason, error.ending().attempts), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn timeout_is_retried_only_if_the_call_is_idempotent() {
    let (policy, hang) = (Policy::default(), std::future::pending::<Result<(), ()>>);
    assert_eq!(
        hang.retry(&policy).when(|()| true).await.unwrap_err().ending().reason,
        Reason::OutcomeUnknown
    );
    let start = tokio::time::Instant::now();
    let error =
        hang.retry(&policy).when(|()| false).idempotent().timeout(Duration::from_secs(18)).await.unwrap_err();
    assert_eq!((error.ending().attempts, start.elapsed().as_secs()), (2, 18));
}

#[test]
fn predicate_does_not_declare_a_blocking_timeout_safe() {
    let policy = blocking::Policy::builder().attempt_timeout(Duration::from_millis(1)).build().unwrap();
    let time_out = || {
        std::thread::sleep(Duration::from_millis(5));
        Err::<(), _>(io::ErrorKind::TimedOut)
    };
    let ending = *time_out.retry(&policy).when(|_| true).call().unwrap_err().ending();
    assert_eq!((ending.reason, ending.attempts), (Reason::OutcomeUnknown, 1));
}

#[test]
fn last_value_is_returned_when_no_retry_is_left() {
    let (policy, count) =
        (blocking::Policy::builder().base_delay(Duration::ZERO).build().unwrap(), Cell::new(0));
    let next = || Ok::<_, ()>(count.replace(count.get() + 1));
    assert_eq!(next.retry(&policy).when(|()| false).when_value(|value| *value < 2).call(), Ok(2));
    assert_eq!(next.retry(&policy).when(|()| false).when_value(|_| true).call(), Ok(6));
}

#[tokio::test(start_paused = true)]
async fn question_mark_converts_anyhow_and_boxed_errors() {
    let policy = create_policy(json!({"name": "stock"}));
    let with_anyhow = async || -> anyhow::Result<()> {
        let fail = |_| async { Err::<(), _>(anyhow::anyhow!("refused").context("cannot connect")) };
        Ok(policy.run(CallOptions::new(), fail, |_| Outcome::Permanent).await?)
    };
    let error = with_anyhow().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "stock: attempt 1 failed, and the call ended: permanent: cannot connect: refused"
    );
    assert_eq!(error.downcast_ref::<Error<anyhow::Error>>().unwrap().summary().policy_name(), "stock");

    let with_box = async || -> Result<(), BoxError> {
        Ok((|| async { Err::<(), BoxError>(io::Error::other("refused").into()) })
            .retry(&policy)
            .idempotent()
            .await?)
    };
    assert!(with_box().await.unwrap_err().source().unwrap().is::<io::Error>());

    let error = (|| async { "x".parse::<u32>() }).retry(&policy).when(|_| false).await.unwrap_err();
    assert!(error.map(BoxError::from).source().unwrap().is::<std::num::ParseIntError>());
}

#[tokio::test(start_paused = true)]
async fn borrowing_closures_can_be_spawned() {
    async fn append(log: &mut Vec<usize>, text: &str) -> Result<(), ()> {
        tokio::task::yield_now().await;
        log.push(text.len());
        if log.len() < 3 { Err(()) } else { Ok(()) }
    }
    let task = tokio::spawn(async {
        let (policy, text, mut log) = (Policy::default(), String::from("abc"), Vec::new());
        let len = (|| async { Ok::<_, ()>(text.len()) }).retry(&policy).when(|_| true).await.unwrap();
        let other_len = policy
            .run(CallOptions::new(), async |_| Ok::<_, ()>(text.len()), |_| Outcome::Transient)
            .await
            .unwrap();
        policy
            .run_with(
                &mut log,
                CallOptions::new(),
                async |log, _| append(log, &text).await,
                |_| Outcome::Transient,
            )
            .await
            .unwrap();
        (len, other_len, log)
    });
    assert_eq!(task.await.unwrap(), (3, 3, vec![3; 3]));
}

#[tokio::test]
async fn attempt_that_never_stops_making_progress_times_out() {
    let spin = || async {
        loop {
            tokio::task::consume_budget().await;
        }
    };
    let result: Result<(), Error<()>> =
        spin.retry(&Policy::default()).idempotent().timeout(Duration::from_millis(20)).await;
    assert!(matches!(result, Err(Error::TimedOut(_))));
}

#[test]
fn builder_text_and_serde_agree() {
    let document = json!({
        "name": "stock",
        "retry": {"max_attempts": "unlimited", "base": "2ms", "factor": 1.5, "jitter": "full"},
        "timeout": {"total": "unlimited"},
        "budget": {"ratio": 0.3},
        "breaker": false,
        "http": {"propagate_to": ["https://stock.example.com"], "statuses": [429, 503]},
        "rate": {"limit": 5, "per": "1min"},
    });
    let builder = Settings::builder()
        .name("stock")
        .max_attempts(1)
        .max_attempts(u32::MAX)
        .base_delay(Duration::from_micros(1500));
    let builder = builder
        .factor(1.5)
        .jitter(Jitter::Full)
        .total_timeout(Duration::MAX)
        .budget_ratio(0.1 + 0.2)
        .breaker(false);
    let builder = builder.propagate_to(["https://stock.example.com"]).set_list("http.statuses", [429, 503]);
    let built = builder.rate(5, Duration::from_secs(60)).build().unwrap();
    for settings in
        [document.to_string().parse::<Settings>().unwrap(), serde_json::from_value(document).unwrap()]
    {
        assert_eq!((settings.config(), settings.name()), (built.config(), "stock"));
    }
}

#[test]
fn every_builder_method_names_a_key() {
    let second = Duration::from_secs(1);
    let builder =
        Settings::builder().preset("default").retry(true).backoff(yanagi::Growth::Constant).max_delay(second);
    let builder =
        builder.retry_nested(true).share_hint(true).attempt_timeout(second).budget(true).budget_burst(1);
    let builder = builder
        .failure_ratio(0.5)
        .min_calls(1)
        .breaker_window(second)
        .consecutive_failures(1)
        .slow_call(second);
    let builder = builder
        .open_for(second)
        .max_open_for(second)
        .breaker_max_wait(second)
        .generate_key(true)
        .max_concurrency(2);
    let settings = builder
        .queue_len(3)
        .adaptive_concurrency(true)
        .rate_burst(1)
        .hedge_after(second)
        .max_hedges(2)
        .build()
        .unwrap();
    assert_eq!((settings.config().queue(), settings.config().hedge_max()), (3, 2));
}

#[test]
fn invalid_documents_have_the_same_message_from_every_source() {
    for document in [
        json!({"retry": {"max_attempts": 0}}),
        json!({"retyr": {}}),
        json!({"name": [[1]]}),
        json!({"hedge": null}),
    ] {
        let expected = document.to_string().parse::<Policy>().unwrap_err().to_string();
        assert_eq!(serde_json::from_value::<Policy>(document).unwrap_err().to_string(), expected);
    }
    assert_eq!(Policy::builder().max_attempts(0).build().unwrap_err().key(), Some("retry.max_attempts"));
}

#[test]
fn clones_share_state_and_long_names_are_truncated() {
    let policy = Policy::builder().name(&"é".repeat(30)).build().unwrap();
    policy.clone().open();
    assert_eq!((policy.state(), policy.name()), (State::Open, &*format!("{}...", "é".repeat(18))));
}

#[tokio::test(start_paused = true)]
async fn events_name_the_policy_the_attempt_and_the_error() {
    let retry = json!({"base": "5ms", "jitter": "none"});
    let policy =
        create_policy(json!({"name": "stock", "retry": retry, "breaker": {"consecutive_failures": 2}}));
    let log = EventLog::start();
    (|| async { Ok::<_, ()>(()) }).retry(&policy).idempotent().await.unwrap();
    (|| async { Err::<(), _>("refused") }).retry(&policy).when(|_| true).await.unwrap_err();
    assert_eq!(
        log.take(),
        [
            r#"WARN message=retrying policy="stock" attempt=1 outcome="transient" error="refused" delay_ms=5"#,
            r#"WARN message=breaker changed state policy="stock" from="closed" to="open""#,
            r#"DEBUG message=call ended policy="stock" attempts=2 reason="circuit_open""#,
            r#"WARN message=call failed policy="stock" attempt=2 outcome="transient" error="refused" reason="circuit_open""#,
        ]
    );
}
