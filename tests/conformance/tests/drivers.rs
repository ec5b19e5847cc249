//! The `drivers` scenarios through each Rust driver, on a virtual clock.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use embassy_sync::blocking_mutex::raw::NoopRawMutex;
use embassy_time::{Duration, Instant, MockDriver};
use yanagi::components::HeapAttachments;
use yanagi::driver::blocking::Sleep;
use yanagi::driver::{Clock, Error, Lock, Notice, Shared, Threads, Timer, embassy};
use yanagi::{Attempt, CallOptions, Outcome, Policy, Report};
use yanagi_conformance::replay::{format_attempt, format_ending, parse_config};
use yanagi_conformance::scenario::{Input, Line, Scenario};

/// Supplies a scenario's inputs to a driver, and checks the driver's steps against its outputs.
struct Script<'a> {
    lines: RefCell<std::slice::Iter<'a, Line>>,
    /// The step that the driver should now be taking.
    expected: Cell<&'a str>,
    set_time: &'a dyn Fn(u64),
}

impl<'a> Script<'a> {
    fn new(scenario: &'a Scenario, set_time: &'a dyn Fn(u64)) -> Self {
        Self { lines: RefCell::new(scenario.lines.iter()), expected: Cell::new(""), set_time }
    }

    fn advance(&self) -> Option<&'a Input> {
        let line = self.lines.borrow_mut().next()?;
        (self.set_time)(line.time);
        self.expected.set(line.output.split(" | ").next().unwrap());
        Some(&line.input)
    }

    fn run_attempt(&self, attempt: Attempt) -> Result<(), Report> {
        assert_eq!(format_attempt(&attempt), self.expected.get());
        let Some(Input::Report { report, .. }) = self.advance() else { panic!("expected a report") };
        if report.outcome == Outcome::Success { Ok(()) } else { Err(*report) }
    }

    fn parse_expected_wait(&self) -> u64 {
        self.expected.get().strip_prefix("wait ").unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    fn wait(&self, ms: u64) {
        assert_eq!(ms, self.parse_expected_wait());
        assert!(matches!(self.advance(), Some(Input::Resume(0))));
    }

    fn replay<L: Lock, K: Clock>(
        &self,
        policy: &Shared<L, K>,
        call: impl Fn(CallOptions) -> Result<(), Error<Report>>,
    ) {
        while let Some(input) = self.advance() {
            let output = match input {
                Input::Start { options, .. } => match call(*options) {
                    Ok(()) => {
                        assert!(self.expected.get().starts_with("end success"));
                        continue;
                    }
                    Err(error) => {
                        assert_eq!(matches!(error, Error::Rejected(_)), error.ending().attempts == 0);
                        format_ending(error.ending())
                    }
                },
                other => {
                    match other {
                        Input::Open => policy.with(|policy, _| policy.open()),
                        Input::Reset => policy.with(|policy, _| policy.reset()),
                        _ => {}
                    }
                    policy.state().name().into()
                }
            };
            assert_eq!(output, self.expected.get());
        }
    }
}

struct VirtualClock<'a>(&'a Cell<u64>, &'a Script<'a>);

impl Clock for VirtualClock<'_> {
    fn now(&self) -> u64 {
        self.0.get()
    }
}

impl Sleep for VirtualClock<'_> {
    fn sleep(&self, ms: u32) {
        self.1.wait(ms.into());
    }
}

impl Timer for VirtualClock<'_> {
    async fn at(&self, instant: u64) {
        self.1.wait(instant - self.now());
    }
}

fn load_driver_scenarios() -> Vec<Scenario> {
    let scenarios: Vec<_> =
        yanagi_conformance::load_scenarios().into_iter().filter(|scenario| scenario.drivers).collect();
    assert!(scenarios.len() > 100);
    scenarios
}

fn poll<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn replay_on_virtual_clock(
    call: impl Fn(&Shared<Threads, VirtualClock>, &Script, CallOptions) -> Result<(), Error<Report>>,
) {
    for scenario in load_driver_scenarios() {
        let time = Cell::new(0);
        let set_time = |now| time.set(now);
        let script = Script::new(&scenario, &set_time);
        let policy =
            Shared::with_clock(parse_config(&scenario.policy), scenario.seed, VirtualClock(&time, &script));
        script.replay(&policy, |options| call(&policy, &script, options));
    }
}

#[test]
fn blocking_driver_conforms() {
    replay_on_virtual_clock(|policy, script, options| {
        policy.call(options, |attempt| script.run_attempt(attempt), |report| *report)
    });
}

#[test]
fn hedging_driver_conforms() {
    replay_on_virtual_clock(|policy, script, options| {
        let call = policy.run_hedged(
            options,
            |attempt| async move { script.run_attempt(attempt) },
            |report| *report,
        );
        let Poll::Ready(result) = poll(pin!(call)) else { panic!("a virtual wait takes no time") };
        result
    });
}

/// There is one mock clock in the process.
static MOCK_CLOCK: Mutex<()> = Mutex::new(());

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn embassy_wakes_queued_task_and_notifies_listener() {
    static NOTICES: Mutex<Vec<Notice>> = Mutex::new(Vec::new());
    let _clock = MOCK_CLOCK.lock();
    let policy =
        Policy::new(parse_config(r#"{"concurrency":{"max":1}}"#), 1).attach(HeapAttachments::default());
    let policy = embassy::Policy::<NoopRawMutex, _, _>::share(policy)
        .listen(|notice| NOTICES.lock().unwrap().push(notice));
    let classify = |(): &()| Outcome::Transient;
    let mut holder =
        Box::pin(policy.run(CallOptions::new(), async |_| pending::<Result<(), ()>>().await, classify));
    let mut queued = pin!(policy.run(CallOptions::new(), async |_| Ok(()), classify));
    let woken = Arc::new(Woken::default());
    assert!(poll(holder.as_mut()).is_pending());
    assert!(queued.as_mut().poll(&mut Context::from_waker(&woken.clone().into())).is_pending());
    assert!(!woken.0.load(Relaxed));
    drop(holder);
    assert!(woken.0.load(Relaxed));
    assert_eq!((poll(queued), NOTICES.lock().unwrap().len()), (Poll::Ready(Ok(())), 5));
}

#[test]
fn embassy_driver_conforms() {
    let _clock = MOCK_CLOCK.lock();
    let set_time = |now| MockDriver::get().advance(Duration::from_millis(now - Instant::now().as_millis()));
    for scenario in load_driver_scenarios() {
        MockDriver::get().reset();
        let script = Script::new(&scenario, &set_time);
        let policy = Policy::new(parse_config(&scenario.policy), scenario.seed);
        let policy = embassy::Policy::<NoopRawMutex, _>::share(policy);
        script.replay(&policy, |options| {
            let mut call =
                pin!(policy.run(options, async |attempt| script.run_attempt(attempt), |report| *report));
            loop {
                if let Poll::Ready(result) = poll(call.as_mut()) {
                    return result;
                }
                let wait = script.parse_expected_wait();
                if wait > 0 {
                    MockDriver::get().advance(Duration::from_millis(wait - 1));
                    assert!(poll(call.as_mut()).is_pending());
                }
                script.wait(wait);
            }
        });
    }
}
