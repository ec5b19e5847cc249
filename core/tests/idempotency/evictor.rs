use std::collections::HashMap;

use yanagi::idempotency::{
    Answer, Claim, DEFAULT_MAX_BYTES, EvictionCause, Evictor, Lru, Request, Retention, Room, Slot,
};
use yanagi::slots::Growing;

const MINUTE_MS: u64 = 60_000;
const DAY_MS: u64 = 86_400_000;
const MIB: u64 = 1 << 20;
const GUARANTEED: Retention = Retention::DEFAULT.with_guaranteed_ttl();

/// A host that keeps only the size of each result.
struct Store {
    lru: Lru<Growing<Slot>>,
    evictor: Evictor,
    sizes: HashMap<u32, u64>,
    log: Vec<EvictionCause>,
}

impl Store {
    fn new(capacity: usize, retention: Retention) -> Self {
        let lru = Lru::new(Growing::up_to(capacity), retention, [7; 16]);
        Self { lru, evictor: Evictor::new(DEFAULT_MAX_BYTES), sizes: HashMap::new(), log: Vec::new() }
    }

    /// Claims `key`, and ends its handler with `request` and a result of `size` bytes.
    fn run_handler(&mut self, key: u64, request: Request<u64>, size: u64, now: u64) -> Answer {
        let key = self.lru.digest().hash_key(b"pay", &key.to_le_bytes()).unwrap();
        loop {
            match self.evictor.poll_room(&mut self.lru, &key, self.sizes.values().sum(), now) {
                Room::Ready => break,
                Room::Full => return Answer::Full,
                Room::Evicted { slot, cause, should_log } => {
                    self.sizes.remove(&slot);
                    self.log.extend(should_log.then_some(cause));
                }
            }
        }
        let claim = self.lru.claim_digested(key, 0, false, now);
        if let Claim::Fresh(ticket) = claim {
            self.lru.update(ticket, request, now).unwrap();
            self.sizes.insert(ticket.slot, size);
        }
        claim.answer()
    }

    fn complete_key(&mut self, key: u64, now: u64) -> Answer {
        self.run_handler(key, Request::Complete, 0, now)
    }
}

#[test]
fn guaranteed_ttl_holds_across_a_snapshot_or_the_store_is_full() {
    let (mut store, mut restored) = (Store::new(2, GUARANTEED), Store::new(2, GUARANTEED));
    assert_eq!([1, 2].map(|key| store.complete_key(key, 0)), [Answer::Fresh; 2]);
    let mut snapshot = [0; 200];
    let len = store.lru.snapshot(b"", 0, &mut snapshot).unwrap();
    restored.lru.restore(&snapshot[..len], 0, 0).unwrap();
    for mut store in [store, restored] {
        let answers = [3, 1].map(|key| store.complete_key(key, DAY_MS / 4));
        assert_eq!((answers, store.lru.needed_capacity(DAY_MS / 4)), ([Answer::Full, Answer::Replay], 8));
        assert_eq!((store.complete_key(3, DAY_MS), store.evictor.early_count()), (Answer::Fresh, 0));
    }
}

#[test]
fn early_eviction_is_counted_and_logged_once_a_minute() {
    let mut store = Store::new(10, Retention::DEFAULT);
    (0..10).for_each(|key| _ = store.complete_key(key, 0));
    assert_eq!(store.complete_key(10, 5 * MINUTE_MS - 1), Answer::Full);
    assert!(
        (10..20).all(|key| store.complete_key(key, 5 * MINUTE_MS + (key - 10) * 10_000) == Answer::Fresh)
    );
    assert_eq!((store.evictor.early_count(), store.log), (10, vec![EvictionCause::Early; 2]));
}

#[test]
fn guaranteed_record_does_not_block_the_eviction_of_others() {
    let mut store = Store::new(2, GUARANTEED);
    store.complete_key(1, 0);
    store.lru.set_retention(Retention::DEFAULT);
    store.complete_key(2, 0);
    assert_eq!([3, 1].map(|key| store.complete_key(key, 5 * MINUTE_MS)), [Answer::Fresh, Answer::Replay]);
}

#[test]
fn unknown_record_is_evicted_last_and_a_running_one_never() {
    let mut store = Store::new(3, Retention::new(None, Some(DAY_MS), None).unwrap());
    store.run_handler(1, Request::Renew, 0, 0);
    store.run_handler(2, Request::Abandon, 0, 0);
    store.complete_key(3, 1);
    let answers = [4, 2, 5, 6, 1].map(|key| store.complete_key(key, 6 * MINUTE_MS));
    assert_eq!(answers, [Answer::Fresh, Answer::Unknown, Answer::Fresh, Answer::Full, Answer::InFlight]);
    assert_eq!(store.log, [EvictionCause::Early, EvictionCause::Unknown]);
}

#[test]
fn unknown_records_do_not_fill_a_store_with_a_guaranteed_ttl() {
    let mut store = Store::new(1, GUARANTEED);
    store.run_handler(1, Request::Abandon, 0, 0);
    let answers = [MINUTE_MS, 5 * MINUTE_MS].map(|now| store.complete_key(2, now));
    assert_eq!((answers, store.evictor.unknown_count()), ([Answer::Full, Answer::Fresh], 1));
}

#[test]
fn results_stay_within_the_byte_limit_and_are_freed_when_they_expire() {
    let mut store = Store::new(1000, Retention::DEFAULT);
    let fresh_count =
        (0..400).filter(|key| store.run_handler(*key, Request::Complete, MIB, 0) == Answer::Fresh).count();
    assert_eq!((fresh_count, store.complete_key(0, 0)), (256, Answer::Replay));
    assert_eq!((store.complete_key(400, 5 * MINUTE_MS), store.evictor.early_count()), (Answer::Fresh, 1));
    store.complete_key(401, 2 * DAY_MS);
    assert_eq!((store.lru.len(), store.sizes.values().sum::<u64>()), (1, 0));
}

#[test]
fn expired_record_behind_a_live_one_is_freed() {
    let mut store = Store::new(2, GUARANTEED);
    store.complete_key(1, 0);
    store.lru.set_retention(Retention::new(Some(10), None, None).unwrap().with_guaranteed_ttl());
    store.complete_key(2, 0);
    assert_eq!([9, 10].map(|now| store.complete_key(3, now)), [Answer::Full, Answer::Fresh]);
}

#[test]
fn guard_rejects_other_credentials_until_it_is_released() {
    let mut lru = Lru::new([Slot::EMPTY; 1], Retention::DEFAULT, [7; 16]);
    let [key, same_key, other_key] = [(b"a\nk", 1), (b"b\nk", 1), (b"a\nk", 2)]
        .map(|(record_key, fingerprint)| lru.digest().hash_guard_key(b"pay", record_key, fingerprint));
    let [stale, current] = [(); 2].map(|()| lru.claim_guard(key, &[1; 32], 0).unwrap());
    lru.release_guard(stale);
    assert_eq!(lru.claim_guard(same_key, &[2; 32], 0), Err(Answer::CallerMismatch));
    assert_eq!(lru.claim_guard(other_key, &[2; 32], 0), Err(Answer::GuardFull));
    lru.release_guard(current);
    assert!(lru.claim_guard(same_key, &[2; 32], 0).is_ok());
}
