//! The rate and concurrency limits, under stalls and cancellations.

use proptest::prelude::*;
use yanagi::components::HeapAttachments;
use yanagi::driver::blocking;
use yanagi::{Call, CallOptions, Config, Outcome, Policy, Report, Step};

use crate::support::{create_seeded_config, parse_config, run_scripted_call};

fn create_policy(json: &str) -> Policy<Config, HeapAttachments> {
    Policy::new(parse_config(json), 1).attach(HeapAttachments::default())
}

#[derive(Clone, Copy, Debug)]
enum HostAction {
    Start(u8),
    /// Time passes, and each waiter resumes when it is due.
    Run(u64),
    /// Time passes, and no waiter resumes.
    Stall(u64),
    Cancel(usize),
    /// A waiter is dropped without being cancelled.
    Kill(usize),
}

fn generate_actions() -> impl Strategy<Value = Vec<HostAction>> {
    let action = prop_oneof![
        4 => (1..12u8).prop_map(HostAction::Start),
        4 => (0..400u64).prop_map(HostAction::Run),
        1 => (0..4000u64).prop_map(HostAction::Stall),
        2 => any::<usize>().prop_map(HostAction::Cancel),
        1 => any::<usize>().prop_map(HostAction::Kill),
    ];
    prop::collection::vec(action, 1..60)
}

struct Host {
    policy: Policy<Config, HeapAttachments>,
    /// Each waiting call, with the time at which it is due.
    waiters: Vec<(u64, Call)>,
    attempt_times: Vec<u64>,
    now: u64,
}

impl Host {
    fn execute_step(&mut self, mut call: Call, step: Step) {
        match step {
            Step::Attempt(_) => {
                self.attempt_times.push(self.now);
                let _ = self.policy.report(&mut call, 1, Outcome::Success.into(), self.now);
            }
            Step::Wait(wait) => self.waiters.push((self.now + u64::from(wait.ms), call)),
            Step::End(ending) => panic!("a call with no deadline ended with {ending:?}"),
        }
    }

    fn resume_until(&mut self, end: u64) {
        while let Some(index) = (0..self.waiters.len())
            .filter(|index| self.waiters[*index].0 <= end)
            .min_by_key(|index| self.waiters[*index].0)
        {
            let (due, mut call) = self.waiters.remove(index);
            self.now = self.now.max(due);
            let step = self.policy.resume(&mut call, self.now);
            self.execute_step(call, step);
        }
        self.now = end;
    }

    fn apply_action(&mut self, action: HostAction) {
        match action {
            HostAction::Start(count) => (0..count).for_each(|_| {
                let mut call = Call::new();
                let step = self.policy.start(&mut call, CallOptions::new(), self.now);
                self.execute_step(call, step);
            }),
            HostAction::Run(ms) => self.resume_until(self.now + ms),
            HostAction::Stall(ms) => self.now += ms,
            _ if self.waiters.is_empty() => {}
            HostAction::Cancel(index) => {
                let (_, mut call) = self.waiters.remove(index % self.waiters.len());
                let _ = self.policy.cancel(&mut call, self.now);
            }
            HostAction::Kill(index) => drop(self.waiters.remove(index % self.waiters.len())),
        }
    }
}

/// Returns the start time of every attempt, after checking that every remaining waiter is admitted.
fn record_attempt_times(rate: &str, actions: &[HostAction]) -> Vec<u64> {
    let policy = create_policy(&format!(r#"{{"timeout":false,"rate":{rate}}}"#));
    let mut host = Host { policy, waiters: Vec::new(), attempt_times: Vec::new(), now: 0 };
    actions.iter().for_each(|action| host.apply_action(*action));
    host.apply_action(HostAction::Run(3_600_000));
    assert!(host.waiters.is_empty() && !host.policy.has_active_limits(host.now));
    host.attempt_times
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn sliding_window_holds_in_every_interval(limit in 1..40usize, per in 1..2000u64, actions in generate_actions()) {
        let times = record_attempt_times(&format!(r#"{{"limit":{limit},"per":"{per}ms"}}"#), &actions);
        for window in times.windows(limit + 1) {
            prop_assert!(window[limit] - window[0] >= per, "{window:?}");
        }
    }

    #[test]
    fn token_bucket_holds_in_every_interval(
        limit in 1..40u64, per in 40..2000u64, burst in 1..10u64, actions in generate_actions(),
    ) {
        let times = record_attempt_times(&format!(r#"{{"limit":{limit},"per":"{per}ms","burst":{burst}}}"#), &actions);
        for (index, first) in times.iter().enumerate() {
            for (attempt_count, last) in (1..).zip(&times[index..]) {
                prop_assert!(attempt_count * per <= burst * per + (last - first) * limit);
            }
        }
    }
}

#[test]
fn sliding_window_admits_nearly_its_whole_limit() {
    let actions = [[HostAction::Start(1), HostAction::Run(60)]; 3000].concat();
    let times = record_attempt_times(r#"{"limit":500,"per":"1min"}"#, &actions);
    assert_eq!(times.iter().filter(|time| **time < 60_000).count(), 500);
    // 3,000 attempts take six periods, and grouping may lengthen each by a fifteenth.
    assert!(times[2999] <= 6 * 64_000, "{}", times[2999]);
}

#[test]
fn limits_are_active_while_a_new_policy_would_admit_more() {
    let (mut policy, mut call_in_progress) = (create_policy(r#"{"concurrency":true}"#), Call::new());
    let _ = policy.start(&mut call_in_progress, CallOptions::new(), 0);
    assert!(policy.has_active_limits(0));
    let _ = policy.cancel(&mut call_in_progress, 0);
    assert!(!policy.has_active_limits(0));
    let throttled = Report::new(Outcome::Throttled).hint(1000);
    for (json, report) in [
        (r#"{"rate":true}"#, Outcome::Success.into()),
        (r#"{"retry":{"share_hint":true,"max_attempts":1}}"#, throttled),
    ] {
        let mut policy = create_policy(json);
        run_scripted_call(&mut policy, CallOptions::new(), &mut 0, |_, _| (0, report));
        assert_eq!([999, 1000].map(|now| policy.has_active_limits(now)), [true, false], "{json}");
    }
}

#[test]
fn driver_never_keeps_a_permit() {
    let policy = blocking::Policy::new(parse_config(r#"{"concurrency":{"max":1,"queue":0}}"#));
    for _ in 0..2 {
        let result =
            policy.call(CallOptions::new().keeps_permit(true), |_| Ok(()), |(): &()| Outcome::Permanent);
        assert_eq!(result, Ok(()));
    }
}
