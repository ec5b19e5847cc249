//! Many concurrent calls through an outage, on a virtual clock.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use yanagi::components::{HeapAttachments, Route};
use yanagi::{Call, CallOptions, Cause, Ending, Event, Outcome, Policy, Reason, Rng, Step};

use crate::support::{create_seeded_config, parse_config};

const LATENCY_MS: u64 = 5;

#[derive(Default)]
struct Run {
    /// Each call's ending and its time.
    endings: BTreeMap<usize, (Ending, u64)>,
    /// The peak number of calls that waited for the breaker: blocking, then asynchronous.
    peak_waiter_counts: [usize; 2],
}

impl Run {
    fn count_successes(&self) -> usize {
        self.endings.values().filter(|(ending, _)| ending.reason == Reason::Success).count()
    }
}

/// Runs `arrivals` to their ends. `is_failing` receives an attempt's route and start time.
fn run_calls(json: &str, arrivals: &[(u64, CallOptions)], is_failing: impl Fn(Route, u64) -> bool) -> Run {
    let mut policy = Policy::new(parse_config(json), 1).attach(HeapAttachments::default());
    let mut calls = vec![(Call::new(), None); arrivals.len()];
    let mut due_times: Vec<_> = arrivals.iter().map(|(time, _)| *time).collect();
    let mut timers: BTreeSet<_> = due_times.iter().copied().zip(0..).collect();
    let mut run = Run::default();
    while let Some((now, index)) = timers.pop_first().filter(|(time, _)| *time < u64::MAX) {
        let (options, (call, latest_step)) = (arrivals[index].1, &mut calls[index]);
        let step = match *latest_step {
            None => policy.start(call, options, now),
            Some(Step::Attempt(attempt)) => {
                let failed = is_failing(options.route, now - LATENCY_MS);
                let outcome = if failed { Outcome::Transient } else { Outcome::Success };
                policy.report(call, attempt.number, outcome.into(), now)
            }
            Some(_) => policy.resume(call, now),
        };
        *latest_step = Some(step);
        due_times[index] = match step {
            Step::Attempt(_) => now + LATENCY_MS,
            Step::Wait(wait) => now + u64::from(wait.ms),
            Step::End(ending) => {
                run.endings.insert(index, (ending, now));
                u64::MAX
            }
        };
        timers.insert((due_times[index], index));
        while let Some(event) = policy.take_event() {
            if let Event::Wake(permit) = event {
                let woken = calls.iter().position(|(call, _)| call.is_running() && call.permit() == permit);
                let woken = woken.unwrap();
                timers.remove(&(std::mem::replace(&mut due_times[woken], now), woken));
                timers.insert((now, woken));
            }
        }
        if is_breaker_wait(Some(step)) && !options.has_fallback {
            let waiters = calls.iter().zip(arrivals).filter(|((_, step), _)| is_breaker_wait(*step));
            let count = waiters.filter(|(_, (_, other))| other.asynchronous == options.asynchronous).count();
            let peak = &mut run.peak_waiter_counts[usize::from(options.asynchronous)];
            *peak = count.max(*peak);
        }
    }
    run
}

fn is_breaker_wait(step: Option<Step>) -> bool {
    matches!(step, Some(Step::Wait(wait)) if wait.cause == Cause::Breaker)
}

const GET: CallOptions = CallOptions::new().idempotent(true).asynchronous(true);

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 24, ..create_seeded_config() })]

    #[test]
    fn waiters_are_bounded_in_number_and_time(
        max_waiters in 0..20usize, max_blocking_waiters in 0..4usize, max_wait in 1000..6000u64, seed: u64,
    ) {
        let json = format!(
            r#"{{"breaker":{{"max_wait":"{max_wait}ms","max_waiters":{max_waiters},"max_blocking_waiters":{max_blocking_waiters}}}}}"#
        );
        let mut rng = Rng::new(seed);
        let arrivals: Vec<_> = (0..300)
            .map(|index| (index * 20 + u64::from(rng.draw_between(0, 19)), GET.asynchronous(rng.draw_between(0, 1) == 1)))
            .collect();
        let run = run_calls(&json, &arrivals, |_, _| true);
        prop_assert_eq!(run.peak_waiter_counts, [max_blocking_waiters, max_waiters]);
        // The breaker opens within 1.1 s. The last wait may be a quarter longer, or be a backoff of 800 ms.
        let last_end = (1100 + max_wait + (max_wait / 4).max(800)).max(6000) + LATENCY_MS;
        prop_assert!(run.endings.values().all(|(_, time)| *time <= last_end));
    }
}

#[test]
fn restart_of_four_seconds_loses_few_calls() {
    let arrivals: Vec<_> = (0..160).map(|index| (index * 50, GET)).collect();
    let run = run_calls("{}", &arrivals, |_, time| (2000..6000).contains(&time));
    let attempt_count: u32 = run.endings.values().map(|(ending, _)| ending.attempts).sum();
    assert!(
        run.count_successes() >= 155 && attempt_count <= 224,
        "{}, {attempt_count}",
        run.count_successes()
    );
}

#[test]
fn broken_route_does_not_reject_or_delay_a_healthy_one() {
    let (broken, healthy) = (Route::from_request("GET", "/report"), Route::from_request("GET", "/stock/17"));
    for (broken_interval, healthy_interval) in [(22, 1000), (22, 22), (1000, 22), (100, 3000), (1000, 1000)] {
        let generate =
            |interval, route| (0..20_000).step_by(interval).map(move |time| (time, GET.route(route)));
        let arrivals: Vec<_> =
            generate(broken_interval, broken).chain(generate(healthy_interval, healthy)).collect();
        let run = run_calls("{}", &arrivals, |route, _| route == broken);
        for (index, (started, _)) in
            arrivals.iter().enumerate().filter(|(_, (_, options))| options.route == healthy)
        {
            assert_eq!(run.endings[&index], (Ending::new(Reason::Success, 1), started + LATENCY_MS));
        }
    }
}

#[test]
fn route_ignores_origin_query_and_identifiers() {
    let route = Route::from_request("GET", "/orders/17");
    assert_eq!(Route::from_request("get", "https://shop.example:8443/orders/a8f/?page=2#top"), route);
    for (method, target) in [("PUT", "/orders/17"), ("GET", "/orders"), ("GET", "/users/17")] {
        assert_ne!(Route::from_request(method, target), route, "{method} {target}");
    }
}

#[test]
fn written_schedule_outlasts_the_default_breaker() {
    let json = r#"{"retry":{"max_attempts":300,"backoff":"constant","base":"1s"}}"#;
    for outage_ms in [14_000, 200_000] {
        let run = run_calls(json, &[(0, CallOptions::new()); 5], |_, time| time < outage_ms);
        assert_eq!(run.count_successes(), 5);
    }
}

#[test]
fn batch_jobs_fall_back_within_about_the_total_timeout() {
    let run =
        run_calls(r#"{"preset":"batch"}"#, &[(0, GET.has_fallback(true).guarded(true)); 2000], |_, _| true);
    assert_eq!(run.endings.len(), 2000);
    assert!(run.endings.values().all(|(ending, time)| ending.allows_fallback() && *time <= 3_700_000));
}
