use std::cell::Cell;
use std::ops::Range;

use yanagi::idempotency::{Claim, IdempotencyError, Lru, Request, Retention, Slot, Stale, Ticket};
use yanagi::slots::{Growing, Slots};

pub fn create_lru<const N: usize>() -> Lru<[Slot; N]> {
    Lru::new([Slot::EMPTY; N], Retention::DEFAULT, [7; 16])
}

pub fn claim_key(lru: &mut Lru<impl Slots<Slot>>, key: &str, now: u64) -> Claim {
    lru.claim(b"charge", key.as_bytes(), b"", now).unwrap()
}

#[track_caller]
pub fn expect_fresh(claim: Claim) -> Ticket {
    let Claim::Fresh(ticket) = claim else { panic!("{claim:?}") };
    ticket
}

#[test]
fn running_record_is_never_evicted() {
    let mut lru = create_lru::<2>();
    let first = expect_fresh(claim_key(&mut lru, "k1", 0));
    expect_fresh(claim_key(&mut lru, "k2", 0));
    assert_eq!(claim_key(&mut lru, "k3", 0), Claim::Full);
    assert_eq!(claim_key(&mut lru, "k1", 0), Claim::InFlight(first.slot));
    assert_eq!((lru.len(), lru.capacity(), lru.needed_capacity(0)), (2, 2, 4));
    assert_eq!(claim_key(&mut create_lru::<0>(), "k1", 0), Claim::Full);
}

#[test]
fn stale_ticket_cannot_change_the_record() {
    let mut lru = create_lru::<1>();
    let expired = expect_fresh(claim_key(&mut lru, "k", 0));
    assert_eq!(claim_key(&mut lru, "k", 60_000), Claim::Unknown(0));
    let successor = expect_fresh(lru.take_over(b"charge", b"k", b"", 60_000).unwrap());
    assert_eq!(lru.update(successor, Request::Claim(0), 60_000), Err(Stale));
    lru.complete(successor, 60_001).unwrap();
    for request in [Request::Complete, Request::Release, Request::Renew, Request::Abandon] {
        assert_eq!(lru.update(expired, request, 60_002), Err(Stale));
    }
    assert_eq!(claim_key(&mut lru, "k", 60_003), Claim::Replay(0));
}

#[test]
fn scopes_partition_keys() {
    let mut lru = create_lru::<4>();
    for (scope, key) in [("a", "bc"), ("ab", "c"), ("b", "bc")] {
        expect_fresh(lru.claim(scope.as_bytes(), key.as_bytes(), b"1", 0).unwrap());
    }
    assert_eq!(lru.claim(b"a", b"bc", b"2", 0), Ok(Claim::Mismatch));
    assert_eq!(lru.claim(b"", b"k", b"", 0), Err(IdempotencyError::EmptyScope));
    assert_eq!(lru.claim(b"a", b"", b"", 0), Err(IdempotencyError::EmptyKey));
    let digest = lru.digest();
    assert_eq!(lru.get_fingerprint(&digest.hash_key(b"a", b"bc").unwrap()), Some(digest.hash_payload(b"1")));
    assert_eq!(format!("{digest:?}"), "Digest(..)", "Debug must not print the secret");
}

#[test]
fn full_store_reports_needed_capacity() {
    let mut lru = Lru::new(Growing::up_to(1000), Retention::DEFAULT, [7; 16]);
    assert!(lru.is_empty());
    for order in 0..1000 {
        let ticket = expect_fresh(claim_key(&mut lru, &order.to_string(), order * 10));
        lru.complete(ticket, order * 10).unwrap();
    }
    assert_eq!((claim_key(&mut lru, "more", 10_000), lru.is_empty()), (Claim::Full, false));
    assert_eq!(lru.needed_capacity(10_000), 30_000, "100 keys per second for 5 minutes");
    assert!((0..1000).all(|order| claim_key(&mut lru, &order.to_string(), 10_000) == Claim::Replay(order)));
}

#[test]
fn retention_defaults_adjust_to_explicit_values() {
    let short = Retention::new(Some(1000), None, None).unwrap();
    assert_eq!(
        (short.ttl(), short.lease(), short.keep_at_least(), short.renew_interval()),
        (1000, 60_000, 1000, 20_000)
    );
    assert_eq!(Retention::new(None, None, Some(1 << 40)).unwrap().ttl(), 1 << 40);
    assert_eq!(Retention::new(Some(0), None, None), Err(IdempotencyError::ZeroDuration));
    assert_eq!(Retention::new(None, Some(0), None), Err(IdempotencyError::ZeroDuration));
    assert_eq!(
        Retention::new(Some(1), None, Some(2)).unwrap_err().to_string(),
        "keep_at_least must not be longer than ttl"
    );
}

#[test]
fn short_ttl_does_not_expire_unknown_records_of_other_scopes() {
    let mut lru = create_lru::<2>();
    expect_fresh(claim_key(&mut lru, "crashed", 0));
    lru.set_retention(Retention::new(Some(10), None, None).unwrap());
    let ticket = expect_fresh(claim_key(&mut lru, "short-ttl", 0));
    lru.complete(ticket, 0).unwrap();
    expect_fresh(claim_key(&mut lru, "short-ttl", 10));
    assert_eq!(claim_key(&mut lru, "crashed", 3_600_000), Claim::Unknown(0));
}

#[test]
fn renew_extends_the_lease_and_abandon_marks_the_record_unknown() {
    let mut lru = create_lru::<1>();
    let ticket = expect_fresh(claim_key(&mut lru, "k", 0));
    lru.renew(ticket, 50_000).unwrap();
    assert_eq!(claim_key(&mut lru, "k", 109_999), Claim::InFlight(0));
    lru.abandon(ticket, 109_999).unwrap();
    assert_eq!(claim_key(&mut lru, "k", 109_999), Claim::Unknown(0));
    assert_eq!(lru.renew(ticket, 109_999).unwrap_err().to_string(), "the ticket no longer owns its record");
}

#[test]
fn needed_capacity_exceeds_the_record_count() {
    let mut lru = Lru::new(Growing::up_to(2), Retention::new(None, None, Some(10)).unwrap(), [7; 16]);
    for key in ["a", "b"] {
        let ticket = expect_fresh(claim_key(&mut lru, key, 0));
        lru.complete(ticket, 0).unwrap();
    }
    assert_eq!((claim_key(&mut lru, "c", 9), lru.capacity(), lru.needed_capacity(9)), (Claim::Full, 2, 3));
}

#[test]
fn growing_slots_stop_at_their_capacity() {
    let mut slots = Growing::<u8>::up_to(4);
    assert_eq!([3, 2, 5].map(|len| slots.ensure_len(len)), [true, true, false]);
    assert_eq!(slots.as_ref().len(), 3);
}

/// Counts read accesses to its slots.
struct CountingSlots<'a>(Growing<Slot>, &'a Cell<u64>);

impl AsRef<[Slot]> for CountingSlots<'_> {
    fn as_ref(&self) -> &[Slot] {
        self.1.set(self.1.get() + 1);
        self.0.as_ref()
    }
}

impl AsMut<[Slot]> for CountingSlots<'_> {
    fn as_mut(&mut self) -> &mut [Slot] {
        self.0.as_mut()
    }
}

impl Slots<Slot> for CountingSlots<'_> {
    fn ensure_len(&mut self, len: usize) -> bool {
        self.0.ensure_len(len)
    }
}

#[test]
fn lookup_reads_a_constant_number_of_slots() {
    let (read_count, retention) = (Cell::new(0), Retention::new(None, None, Some(0)).unwrap());
    let mut lru = Lru::new(CountingSlots(Growing::up_to(1000), &read_count), retention, [7; 16]);
    for key in 0..9000 {
        let ticket = expect_fresh(claim_key(&mut lru, &key.to_string(), 0));
        lru.complete(ticket, 0).unwrap();
    }
    let count_reads = |keys: Range<u32>| {
        read_count.set(0);
        for key in keys {
            lru.get_fingerprint(&lru.digest().hash_key(b"charge", key.to_string().as_bytes()).unwrap());
        }
        read_count.get()
    };
    assert!(count_reads(8000..9000) < 4000);
    assert!(count_reads(9000..10_000) < 1500, "the filter must reject most absent keys");
}
