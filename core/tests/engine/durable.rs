use std::collections::HashSet;

use yanagi::idempotency::durable::{self, Body, Contents, MAX_RESULT_LEN, RecordError, Stored};
use yanagi::idempotency::execution::Operation;
use yanagi::idempotency::owner::{Owner, Progress, Reply};
use yanagi::idempotency::{Answer, Change, Record, Request, Retention, Status, transition};

const RESULT: Contents = Contents { scope: b"pay", key: b"k1", function: b"", kind: Body::Json, body: b"42" };

/// The record that `operation` writes, when the store applies it.
fn write_record<'a>(owner: &mut Owner, operation: Operation, contents: Contents<'a>) -> Stored<'a> {
    let progress = owner.start_operation(operation, contents, 0);
    let Progress::Swap { new: Some(stored), pending, .. } = progress else { panic!("{progress:?}") };
    owner.handle_reply(pending, Reply::Swapped, contents, 0).unwrap();
    stored
}

#[test]
fn keys_and_fingerprints_are_sha_256() {
    assert_eq!(
        hex::encode(durable::compute_record_key(b"pay", b"k1").unwrap()),
        "fd57f34b7292897f44fd1c245b0de8ba89116cb4ecc4969ef53025f460cb572c"
    );
    assert_eq!(
        hex::encode(durable::compute_fingerprint(b"abc")),
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
}

#[test]
fn records_keep_the_layout_of_version_1() {
    let mut owner = Owner::new([0xbb; 16], [0xaa; 32], Retention::DEFAULT);
    let [running, done] = [Operation::Claim, Operation::Complete]
        .map(|operation| Stored { metadata: None, ..write_record(&mut owner, operation, RESULT) });
    let tokens = "bb".repeat(16) + &"aa".repeat(32);
    for (stored, hex, expires) in [
        (running, format!("010100000000000000ea60{tokens}000370617900026b31"), None),
        (done, format!("0102010000000005265c00{tokens}000000003432"), Some(86_400_000)),
    ] {
        let mut encoded = Vec::new();
        stored.encode(|chunk| encoded.extend(chunk));
        assert_eq!((hex::encode(&encoded), stored.expires_at()), (hex.clone(), expires));
        assert_eq!(Stored::decode(&hex::decode(&hex).unwrap()), Ok(stored));
        assert!((0..63).all(|len| Stored::decode(&encoded[..len]) == Err(RecordError::Damaged)));
    }
    assert_eq!(
        Stored::decode(&[3]).unwrap_err().to_string(),
        "the idempotency record was written by a newer version of yanagi"
    );
    assert_eq!(Stored::decode(b"{}"), Err(RecordError::Damaged));
}

#[test]
fn oversized_result_completes_the_record_as_lost() {
    let (mut owner, large) = (Owner::new([0; 16], [0; 32], Retention::DEFAULT), vec![0; MAX_RESULT_LEN + 1]);
    write_record(&mut owner, Operation::Claim, RESULT);
    let [oversized, largest] = [&large, &large[1..]]
        .map(|body| write_record(&mut owner.clone(), Operation::Complete, Contents { body, ..RESULT }));
    assert_eq!((oversized.record.status, oversized.contents.kind), (Status::Done, Body::Lost));
    assert_eq!(largest.contents.body.len(), 384 * 1024);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Worker {
    Idle,
    Owning,
    EffectApplied,
    Finished,
}

/// Three workers claim one key. Any may stall or crash between any two steps, and any request may be sent twice.
#[test]
fn no_interleaving_runs_the_effect_twice() {
    let retention = Retention::new(Some(1000), Some(2), None).unwrap().to_durable();
    let mut stack = vec![(None::<Record<(), usize>>, [Worker::Idle; 3], 0u8, 0u64)];
    let (mut seen, mut answers) = (HashSet::new(), HashSet::new());
    while let Some(state @ (record, workers, effects, now)) = stack.pop() {
        if now > 5 || !seen.insert(format!("{state:?}")) {
            continue;
        }
        assert!(effects <= 1 && (effects == 0 || record.is_some()), "{state:?}");
        assert!(effects == 1 || record.is_none_or(|record| record.status != Status::Done), "{state:?}");
        stack.push((record, workers, effects, now + 1));
        for (owner, worker) in workers.into_iter().enumerate() {
            let with_worker_state =
                |next| std::array::from_fn(|index| if index == owner { next } else { workers[index] });
            let requests: &[_] = match worker {
                Worker::Idle => &[Request::Claim(())],
                Worker::Owning => &[Request::Claim(()), Request::Renew, Request::Release, Request::Abandon],
                Worker::EffectApplied => &[Request::Renew, Request::Complete, Request::Abandon],
                Worker::Finished => &[],
            };
            if worker == Worker::Owning {
                stack.push((record, with_worker_state(Worker::EffectApplied), effects + 1, now));
            }
            for request in requests {
                let (answer, change) = transition(record.as_ref(), *request, owner, &retention, now);
                let record = match change {
                    Change::Keep => record,
                    Change::Put(record) => Some(record),
                    Change::Delete => None,
                };
                let (repeated, _) = transition(record.as_ref(), *request, owner, &retention, now);
                assert!(repeated == answer || *request == Request::Release, "{request:?} in {state:?}");
                let next = match (answer, request) {
                    (Answer::Fresh, _) => Worker::Owning,
                    (_, Request::Claim(()) | Request::Renew) => worker,
                    _ => Worker::Finished,
                };
                answers.insert(answer);
                stack.push((record, with_worker_state(next), effects, now));
            }
        }
    }
    assert!(
        [Answer::InFlight, Answer::Replay, Answer::Unknown].iter().all(|answer| answers.contains(answer))
    );
}

#[test]
fn durable_unknown_record_never_expires() {
    let record =
        yanagi::idempotency::Record { status: Status::Running, fingerprint: (), owner: (), until: 1 };
    assert_eq!(record.expires_at(&Retention::DEFAULT.to_durable()), u64::MAX);
    assert_eq!(durable::MAX_RESULT_LEN, 393_216, "a record must fit in DynamoDB's 400 KiB item limit");
}
