use yanagi::idempotency::Retention;
use yanagi::idempotency::batch::{self, Batch, Dispatch, Message, Slot};
use yanagi::idempotency::execution::Step;

#[test]
fn records_outlive_a_queue_and_its_dead_letter_queue() {
    assert_eq!(batch::extend_retention(Retention::DEFAULT).ttl(), 29 * 86_400_000);
}

#[test]
fn message_needs_one_and_a_half_times_the_longest_duration() {
    let mut batch = Batch::new([Slot::new(None); 3]);
    for (start, end) in [(0, 1000), (1000, 1001)] {
        batch.poll_message(Some(60_000), start).unwrap();
        batch.handle_result(Step::Succeeded, end);
    }
    let dispatches =
        [2001, 2000, 100].map(|remaining_ms| batch.clone().poll_message(Some(remaining_ms), 1001));
    assert_eq!(dispatches, [Some(Dispatch { index: 2, timeout_ms: Some(1501) }), None, None]);
}

#[test]
fn timeout_stops_the_batch() {
    let mut batch = Batch::new([Slot::new(None); 2]);
    batch.poll_message(Some(60_000), 0).unwrap();
    batch.handle_timeout(1);
    batch.handle_result(Step::Succeeded, 2);
    assert_eq!(batch.poll_message(Some(60_000), 2), None);
    assert!(batch.failed_indexes().eq([0, 1]));
}

#[test]
fn only_a_done_record_acknowledges_a_message() {
    for step in Step::ALL {
        let mut batch = Batch::new([Slot::new(Some(0)); 2]);
        batch.poll_message(None, 0).unwrap();
        batch.handle_result(*step, 0);
        let is_done = matches!(step, Step::Succeeded | Step::Replay);
        assert_eq!(batch.poll_message(None, 0).is_some(), is_done, "{step:?}");
        assert_eq!(batch.failed_indexes().next(), Some(usize::from(is_done)), "{step:?}");
    }
}

#[test]
fn only_a_standard_queue_is_unordered() {
    let arns = [Some("arn:aws:sqs:eu-west-1:1:orders.fifo"), Some("arn:aws:sqs:eu-west-1:1:orders"), None];
    let messages = arns.map(|source_arn| Message::Sqs { message_id: "m", source_arn, group_id: Some("g") });
    assert_eq!(messages.map(|message| message.ordering_group()), [Some("g"), None, Some("g")]);
}

#[test]
fn kinesis_record_key_keeps_its_stored_format() {
    let message = Message::Kinesis { event_id: "shard-1:49", source_arn: "arn" };
    assert_eq!(message.record_key().to_string(), "arn\nshard-1:49");
}

#[test]
fn body_without_a_complete_envelope_is_the_payload() {
    let envelope = r#"{"Type":"Notification","MessageId":"1","TopicArn":"t","Message":"\u00e9,}"}"#;
    let get_payload = |body: &[u8]| {
        let mut payload = Vec::new();
        yanagi::idempotency::batch::write_payload(body, |chunk| payload.extend_from_slice(chunk));
        payload
    };
    assert_eq!(get_payload(envelope.as_bytes()), "é,}".as_bytes());
    let (other_type, trailing_text) = (envelope.replace("Notification", "Order"), format!("{envelope}x"));
    let prefixes = (0..envelope.len()).map(|len| &envelope.as_bytes()[..len]);
    for body in
        prefixes.chain([other_type.as_bytes(), trailing_text.as_bytes(), br#"{"Message":"m"}"#, b"\xff"])
    {
        assert_eq!(get_payload(body), body);
    }
}
