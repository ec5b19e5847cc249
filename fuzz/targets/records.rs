//! A stored record, response or Remediator state is either rejected, or round-trips and is valid input to its state machine.
#![no_main]

use yanagi::idempotency::batch::write_payload;
use yanagi::idempotency::codec::{Replay, encode_response};
use yanagi::idempotency::durable::{MAX_LABEL_LEN, Stored};
use yanagi::idempotency::{Answer, Request, Retention, Status, transition};
use yanagi::remediator::{Alarm, Health, Instance, Rules, State};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_record(bytes);
    check_response(bytes);
    check_envelope(bytes);
    check_remediator_state(&[b"YNGM", bytes].concat());
});

fn check_remediator_state(bytes: &[u8]) {
    let Ok(mut state) = State::decode(Some(bytes)) else { return };
    let mut encoded = Vec::new();
    state.encode(|chunk| encoded.extend_from_slice(chunk));
    assert!(State::decode(Some(&encoded)).unwrap().episodes().eq(state.episodes()));

    let (health, alarm) = (Health::Up, Alarm::Firing);
    let cluster = Vec::from_iter(state.episodes().enumerate().map(|(index, (name, _))| Instance {
        name,
        writer: index == 0,
        health,
        alarm,
        started: 1,
        as_of: u64::MAX,
    }));
    let order = state.advance_episodes(&Rules::default(), &cluster, 1 << 40, |_, _| {});
    assert!(order.is_none_or(|order| order.name != cluster[0].name), "the writer is never restarted");
}

fn check_envelope(body: &[u8]) {
    let mut payload_len = 0;
    write_payload(body, |chunk| payload_len += chunk.len());
    // An invalid escape of two bytes becomes a replacement character of three.
    assert!(payload_len <= 2 * body.len());
}

fn check_response(bytes: &[u8]) {
    let Some(replay) = Replay::decode(bytes) else { return };
    let headers = Vec::from_iter(replay.headers().map(|(name, value)| (name.to_string(), value.to_string())));
    let mut encoded = Vec::new();
    let pairs = headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    encode_response(replay.status, pairs, replay.body, |chunk| encoded.extend_from_slice(chunk));
    let decoded = Replay::decode(&encoded).unwrap();
    assert_eq!((decoded.status, decoded.body), (replay.status, replay.body));
}

fn check_record(bytes: &[u8]) {
    let Ok(stored @ Stored { record, contents, .. }) = Stored::decode(bytes) else { return };
    let mut encoded = Vec::new();
    stored.encode(|chunk| encoded.extend_from_slice(chunk));
    assert!(
        encoded == bytes
            || [contents.scope, contents.key, contents.function]
                .iter()
                .any(|label| label.len() > MAX_LABEL_LEN)
    );

    let other_token = record.owner.map(|byte| !byte);
    let claim = Request::Claim(record.fingerprint);
    let (answer, _) =
        transition(Some(&record), claim, other_token, &Retention::DEFAULT.to_durable(), 1 << 40);
    assert!(answer != Answer::Fresh || (record.status != Status::Running && record.until <= 1 << 40));
}
