//! Costs and limit keys under load, on a virtual clock. tests/conformance/limits has the individual rules.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use yanagi::components::{Charge, HeapAttachments, LimitKey};
use yanagi::{Call, CallLimits, CallOptions, Config, Outcome, Policy, Reason, Rng, Settings, Step};

type LimitedPolicy = Policy<Config, HeapAttachments>;

fn create_policy(json: &str) -> LimitedPolicy {
    Policy::new(*Settings::from_json(json).unwrap().config(), 1).attach(HeapAttachments::default())
}

struct Job {
    call: Call,
    limits: CallLimits,
    actual_cost: u32,
    step: Option<Step>,
    started_at: u64,
}

/// Starts 2,000 jobs at once, each estimated at `factor` times its cost. Returns them, and the number of inputs.
fn run_jobs(policy: &mut LimitedPolicy, factor: u32, latency_ms: u64) -> (Vec<Job>, usize) {
    let mut rng = Rng::new(7);
    let create_job = |_| {
        let actual_cost = rng.draw_between(100, 900);
        let limits = CallLimits::new(actual_cost * factor, None);
        Job { call: Call::new(), limits, actual_cost, step: None, started_at: 0 }
    };
    let mut jobs: Vec<_> = (0..2000).map(create_job).collect();
    let mut due: BinaryHeap<_> = (0..jobs.len()).map(|index| Reverse((0, index))).collect();
    let mut input_count = 0;
    while let Some(Reverse((now, index))) = due.pop() {
        let job = &mut jobs[index];
        let previous_step = job.step;
        if factor > 1 && matches!(previous_step, Some(Step::Attempt(_))) {
            let charge = Charge { cost: job.limits.cost(), charged_at: job.started_at };
            policy.correct_cost(None, charge, job.actual_cost, now);
        }
        let step =
            policy.advance_call(&mut job.call, &mut job.limits, now, |policy, call| match previous_step {
                None => policy.start(call, CallOptions::new(), now),
                Some(Step::Attempt(_)) => policy.report(call, 1, Outcome::Success.into(), now),
                Some(_) => policy.resume(call, now),
            });
        (job.step, input_count) = (Some(step), input_count + 1);
        match step {
            Step::Attempt(_) => {
                job.started_at = now;
                due.push(Reverse((now + latency_ms, index)));
            }
            Step::Wait(wait) => due.push(Reverse((now + u64::from(wait.ms), index))),
            Step::End(ending) => assert_eq!(ending.reason, Reason::Success, "job {index} at {now}"),
        }
    }
    jobs.sort_by_key(|job| job.started_at);
    (jobs, input_count)
}

#[test]
fn backlog_uses_the_quota_without_exceeding_it() {
    // The limit, its period, the factor of the overestimate, and the latency.
    let cases = [
        (50_000, 60_000, 1, 2000),
        (50_000, 60_000, 2, 2000),
        (90_000, 60_000, 8, 300),
        (40_000, 1000, 2, 20),
    ];
    for (limit, period_ms, factor, latency_ms) in cases {
        let json = format!(
            r#"{{"timeout":{{"total":"30min"}},"rate":{{"cost_limit":{limit},"per":"{period_ms}ms"}}}}"#
        );
        let (jobs, input_count) = run_jobs(&mut create_policy(&json), factor, latency_ms);
        let sum_costs = |start: u64, end: u64| -> u64 {
            let in_range = jobs.iter().filter(|job| (start..end).contains(&job.started_at));
            in_range.map(|job| u64::from(job.actual_cost)).sum()
        };
        let peak_cost = jobs.iter().map(|job| sum_costs(job.started_at, job.started_at + period_ms)).max();
        assert!(peak_cost <= Some(limit), "{json}: {peak_cost:?}");
        let period_count = jobs.last().unwrap().started_at / period_ms;
        let percent = 100 * sum_costs(0, period_count * period_ms) / (limit * period_count);
        assert!(percent >= 90, "{json}, factor {factor}: {percent}% of the quota");
        assert!(input_count < 400 * jobs.len(), "{json}: {input_count} inputs");
    }
}

#[test]
fn keys_stay_bounded_and_keep_their_debt_under_churn() {
    let mut policy =
        create_policy(r#"{"max_limit_keys":300,"timeout":{"total":"1ms"},"rate":{"limit":1,"per":"200ms"}}"#);
    let mut rng = Rng::new(3);
    let mut admitted_at = [None; 2000];
    for now in 0..50_000 {
        let tenant = rng.draw_between(0, 1999) as usize;
        let mut limits = CallLimits::new(1, Some(LimitKey::from_text(&tenant.to_string())));
        let step = policy.advance_call(&mut Call::new(), &mut limits, now, |policy, call| {
            policy.start(call, CallOptions::new(), now)
        });
        let has_debt = admitted_at[tenant].is_some_and(|time| now < time + 200);
        match step {
            Step::Attempt(_) if !has_debt => admitted_at[tenant] = Some(now),
            Step::End(ending) if has_debt => assert_eq!(ending.reason, Reason::RateLimited),
            _ => panic!("tenant {tenant} at {now}, admitted at {:?}: {step:?}", admitted_at[tenant]),
        }
    }
    assert_eq!(policy.attachments().extension.keys.key_count(), 300);
    assert!(policy.has_active_limits(50_000));
    assert!(!policy.has_active_limits(50_200));
}
