//! Any payload with a valid checksum is either rejected, or restores an object that still works.
#![no_main]

mod support;

use support::wrap_in_envelope;
use yanagi::idempotency::{Claim, Lru, Retention, Slot};
use yanagi::{Call, CallOptions, Config, Outcome, Policy, Reconnect, Step};

libfuzzer_sys::fuzz_target!(|input: (u64, u64, &[u8])| {
    let (elapsed, now, payload) = input;
    let mut policy = Policy::new(Config::DEFAULT, 1);
    assert!(policy.restore(payload, elapsed, now).is_err() || payload.starts_with(b"YNGP"));
    if policy.restore(&wrap_in_envelope(b'P', payload), elapsed, now).is_ok() {
        assert!(policy.compute_budget_millionths(now) <= 300_000_000);
        for (index, outcome) in Outcome::ALL.iter().enumerate() {
            let (mut call, now) = (Call::new(), now.saturating_add(1000 * index as u64));
            let _ = policy.start(&mut call, CallOptions::new(), now);
            let _ = policy.report(&mut call, 1, (*outcome).into(), now);
        }
        policy.snapshot(now, &mut [0; Policy::SNAPSHOT_LEN]).unwrap();
    }

    let mut call = Call::new();
    if policy.restore_call(&mut call, &wrap_in_envelope(b'W', payload), elapsed, now).is_ok() {
        if let Step::Attempt(attempt) = policy.resume(&mut call, now) {
            let _ = policy.report(&mut call, attempt.number, Outcome::Transient.into(), now);
        }
        assert!(matches!(policy.cancel(&mut call, now), Step::End(_)));
    }

    let mut reconnect = Reconnect::new(&Config::DEFAULT, 1);
    if reconnect.restore(&wrap_in_envelope(b'R', payload)).is_ok() {
        assert!(reconnect.disconnected(now) <= Config::DEFAULT.cap());
    }

    let mut lru = Lru::new([Slot::EMPTY; 6], Retention::DEFAULT, [0; 16]);
    if lru.restore(&wrap_in_envelope(b'L', payload), elapsed, now).is_ok() {
        for key in 0..8 {
            if let Ok(Claim::Fresh(ticket)) = lru.claim(b"scope", &[key], b"", now) {
                let _ = lru.complete(ticket, now);
            }
        }
        let mut bytes = vec![0; Lru::<()>::snapshot_len(lru.len())];
        assert_eq!(lru.snapshot(b"", now, &mut bytes), Ok(bytes.len()));
        assert!(lru.needed_capacity(now) > lru.len() as u64);
    }
});
