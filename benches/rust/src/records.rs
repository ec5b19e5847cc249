use std::hint::black_box;
use std::num::NonZeroUsize;

use lru::LruCache;
use yanagi::host;
use yanagi::idempotency::{Claim, Lru, Retention, Slot};
use yanagi::slots::Growing;

use crate::table::Table;

const PEER: &str = "lru's get + put";

pub type Store = Lru<Growing<Slot>>;

/// Evicts freely, as the peer does.
pub fn create_store(capacity: usize) -> Store {
    let retention = Retention::new(None, None, Some(0)).expect("a valid retention");
    Lru::new(Growing::up_to(capacity), retention, host::secret())
}

/// Returns whether the key was new.
pub fn run_once(store: &mut Store, key: &[u8]) -> bool {
    match store.claim(b"charge", key, b"", 0) {
        Ok(Claim::Fresh(ticket)) => store.complete(ticket, 0).is_ok(),
        _ => false,
    }
}

/// The keys of a round, which repeat after `distinct` of them.
fn generate_keys<const LEN: usize>(distinct: u64, mut visit: impl FnMut([u8; LEN])) -> impl FnMut(u32) {
    let mut next = 0u64;
    move |calls| {
        for _ in 0..calls {
            next = next.wrapping_add(1);
            let mut key = [b'k'; LEN];
            let number = (next.wrapping_mul(7919) % distinct).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            key[..8].copy_from_slice(&number.to_le_bytes());
            visit(black_box(key));
        }
    }
}

fn compare<const LEN: usize>(table: &Table, path: &str, capacity: u32, distinct: u64) {
    let mut store = create_store(capacity as usize);
    let mut cache = LruCache::new(NonZeroUsize::new(capacity as usize).expect("a capacity"));
    let mut ours = generate_keys::<LEN>(distinct, |key| _ = black_box(run_once(&mut store, &key)));
    let mut theirs = generate_keys::<LEN>(distinct, |key| {
        if cache.get(&key).is_none() {
            cache.put(key, 0u64);
        }
    });
    ours(2 * capacity);
    theirs(2 * capacity);
    table.compare(&format!("LRU {path}, {LEN}-byte keys, {capacity} records"), PEER, ours, theirs);
}

pub fn compare_claims(table: &Table) {
    for capacity in [1000, 1_000_000] {
        compare::<36>(table, "new key", capacity, u64::MAX);
        compare::<36>(table, "replay", capacity, capacity.into());
    }
    compare::<255>(table, "new key", 50_000, u64::MAX);
}
