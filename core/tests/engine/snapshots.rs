use yanagi::idempotency::{Claim, Lru, Slot, Stale};
use yanagi::snapshot::SnapshotError;
use yanagi::{CallOptions, Outcome, Policy, Reconnect, State};

use crate::lru::{claim_key, create_lru, expect_fresh};
use crate::support::{create_policy, parse_config, run_scripted_call};

const DOCUMENT: &str =
    r#"{"budget":{"per_second":0.1},"breaker":{"consecutive_failures":3,"open":"1min","jitter":false}}"#;

/// Written by version 1 of the format. Every release must read them.
const POLICY_V1: &str = include_str!("stored/policy-v1.hex");
const RECONNECT_V1: &str = include_str!("stored/reconnect-v1.hex");
const LRU_V1: &str = include_str!("stored/lru-v1.hex");

fn decode_fixture(text: &str) -> Vec<u8> {
    hex::decode(text.trim()).unwrap()
}

fn take_snapshot(policy: &Policy, now: u64) -> [u8; Policy::SNAPSHOT_LEN] {
    let mut bytes = [0; Policy::SNAPSHOT_LEN];
    assert_eq!(policy.snapshot(now, &mut bytes), Ok(bytes.len()));
    bytes
}

#[test]
fn snapshot_preserves_open_breaker_and_empty_budget() {
    let (mut before, mut now) = (create_policy(DOCUMENT), 5_000_000);
    run_scripted_call(&mut before, CallOptions::new(), &mut now, |_, _| (0, Outcome::Transient.into()));
    for bytes in [take_snapshot(&before, now).to_vec(), decode_fixture(POLICY_V1)] {
        let mut after = create_policy(DOCUMENT);
        after.restore(&bytes, 10_000, 7).unwrap();
        assert_eq!([50_006, 50_007].map(|now| after.state(now)), [State::Open, State::HalfOpen]);
        assert_eq!(after.compute_budget_millionths(7), before.compute_budget_millionths(now + 10_000));
        assert!(after.compute_budget_millionths(7) < 300_000_000);
    }
}

#[test]
fn restored_policy_behaves_like_original() {
    let json = r#"{"breaker":{"min_calls":8,"failure_ratio":0.6,"window":"8s"}}"#;
    let (mut steady, mut restarted, mut now) = (create_policy(json), create_policy(json), 0);
    for number in 0..300u64 {
        let response = |_, at: u64| {
            (40, if at % 7 < 2 + number / 60 { Outcome::Transient } else { Outcome::Success }.into())
        };
        let (bytes, gap) = (take_snapshot(&restarted, now), number % 5 * 300);
        now += gap;
        restarted = Policy::new(parse_config(json), 99);
        restarted.restore_exact(&bytes, gap, now).unwrap();
        let expected = run_scripted_call(&mut steady, CallOptions::new(), &mut now.clone(), response);
        assert_eq!(
            run_scripted_call(&mut restarted, CallOptions::new(), &mut now, response),
            expected,
            "call {number}"
        );
    }
}

#[test]
fn invalid_snapshot_is_rejected_without_changing_state() {
    let (good, mut live) = (decode_fixture(POLICY_V1), create_policy("{}"));
    let untouched = take_snapshot(&live, 0);
    for place in 0..good.len() {
        let mut flipped = good.clone();
        flipped[place] ^= 1;
        assert_eq!(live.restore(&flipped, 0, 0), Err(SnapshotError::Damaged));
        assert_eq!(live.restore(&good[..place], 0, 0), Err(SnapshotError::Damaged));
    }
    let with_new_checksum = |edit: fn(&mut Vec<u8>)| {
        let mut bytes = good[..good.len() - 4].to_vec();
        edit(&mut bytes);
        bytes.extend(crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&bytes).to_le_bytes());
        bytes
    };
    let newer = live.restore(&with_new_checksum(|bytes| bytes[4] = 2), 0, 0).unwrap_err();
    assert_eq!(newer.to_string(), "the snapshot was written by a newer version of yanagi");
    for edit in [
        |bytes: &mut Vec<u8>| bytes.push(0),
        |bytes: &mut Vec<u8>| bytes.truncate(20),
        |bytes: &mut Vec<u8>| bytes[0] = 0,
    ] {
        assert_eq!(live.restore(&with_new_checksum(edit), 0, 0), Err(SnapshotError::Damaged));
    }
    assert_eq!(live.restore(&decode_fixture(LRU_V1), 0, 0), Err(SnapshotError::WrongKind));
    assert_eq!(take_snapshot(&live, 0), untouched);
    assert_eq!(live.snapshot(0, &mut [0; Policy::SNAPSHOT_LEN - 1]), Err(SnapshotError::TooSmall));
}

#[test]
fn padding_after_a_snapshot_is_ignored() {
    for fill in [0x00, 0xFF, 0x5A] {
        let pad_to_page = |fixture| {
            let mut page = decode_fixture(fixture);
            page.resize(4096, fill);
            page
        };
        let mut policy = create_policy(DOCUMENT);
        policy.restore(&pad_to_page(POLICY_V1), 1, 0).unwrap();
        assert_eq!(policy.state(0), State::Open);
        let mut reconnect = Reconnect::new(&parse_config("{}"), 1);
        reconnect.restore(&pad_to_page(RECONNECT_V1)).unwrap();
        assert_eq!(reconnect.failures(), 3);
        assert_eq!(create_lru::<3>().restore(&pad_to_page(LRU_V1), 0, 0), Ok(&b"results"[..]));
        assert_eq!(policy.restore(&[fill; 4096], 1, 0), Err(SnapshotError::Damaged));
    }
}

#[test]
fn reconnect_snapshot_preserves_retry_count() {
    let (mut before, mut bytes) = (Reconnect::new(&parse_config("{}"), 1), [0; Reconnect::SNAPSHOT_LEN]);
    (0..3).for_each(|now| _ = before.disconnected(now));
    assert_eq!(before.snapshot(3, &mut bytes), Ok(bytes.len()));
    for bytes in [bytes.to_vec(), decode_fixture(RECONNECT_V1)] {
        let mut after = Reconnect::new(&parse_config("{}"), 2);
        after.restore(&bytes).unwrap();
        assert_eq!(after, before);
    }
}

#[test]
fn lru_restore_keeps_slots_and_marks_running_records_unknown() {
    let mut before = create_lru::<4>();
    let [released, done, running] =
        ["released", "done", "running"].map(|key| expect_fresh(claim_key(&mut before, key, 1000)));
    before.release(released, 1000).unwrap();
    before.complete(done, 1000).unwrap();
    let mut bytes = vec![0; Lru::<[Slot; 4]>::snapshot_len(2) + 7];
    assert_eq!(before.snapshot(b"results", 1000, &mut bytes), Ok(bytes.len()));
    assert_eq!(create_lru::<2>().restore(&bytes, 0, 0), Err(SnapshotError::TooSmall));
    for bytes in [bytes, decode_fixture(LRU_V1)] {
        let mut after = Lru::new([Slot::EMPTY; 3], *before.retention(), [9; 16]);
        assert_eq!(after.restore(&bytes, 86_000_000, 0), Ok(&b"results"[..]));
        assert_eq!(claim_key(&mut after, "running", 0), Claim::Unknown(running.slot));
        assert_eq!(after.complete(running, 0), Err(Stale));
        expect_fresh(claim_key(&mut after, "released", 0));
        assert_eq!(claim_key(&mut after, "done", 399_999), Claim::Replay(done.slot));
        expect_fresh(claim_key(&mut after, "done", 400_000));
    }
}

#[test]
fn a_ticket_for_a_slot_that_a_snapshot_lacks_is_stale() {
    let (mut store, mut empty) = (create_lru::<1>(), [0; Lru::<[Slot; 1]>::snapshot_len(0)]);
    store.snapshot(b"", 0, &mut empty).unwrap();
    let ticket = expect_fresh(claim_key(&mut store, "k", 0));
    store.restore(&empty, 0, 0).unwrap();
    assert_eq!(store.complete(ticket, 0), Err(Stale));
}
