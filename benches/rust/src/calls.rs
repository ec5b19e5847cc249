use std::cell::Cell;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder, Retryable};
use recloser::{AsyncRecloser, Recloser};
use tower::retry::budget::{Budget, TpsBudget};
use yanagi::driver::{blocking, tokio as tasks};
use yanagi::{CallOptions, Config, Outcome, Settings};

use crate::table::Table;

const PEER: &str = "backon + recloser + tower's budget";

type Operation<'a> = &'a dyn Fn() -> Result<u32, ()>;

struct Peer {
    backoff: ExponentialBuilder,
    breaker: Recloser,
    budget: TpsBudget,
}

impl Peer {
    fn new(first_delay: Duration, error_rate: f32) -> Self {
        Self {
            backoff: ExponentialBuilder::new().with_min_delay(first_delay),
            breaker: Recloser::custom().error_rate(error_rate).open_wait(Duration::from_secs(3600)).build(),
            budget: TpsBudget::new(Duration::from_secs(10), 10, 2.0),
        }
    }

    fn call(&self, operation: Operation) -> bool {
        self.budget.deposit();
        (|| self.breaker.call(operation))
            .retry(self.backoff)
            .when(|error| matches!(error, recloser::Error::Inner(())) && self.budget.withdraw())
            .call()
            .is_ok()
    }
}

pub fn call(policy: &blocking::Policy, operation: Operation) -> bool {
    policy.call(CallOptions::new(), |_| operation(), |()| Outcome::Transient).is_ok()
}

pub fn succeed() -> Result<u32, ()> {
    black_box(Ok(1))
}

fn repeat_call(call: impl Fn() -> bool) -> impl Fn(u32) {
    move |calls| (0..calls).for_each(|_| assert!(call()))
}

fn run_on_two_threads(calls: impl Fn(u32) + Sync) -> impl Fn(u32) {
    move |count| {
        thread::scope(|scope| {
            scope.spawn(|| calls(count));
            calls(count);
        })
    }
}

pub fn compare_blocking(table: &Table) {
    let (ours, theirs) = (blocking::Policy::new(Config::DEFAULT), Peer::new(Duration::from_millis(200), 0.9));
    let (one, other) = (repeat_call(|| call(&ours, &succeed)), repeat_call(|| theirs.call(&succeed)));
    table.compare("Success", PEER, &one, &other);
    table.compare("Success, two threads", PEER, run_on_two_threads(&one), run_on_two_threads(&other));

    ours.with(|policy, _| policy.open());
    let theirs = Peer::new(Duration::ZERO, 0.1);
    (0..200).for_each(|_| _ = theirs.call(&|| Err(())));
    table.compare(
        "Rejection",
        PEER,
        repeat_call(|| !call(&ours, &succeed)),
        repeat_call(|| !theirs.call(&succeed)),
    );

    let no_delay = Settings::from_json(r#"{"retry":{"base":"0ms"}}"#).expect("a valid document");
    let (ours, theirs) = (blocking::Policy::new(*no_delay.config()), Peer::new(Duration::ZERO, 0.9));
    let failed = Cell::new(false);
    let flaky = || if failed.replace(!failed.get()) { succeed() } else { Err(()) };
    table.compare(
        "One retry, no wait",
        PEER,
        repeat_call(|| call(&ours, &flaky)),
        repeat_call(|| theirs.call(&flaky)),
    );
}

pub fn compare_async(table: &Table) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    let Peer { backoff, breaker, budget } = Peer::new(Duration::from_millis(200), 0.9);
    let (ours, breaker) = (tasks::Policy::new(Config::DEFAULT), AsyncRecloser::from(breaker));
    for (row, suspends) in [("tokio, never suspending", false), ("tokio, suspending once", true)] {
        let operation = || async move {
            if suspends {
                tokio::task::yield_now().await;
            }
            succeed()
        };
        let one = async |calls| {
            for _ in 0..calls {
                assert!(ours.run(CallOptions::new(), |_| operation(), |()| Outcome::Transient).await.is_ok());
            }
        };
        let attempt = || {
            breaker.call(async {
                tokio::time::timeout(Duration::from_secs(10), operation()).await.unwrap_or(Err(()))
            })
        };
        let other = async |calls| {
            for _ in 0..calls {
                budget.deposit();
                assert!(attempt.retry(backoff).when(|_| budget.withdraw()).await.is_ok());
            }
        };
        let peer = "the same, and tokio's timeout";
        table.compare(
            row,
            peer,
            |calls| runtime.block_on(one(calls)),
            |calls| runtime.block_on(other(calls)),
        );
    }
}
