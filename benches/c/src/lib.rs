//! The Rust side of each row in `main.c`. Each function makes `count` calls and returns how many ended as expected.

use std::hint::black_box;

use yanagi::components::{Attachments, HeapAttachments};
use yanagi::idempotency::{Claim, Lru, Retention, Slot};
use yanagi::{Call, CallOptions, Config, Outcome, Policy, Reason, Step};

fn run_calls<A: Attachments>(
    mut policy: Policy<&Config, A>,
    count: u64,
    failures: u32,
    expected: Reason,
    clock: impl Fn(u64) -> u64,
) -> u64 {
    let mut waited = 0;
    let ended = (0..count).filter(|index| {
        // A policy is shared, so the compiler cannot keep it in registers from one call to the next.
        let (policy, mut call) = (black_box(&mut policy), Call::new());
        let mut step = policy.start(&mut call, black_box(CallOptions::new()), clock(index / 64 + waited));
        loop {
            step = match step {
                Step::Attempt(attempt) => {
                    // The operation, which is opaque and may use the policy.
                    black_box((&mut *policy, attempt.timeout_ms));
                    let outcome =
                        if attempt.number > failures { Outcome::Success } else { Outcome::Transient };
                    policy.report(
                        &mut call,
                        attempt.number,
                        black_box(outcome).into(),
                        clock(index / 64 + waited),
                    )
                }
                Step::Wait(wait) => {
                    waited += u64::from(wait.ms);
                    policy.resume(&mut call, clock(index / 64 + waited))
                }
                Step::End(ending) => return ending.reason == expected,
            }
        }
    });
    ended.count() as u64
}

fn create_policy() -> Policy<&'static Config> {
    Policy::new(&Config::DEFAULT, 1)
}

#[unsafe(no_mangle)]
pub extern "C" fn run_rust_success(count: u64) -> u64 {
    run_calls(create_policy(), count, 0, Reason::Success, black_box)
}

#[unsafe(no_mangle)]
pub extern "C" fn run_rust_clocked(count: u64) -> u64 {
    run_calls(create_policy(), count, 0, Reason::Success, |_| yanagi::host::now_ms())
}

#[unsafe(no_mangle)]
pub extern "C" fn run_rust_attached(count: u64) -> u64 {
    run_calls(create_policy().attach(HeapAttachments::default()), count, 0, Reason::Success, black_box)
}

#[unsafe(no_mangle)]
pub extern "C" fn run_rust_retry(count: u64) -> u64 {
    run_calls(create_policy(), count, 1, Reason::Success, black_box)
}

#[unsafe(no_mangle)]
pub extern "C" fn run_rust_rejection(count: u64) -> u64 {
    let mut policy = create_policy();
    policy.open();
    run_calls(policy, count, 0, Reason::CircuitOpen, black_box)
}

#[unsafe(no_mangle)]
pub extern "C" fn run_rust_records(count: u64) -> u64 {
    let mut slots = vec![Slot::EMPTY; 1000];
    let mut lru = Lru::new(slots.as_mut_slice(), Retention::DEFAULT, [0; 16]);
    let mut key = [0; 36];
    let completed = (0..count).filter(|index| {
        key[..8].copy_from_slice(&index.to_ne_bytes());
        let (lru, now) = (black_box(&mut lru), index * 1000);
        let claim = lru.claim(black_box(b"orders"), black_box(&key), black_box(&[]), now);
        matches!(claim, Ok(Claim::Fresh(ticket)) if lru.complete(ticket, now).is_ok())
    });
    completed.count() as u64
}
