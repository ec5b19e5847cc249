//! Behaviour of limits, hedges and endpoints that needs more calls than a conformance scenario has.

use yanagi::components::{Endpoint, HeapAttachments, MAX_ENDPOINTS};
use yanagi::{Call, CallOptions, Config, Hedges, Outcome, Policy, Reason, Step};

use crate::support::{create_policy, run_scripted_call};

type Attached = Policy<Config, HeapAttachments>;

const ADAPTIVE: &str = r#"{"retry":false,"concurrency":{"max":100,"queue":0,"adaptive":true}}"#;

fn create_attached_policy(json: &str) -> Attached {
    create_policy(json).attach(HeapAttachments::default())
}

fn get_limit(policy: &Attached) -> u32 {
    policy.attachments().concurrency.limit(policy.config())
}

/// Runs sequential calls that each succeed after `latency_ms`.
fn run_successful_calls(policy: &mut Attached, now: &mut u64, calls: u32, latency_ms: u32) {
    for _ in 0..calls {
        let mut call = Call::with(Hedges::new());
        let _ = policy.start(&mut call, CallOptions::new(), *now);
        *now += u64::from(latency_ms);
        let _ = policy.report(&mut call, 1, Outcome::Success.into(), *now);
    }
}

#[test]
fn adaptive_limit_recovers_quickly_after_throttling_unrelated_to_concurrency() {
    let (mut policy, mut out) = (create_attached_policy(ADAPTIVE), Vec::new());
    run_scripted_call(&mut policy, CallOptions::new(), &mut 0, |_, _| (0, Outcome::Throttled.into()));
    let limits = Vec::from_iter((0..100).map(|_| {
        let before = get_limit(&policy);
        while out.len() < before as usize {
            out.push(Call::new());
            let _ = policy.start(out.last_mut().unwrap(), CallOptions::new(), 0);
        }
        let _ = policy.report(&mut out.remove(0), 1, Outcome::Success.into(), 0);
        before
    }));
    assert_eq!([limits[0], limits[1], limits[49], limits[98], limits[99]], [1, 2, 50, 50, 51]);
}

#[test]
fn adaptive_limit_ignores_small_latency_increases() {
    for (latency, falls) in [(6, false), (20, true)] {
        let (mut policy, mut now) = (create_attached_policy(ADAPTIVE), 0);
        run_successful_calls(&mut policy, &mut now, 1, 1);
        run_successful_calls(&mut policy, &mut now, 40, latency);
        assert_eq!(get_limit(&policy) < 100, falls, "{latency} ms");
    }
}

#[test]
fn borrowed_attachments_are_updated_in_place() {
    let mut attachments = HeapAttachments::default();
    let json = r#"{"concurrency":{"max":2},"rate":{"limit":1},"hedge":true}"#;
    let mut policy = create_policy(json).attach(&mut attachments);
    let steps = [(); 5]
        .map(|()| policy.start(&mut Call::with(Hedges::new()), CallOptions::new().idempotent(true), 0));
    assert!(matches!(steps[0], Step::Attempt(attempt) if attempt.hedge_after_ms == Some(50)));
    assert!(matches!(steps[1], Step::Wait(wait) if wait.ms == 1000));
    assert_eq!((attachments.concurrency.in_progress(), attachments.concurrency.queued()), (2, 3));
}

#[test]
fn only_guarded_call_keeps_permit_past_its_lease() {
    for guarded in [false, true] {
        let mut policy = create_attached_policy(r#"{"concurrency":{"max":1,"queue":0}}"#);
        let _ = policy.start(&mut Call::new(), CallOptions::new().guarded(guarded), 0);
        let next = run_scripted_call(&mut policy, CallOptions::new(), &mut 3_600_000, |_, _| {
            (0, Outcome::Success.into())
        });
        assert_eq!(next.reason, if guarded { Reason::Overloaded } else { Reason::Success });
    }
}

#[test]
fn rate_limit_rejects_wait_longer_than_deadline() {
    let mut policy = create_attached_policy(r#"{"timeout":false,"rate":{"limit":1,"per":"30d"}}"#);
    let steps = [(); 3].map(|()| policy.start(&mut Call::new(), CallOptions::new(), 0));
    assert!(
        matches!(steps, [Step::Attempt(_), Step::Wait(_), Step::End(end)] if end.reason == Reason::RateLimited)
    );
}

#[test]
fn old_latency_samples_decay_gradually() {
    let (mut policy, mut now) = (create_attached_policy(r#"{"timeout":false,"hedge":{"after":"p50"}}"#), 0);
    let mut median_after = |calls, latency_ms| {
        run_successful_calls(&mut policy, &mut now, calls, latency_ms);
        policy.attachments().latencies.hedge_delay(policy.config())
    };
    assert_eq!(median_after(20, 3_600_000), Some(1 << 21), "the histogram ends at 35 minutes");
    assert_eq!(median_after(2028, 100), Some(112));
    assert_eq!(median_after(1000, 1), Some(112));
    assert_eq!(median_after(100, 1), Some(2));
}

#[test]
fn call_is_rejected_when_no_endpoint_can_serve_it() {
    let reason = |endpoints, read_only| {
        let mut policy = create_policy("{}").attach(HeapAttachments::with_endpoints(endpoints));
        let options = CallOptions::new().read_only(read_only);
        run_scripted_call(&mut policy, options, &mut 0, |_, _| (0, Outcome::Success.into())).reason
    };
    let replicas = |count| vec![Endpoint::new().read_only(true); count];
    assert_eq!(reason(replicas(MAX_ENDPOINTS), true), Reason::Success);
    assert_eq!(reason(replicas(MAX_ENDPOINTS), false), Reason::Misuse);
    assert_eq!(reason(replicas(MAX_ENDPOINTS + 1), true), Reason::Misuse);
}

#[test]
fn endpoints_are_probed_round_robin() {
    let mut attachments = HeapAttachments::with_endpoints(vec![Endpoint::new(); 2]);
    let mut policy = create_policy("{}").attach(&mut attachments);
    assert_eq!([0, 10, 20, 5000].map(|now| policy.next_probe(now)), [Ok(0), Ok(1), Err(4980), Ok(0)]);
}
