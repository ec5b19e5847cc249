//! A device that loses its RAM and its clock between wakes, and keeps only snapshots.

use yanagi::components::{Attached, Endpoint, Seat};
use yanagi::snapshot::SnapshotError;
use yanagi::{Call, CallOptions, Config, Ending, Outcome, Policy, Reason, Reconnect, Rng, State, Step};

use crate::support::{create_policy, parse_config, run_scripted_call};

const DEVICE: &str = r#"{"preset":"device"}"#;
const WAKE_PERIOD_MS: u64 = 15 * 60_000;
const WAKES_PER_YEAR: u32 = 365 * 96;
const FIXED_DELAYS: &str =
    r#"{"retry":{"base":"5s","jitter":"none"},"timeout":{"total":"20s","attempt":"8s"}}"#;
/// An idempotent call under `FIXED_DELAYS` whose first attempt has just failed, in version 1 of the format.
const CALL_V1: &str = include_str!("stored/call-v1.hex");

struct Device {
    config: Config,
    /// What it passes to `restore`.
    elapsed_ms: u64,
    policy_snapshot: [u8; Policy::SNAPSHOT_LEN],
}

impl Device {
    fn new(elapsed_ms: u64) -> Self {
        let mut device =
            Self { config: parse_config(DEVICE), elapsed_ms, policy_snapshot: [0; Policy::SNAPSHOT_LEN] };
        Policy::new(&device.config, 1).snapshot(0, &mut device.policy_snapshot).unwrap();
        device
    }

    /// Wakes and sends one reading. An attempt takes 100 ms if the link is up, or else `failure_ms`.
    fn send_reading(&mut self, is_link_up: bool, failure_ms: u32) -> Ending {
        let (mut policy, mut now) = (Policy::new(self.config, 0), 0);
        policy.restore(&self.policy_snapshot, self.elapsed_ms, now).unwrap();
        let ending =
            run_scripted_call(&mut policy, CallOptions::new(), &mut now, |attempt, _| match is_link_up {
                true => (100, Outcome::Success.into()),
                false => (failure_ms.min(attempt.timeout_ms), Outcome::Transient.into()),
            });
        policy.snapshot(if is_link_up { 100 } else { now }, &mut self.policy_snapshot).unwrap();
        ending
    }
}

#[test]
fn one_failed_wake_rejects_no_reading_when_the_elapsed_time_is_unknown() {
    let mut device = Device::new(0);
    assert_eq!(device.send_reading(false, 5000).reason, Reason::CircuitOpen);
    assert_eq!((0..200).filter(|_| device.send_reading(true, 0).reason != Reason::Success).count(), 0);
}

#[test]
fn device_resumes_at_the_first_wake_after_each_outage_of_a_year() {
    for elapsed_ms in [0, WAKE_PERIOD_MS] {
        let (mut device, mut rng) = (Device::new(elapsed_ms), Rng::new(7));
        let (mut wake_count, mut outage_count, mut failed_wake_count, mut failed_attempt_count) =
            (0, 0, 0, 0);
        while wake_count < WAKES_PER_YEAR {
            // Outages last from one wake to five days, and their attempts fail at once or at their timeout.
            let outage_wakes = (rng.draw_between(1, 480) >> rng.draw_between(0, 8)).max(1);
            let (failure_ms, healthy_wakes) = (30_000 >> rng.draw_between(0, 10), rng.draw_between(1, 200));
            for _ in 0..outage_wakes {
                failed_attempt_count += device.send_reading(false, failure_ms).attempts;
            }
            for wake in 0..healthy_wakes {
                assert_eq!(
                    device.send_reading(true, 0).reason,
                    Reason::Success,
                    "wake {wake} after an outage"
                );
            }
            wake_count += outage_wakes + healthy_wakes;
            (outage_count, failed_wake_count) = (outage_count + 1, failed_wake_count + outage_wakes);
        }
        println!("{outage_count} outages: {failed_attempt_count} attempts in {failed_wake_count} wakes");
        assert!(outage_count > 150);
        assert!(failed_attempt_count < 2 * failed_wake_count, "the breaker saves the battery");
    }
}

#[test]
fn unknown_elapsed_time_refills_no_budget_and_keeps_a_manually_opened_breaker() {
    let (mut before, mut after, mut bytes) = (create_policy(DEVICE), create_policy(DEVICE), [0; 256]);
    let mut now = 0;
    run_scripted_call(&mut before, CallOptions::new(), &mut now, |_, _| (0, Outcome::Transient.into()));
    before.open();
    before.snapshot(now, &mut bytes).unwrap();
    after.restore(&bytes, 0, 0).unwrap();
    assert_eq!(after.state(0), State::Open);
    assert_eq!(after.compute_budget_millionths(0), before.compute_budget_millionths(now));
}

#[test]
fn short_connections_that_end_in_deep_sleep_reset_the_reconnect_delay() {
    let config = parse_config(r#"{"preset":"device","retry":{"jitter":"none"}}"#);
    let (mut bytes, mut delays) = ([0; Reconnect::SNAPSHOT_LEN], Vec::new());
    Reconnect::new(&config, 1).snapshot(0, &mut bytes).unwrap();
    for wake in 0..1000 {
        let mut reconnect = Reconnect::new(&config, 1);
        reconnect.restore(&bytes).unwrap();
        if wake % 100 == 0 {
            delays.push(reconnect.disconnected(0));
        }
        reconnect.connected(2000);
        reconnect.snapshot(7000, &mut bytes).unwrap();
    }
    assert_eq!(delays, [2000; 10]);
}

/// Fails the first attempt of a call at an arbitrary time, and saves the call.
fn save_waiting_call(options: CallOptions) -> [u8; Call::SNAPSHOT_LEN] {
    let (mut policy, mut call, mut bytes) =
        (create_policy(FIXED_DELAYS), Call::new(), [0; Call::SNAPSHOT_LEN]);
    let _ = policy.start(&mut call, options, 9000);
    assert_eq!(policy.snapshot_call(&call, 9000, &mut bytes), Err(SnapshotError::NotWaiting));
    let _ = policy.report(&mut call, 1, Outcome::Transient.into(), 9000);
    assert_eq!(policy.snapshot_call(&call, 9000, &mut bytes), Ok(bytes.len()));
    bytes
}

fn describe_step(step: Step) -> String {
    match step {
        Step::Attempt(attempt) => format!("attempt {} {}", attempt.number, attempt.timeout_ms),
        Step::Wait(wait) => format!("wait {}", wait.ms),
        Step::End(ending) => format!("end {} {}", ending.reason.name(), ending.attempts),
    }
}

#[test]
fn restored_call_keeps_its_wait_deadline_and_attempt_count() {
    let saved = save_waiting_call(CallOptions::new().idempotent(true));
    for bytes in [saved.to_vec(), hex::decode(CALL_V1.trim()).unwrap()] {
        let steps = [0, 1000, 5000, 19_000, 20_000].map(|elapsed_ms| {
            let (mut policy, mut call) = (create_policy(FIXED_DELAYS), Call::new());
            policy.restore_call(&mut call, &bytes, elapsed_ms, 3).unwrap();
            describe_step(policy.resume(&mut call, 3))
        });
        assert_eq!(
            steps,
            ["attempt 2 8000", "wait 4000", "attempt 2 8000", "attempt 2 1000", "end deadline 1"]
        );
    }
}

#[test]
fn restored_call_is_repeated_after_an_ambiguous_failure_only_if_it_is_idempotent() {
    for (is_idempotent, expected) in [(true, "wait 10000"), (false, "end outcome_unknown 2")] {
        let (mut policy, mut call) = (create_policy(FIXED_DELAYS), Call::new());
        policy
            .restore_call(&mut call, &save_waiting_call(CallOptions::new().idempotent(is_idempotent)), 0, 0)
            .unwrap();
        let _ = policy.resume(&mut call, 0);
        assert_eq!(describe_step(policy.report(&mut call, 2, Outcome::Ambiguous.into(), 0)), expected);
    }
}

#[test]
fn restored_call_counts_towards_the_concurrency_limit() {
    let (bytes, json) = (save_waiting_call(CallOptions::new()), r#"{"concurrency":{"max":1}}"#);
    let mut policy = create_policy(json).attach(Attached::new([Seat::EMPTY; 4], [] as [Endpoint; 0]));
    let steps = [Call::new(), Call::new()].map(|mut call| {
        policy.restore_call(&mut call, &bytes, 1000, 0).unwrap();
        describe_step(policy.resume(&mut call, 0))
    });
    assert_eq!(steps, ["wait 4000", "end overloaded 1"]);
    assert_eq!(
        (policy.attachments().concurrency.in_progress(), policy.attachments().concurrency.queued()),
        (1, 0)
    );

    let (mut plain, mut call) = (create_policy(json), Call::new());
    plain.restore_call(&mut call, &bytes, 0, 0).unwrap();
    assert_eq!(describe_step(plain.resume(&mut call, 0)), "end not_attached 1");
}
