use std::collections::HashMap;

use yanagi::idempotency::durable::{Body, Contents, MAX_LABEL_LEN, RecordError, Stored, decode_unknown};
use yanagi::idempotency::execution::Operation;
use yanagi::idempotency::owner::{MAX_CONFLICTS, Owner, PendingSwap, Progress, Reply};
use yanagi::idempotency::{Answer, Effect, Record, Retention, Status};

type Store = HashMap<Vec<u8>, Vec<u8>>;

const CONTENTS: Contents =
    Contents { scope: b"pay", key: b"k", function: b"", kind: Body::Json, body: b"42" };

fn encode_record(status: Status, until: u64, scope: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let record = Record { status, fingerprint: [1; 32], owner: [9; 16], until };
    Stored::new(record, None, Contents { scope, ..CONTENTS }).encode(|chunk| bytes.extend(chunk));
    bytes
}

fn start_operation(operation: Operation) -> (Owner, PendingSwap) {
    let mut owner = Owner::new([2; 16], [1; 32], Retention::DEFAULT);
    let Progress::Swap { pending, .. } = owner.start_operation(operation, CONTENTS, 10) else {
        panic!("no swap")
    };
    (owner, pending)
}

#[test]
fn claim_replaces_an_expired_result_until_the_conflict_limit() {
    let (expired, (mut owner, mut pending)) =
        (encode_record(Status::Done, 10, b"pay"), start_operation(Operation::Claim));
    let reply = Reply::Conflict(Some(&expired));
    for _ in 1..MAX_CONFLICTS {
        let progress = owner.handle_reply(pending, reply, CONTENTS, 10);
        let Ok(Progress::Swap { expected, pending: next, .. }) = progress else { panic!("{progress:?}") };
        assert_eq!(expected, Stored::decode(&expired).ok());
        pending = next;
    }
    let error = owner.handle_reply(pending, reply, CONTENTS, 10).unwrap_err();
    assert_eq!(error.to_string(), format!("compare-and-swap failed {MAX_CONFLICTS} consecutive times"));
}

#[test]
fn foreign_value_fails_a_claim_and_is_not_unknown() {
    for (operation, value, expected) in [
        (Operation::Claim, &b"{}"[..], Err(RecordError::Damaged)),
        (Operation::TakeUnknown, b"{}", Ok(Progress::Answer(Answer::Stale, None))),
        (Operation::TakeUnknown, &[3], Err(RecordError::Newer)),
    ] {
        let (mut owner, pending) = start_operation(operation);
        assert_eq!(owner.handle_reply(pending, Reply::Conflict(Some(value)), CONTENTS, 10), expected);
    }
}

#[test]
fn unknown_record_matches_its_scope_once_its_lease_expires() {
    let scope = [b's'; MAX_LABEL_LEN + 1];
    let running = encode_record(Status::Running, 10, &scope);
    let is_unknown = |scope, now| decode_unknown(&running, scope, now).unwrap().is_some();
    assert_eq!([is_unknown(&scope, 9), is_unknown(&scope, 10), is_unknown(b"s", 10)], [false, true, false]);
}

/// Performs `operation` on `store` at the time 10, with no faults.
fn perform_operation(
    store: &mut Store,
    owner: &mut Owner,
    operation: Operation,
    contents: Contents,
) -> Answer {
    let encode = |stored: Stored| {
        let mut bytes = Vec::new();
        stored.encode(|chunk| bytes.extend(chunk));
        bytes
    };
    let mut progress = owner.start_operation(operation, contents, 10);
    let mut actual;
    loop {
        let (expected, new, pending) = match progress {
            Progress::Swap { expected, new, pending } => (expected.map(encode), new.map(encode), pending),
            Progress::Answer(answer, _) => return answer,
        };
        let key = pending.guard_key().map_or(contents.key.to_vec(), Vec::from);
        actual = store.get(&key).cloned();
        let reply = if actual == expected {
            match new {
                Some(new) => store.insert(key, new),
                None => store.remove(&key),
            };
            Reply::Swapped
        } else {
            Reply::Conflict(actual.as_deref())
        };
        progress = owner.handle_reply(pending, reply, contents, 10).unwrap();
    }
}

fn create_owner(token: u8) -> Owner {
    Owner::new([token; 16], [1; 32], Retention::DEFAULT)
}

#[test]
fn records_keep_the_layout_of_version_2() {
    let (mut store, mut owner) = (Store::new(), create_owner(2));
    let tokens = "02".repeat(16) + &"01".repeat(32);
    owner.set_effect(Effect::NotObserved);
    for (operation, expected, lifetime_ms) in [
        (
            Operation::Claim,
            format!("020100000000000000ea6a{tokens}000000000000000a0000000166000370617900016b"),
            None,
        ),
        (
            Operation::Abandon,
            format!("020300ffffffffffffffff{tokens}000000000000000a0100000166000370617900016b"),
            None,
        ),
        (
            Operation::Complete,
            format!("0202010000000005265c0a{tokens}000000000000000a0000000166000000003432"),
            Some(86_400_000),
        ),
    ] {
        perform_operation(&mut store, &mut owner, operation, Contents { function: b"f", ..CONTENTS });
        let value = &store[CONTENTS.key];
        let stored = Stored::decode(value).unwrap();
        assert_eq!(
            (hex::encode(value), stored.written_at(), stored.lifetime_ms()),
            (expected, Some(10), lifetime_ms)
        );
        assert!((0..76).all(|len| Stored::decode(&value[..len]) == Err(RecordError::Damaged)));
    }
}

#[test]
fn version_1_record_is_taken_over() {
    let mut store = Store::from([(b"k".to_vec(), encode_record(Status::Unknown, u64::MAX, b"pay"))]);
    let answer = perform_operation(&mut store, &mut create_owner(2), Operation::TakeOver, CONTENTS);
    assert_eq!((answer, store[CONTENTS.key][0]), (Answer::Fresh, 2));
}

#[test]
fn worker_clock_does_not_expire_a_result_in_a_store_with_its_own() {
    let mut store = Store::from([(b"k".to_vec(), encode_record(Status::Done, 5, b"pay"))]);
    let answers = [create_owner(2).with_store_expiry(), create_owner(3)]
        .map(|mut owner| perform_operation(&mut store, &mut owner, Operation::Claim, CONTENTS));
    assert_eq!(answers, [Answer::Replay, Answer::Fresh]);
}

#[test]
fn legacy_fingerprint_matches() {
    let mut store = Store::from([(b"k".to_vec(), encode_record(Status::Done, 99, b"pay"))]);
    let owner = Owner::new([2; 16], [7; 32], Retention::DEFAULT);
    let answers = [owner.clone(), owner.with_legacy_fingerprint([1; 32])]
        .map(|mut owner| perform_operation(&mut store, &mut owner, Operation::Claim, CONTENTS));
    assert_eq!(answers, [Answer::Mismatch, Answer::Replay]);
}

#[test]
fn operator_release_deletes_only_the_guard_of_its_own_record() {
    let (mut store, records) = (Store::new(), [b"a\nk", b"b\nk"].map(|key| Contents { key, ..CONTENTS }));
    for (token, contents, expected) in
        [(2, records[0], Answer::Fresh), (3, records[1], Answer::CallerMismatch)]
    {
        let mut owner = create_owner(token).with_credentials(Some([token; 32]));
        assert_eq!(perform_operation(&mut store, &mut owner, Operation::Claim, contents), expected);
        perform_operation(&mut store, &mut owner, Operation::Abandon, contents);
    }
    for (contents, expected_count) in [(records[1], 2), (records[0], 0)] {
        let mut operator = Owner::new([4; 16], [0; 32], Retention::DEFAULT);
        let answers = [Operation::TakeUnknown, Operation::Release]
            .map(|operation| perform_operation(&mut store, &mut operator, operation, contents));
        assert_eq!((answers, store.len()), ([Answer::Fresh, Answer::Accepted], expected_count));
    }
}
