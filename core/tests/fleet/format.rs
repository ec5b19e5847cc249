//! The files in `stored/` hold records of version 1. They never change.

use yanagi::fleet::{Directory, FormatError, Identity, MAX_RECORD_LEN, Status};
use yanagi::idempotency::durable::{compute_record_key, decode_any_unknown};
use yanagi::{Rng, State};

use crate::model::{Fleet, SATURATING, UNIX_MS, Workload, assert_within};

const ORIGIN: Identity = Identity { origin: Some("https://pay.test"), ..Identity::new("payments") };
const JSON: &str =
    r#"{"rate": {"limit": 500, "cost_limit": 90000, "per": "1m"}, "retry": {"share_hint": true}}"#;

fn read_fixture(text: &str) -> Vec<u8> {
    hex::decode(text.trim()).unwrap()
}

fn list_fixtures() -> [Vec<u8>; 3] {
    [
        include_str!("stored/closed-v1.hex"),
        include_str!("stored/open-v1.hex"),
        include_str!("stored/directory-v1.hex"),
    ]
    .map(read_fixture)
}

#[test]
fn records_of_version_1_are_read() {
    let [closed, open, directory] = list_fixtures();
    let status = Status::decode(Some(&closed), UNIX_MS + 3500).unwrap();
    let rate = status.rate.unwrap();
    assert_eq!(
        (status.state, rate.limit, rate.per_ms, rate.cost_limit),
        (State::Closed, 500, 60_000, Some(90_000))
    );
    assert_eq!((rate.used, rate.used_cost, rate.process_count), (52, 5348, 2));
    let status = Status::decode(Some(&open), UNIX_MS + 5000).unwrap();
    assert_eq!((status.state, status.open_ms, status.opening_count), (State::Open, 1473, 3));
    assert!(Directory::decode(&directory).unwrap().list_origins().eq(["https://pay.test"]));
}

#[test]
fn member_obeys_a_record_of_version_1() {
    let mut fleet = Fleet::new(1);
    fleet.store_clock = UNIX_MS + 5000;
    fleet.records.insert(ORIGIN.compute_key(), list_fixtures()[1].clone());
    fleet.add_process(JSON, ORIGIN.origin, SATURATING);
    fleet.run_for(3000);
    assert_within(fleet.attempts[0].at as usize, 1473..=2600);
}

#[test]
fn keys_are_stable() {
    assert_eq!(
        hex::encode(ORIGIN.compute_key()),
        "50960e962eed3177c79fdecb833fe51a0ad26cff5ba0a1e77af7eb5d08f986a1"
    );
    let directory_key = hex::encode(ORIGIN.compute_directory_key());
    assert_eq!(directory_key, "604e57a20183b97526834526879b7aac7cae46a6c1f3f969bdbf7168b9c5102e");
}

#[test]
fn idempotency_readers_skip_fleet_records() {
    for record in list_fixtures() {
        assert_eq!(decode_any_unknown(&record, u64::MAX), Ok(None));
    }
    assert_ne!(compute_record_key(b"payments", b"https://pay.test").unwrap(), ORIGIN.compute_key());
}

#[test]
fn newer_version_is_rejected() {
    let [mut record, _, mut directory] = list_fixtures();
    (record[2], directory[2]) = (2, 2);
    assert_eq!(Status::decode(Some(&record), UNIX_MS), Err(FormatError::Newer));
    assert_eq!(Directory::decode(&directory), Err(FormatError::Newer));
}

#[test]
fn corrupted_records_cause_no_panic() {
    let (mut rng, mut decoded_count) = (Rng::new(1), 0);
    for seed in 0..1500 {
        let mut record = list_fixtures()[seed % 2].clone();
        for _ in 0..rng.draw_between(1, 3) {
            let index = rng.draw_between(3, record.len() as u32 - 1) as usize;
            // Seven continuation bytes before it turn an integer into the largest of its kind.
            let filler_count = [0, 4, 7][rng.draw_between(0, 2) as usize];
            record.splice(
                index..=index,
                std::iter::repeat_n(0xff, filler_count).chain([rng.draw_between(0, 7) as u8]),
            );
        }
        decoded_count += usize::from(Status::decode(Some(&record), UNIX_MS).is_ok());
        let mut fleet = Fleet::new(seed as u64);
        fleet.records.insert(ORIGIN.compute_key(), record);
        fleet.add_process(JSON, ORIGIN.origin, SATURATING);
        fleet.run_for(20);
    }
    assert!(decoded_count > 200, "{decoded_count}");
}

#[test]
fn directory_keeps_the_newest_origins_that_fit() {
    let mut fleet = Fleet::new(1);
    for index in 0..120 {
        fleet.add_process(
            "{}",
            Some(&format!("https://host-{index:03}.test")),
            Workload { call_count: 1, ..SATURATING },
        );
        fleet.run_for(50);
    }
    let bytes = &fleet.records[&ORIGIN.compute_directory_key()];
    let origins: Vec<_> = Directory::decode(bytes).unwrap().list_origins().collect();
    assert_eq!(
        (origins[0], origins.len(), bytes.len() <= MAX_RECORD_LEN),
        ("https://host-028.test", 92, true)
    );
}
