//! Compares the LRU with a naive reference model of the same rules.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use yanagi::idempotency::{Answer, Claim, Lru, Request, Retention, Slot, Status};

use crate::support::create_seeded_config;

const TTL: u64 = 400;
const LEASE: u64 = 50;
const KEEP_AT_LEAST: u64 = 100;

struct Entry {
    key: u8,
    payload: u8,
    owner: usize,
    status: Status,
    written_at: u64,
    used_at: u64,
}

impl Entry {
    fn is_expired(&self, now: u64) -> bool {
        now >= self.written_at + TTL + if self.status == Status::Running { LEASE } else { 0 }
    }
}

/// Least recently used first.
struct ReferenceLru {
    entries: Vec<Entry>,
    capacity: usize,
    max_len: usize,
}

impl ReferenceLru {
    fn claim(&mut self, key: u8, payload: u8, take_over: bool, owner: usize, now: u64) -> Answer {
        let replaced_index = match self.entries.iter().position(|entry| entry.key == key) {
            None if self.entries.len() < self.max_len => None,
            None => {
                let find_oldest =
                    |done| self.entries.iter().position(|entry| (entry.status == Status::Done) == done);
                let expired = [find_oldest(true), find_oldest(false)]
                    .into_iter()
                    .flatten()
                    .find(|index| self.entries[*index].is_expired(now));
                let evicted =
                    find_oldest(true).filter(|index| now >= self.entries[*index].used_at + KEEP_AT_LEAST);
                match (expired, self.entries.len() < self.capacity) {
                    (None, false) if evicted.is_none() => return Answer::Full,
                    (None, false) => evicted,
                    _ => expired,
                }
            }
            Some(index) => match &self.entries[index] {
                entry if entry.is_expired(now) => Some(index),
                entry if entry.payload != payload => return Answer::Mismatch,
                entry if entry.status == Status::Done => {
                    let entry = self.entries.remove(index);
                    self.entries.push(Entry { used_at: now, ..entry });
                    return Answer::Replay;
                }
                entry if entry.status == Status::Running && now < entry.written_at + LEASE => {
                    return Answer::InFlight;
                }
                _ if take_over => Some(index),
                _ => return Answer::Unknown,
            },
        };
        replaced_index.map(|index| self.entries.remove(index));
        self.entries.push(Entry {
            key,
            payload,
            owner,
            status: Status::Running,
            written_at: now,
            used_at: now,
        });
        self.max_len = self.max_len.max(self.entries.len());
        Answer::Fresh
    }

    fn update(&mut self, owner: usize, request: Request<u64>, now: u64) -> bool {
        let Some(index) =
            self.entries.iter().position(|entry| entry.owner == owner && !entry.is_expired(now))
        else {
            return false;
        };
        let status = match (self.entries[index].status, request) {
            (Status::Done, request) => return request == Request::Complete,
            (Status::Unknown, Request::Renew) => return false,
            (Status::Unknown, Request::Abandon) => return true,
            (_, Request::Renew) => Some(Status::Running),
            (_, Request::Complete) => Some(Status::Done),
            (_, Request::Abandon) => Some(Status::Unknown),
            _ => None,
        };
        let entry = self.entries.remove(index);
        self.entries.extend(status.map(|status| Entry { status, written_at: now, used_at: now, ..entry }));
        true
    }
}

#[derive(Clone, Debug)]
enum Action {
    Claim { key: u8, payload: u8, take_over: bool },
    Update(Index, Request<u64>),
}

fn generate_actions() -> impl Strategy<Value = Vec<(u64, Action)>> {
    let claim = (0..12u8, 0..8u8, prop::bool::weighted(0.2))
        .prop_map(|(key, payload, take_over)| Action::Claim { key, payload: payload / 7, take_over });
    let requests = &[
        Request::Complete,
        Request::Complete,
        Request::Complete,
        Request::Renew,
        Request::Release,
        Request::Abandon,
    ][..];
    let update =
        (any::<Index>(), select(requests)).prop_map(|(owner, request)| Action::Update(owner, request));
    prop::collection::vec((0..20u64, prop_oneof![claim, update]), 300)
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn lru_matches_the_reference_model_and_runs_no_key_twice(capacity in 0..10usize, secret: [u8; 16], actions in generate_actions()) {
        let mut slots = vec![Slot::EMPTY; capacity];
        let mut lru = Lru::new(&mut slots[..], Retention::new(Some(TTL), Some(LEASE), Some(KEEP_AT_LEAST)).unwrap(), secret);
        let mut reference = ReferenceLru { entries: Vec::new(), capacity, max_len: 0 };
        let (mut now, mut owners, mut last_run) = (0, Vec::new(), [None; 12]);
        for (elapsed_ms, action) in actions {
            now += elapsed_ms;
            match action {
                Action::Claim { key, payload, take_over } => {
                    let claim_key = if take_over { Lru::take_over } else { Lru::claim };
                    let claim = claim_key(&mut lru, b"scope", &[key], &[payload], now).unwrap();
                    prop_assert_eq!(claim.answer(), reference.claim(key, payload, take_over, owners.len(), now));
                    if let Claim::Fresh(ticket) = claim {
                        let last = last_run[usize::from(key)].replace(now);
                        prop_assert!(take_over || last.is_none_or(|last| now >= last + KEEP_AT_LEAST));
                        owners.push((ticket, key));
                    }
                }
                Action::Update(_, _) if owners.is_empty() => {}
                Action::Update(recent, request) => {
                    let owner = owners.len() - 1 - recent.index(owners.len().min(4));
                    let (ticket, key) = owners[owner];
                    let accepted = lru.update(ticket, request, now).is_ok();
                    prop_assert_eq!(accepted, reference.update(owner, request, now));
                    if accepted && request == Request::Release {
                        last_run[usize::from(key)] = None;
                    }
                }
            }
            prop_assert_eq!(lru.len(), reference.entries.len());
        }
    }
}
