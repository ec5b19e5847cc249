use serde_json::{Value, json};
use yanagi::NestedCalls;
use yanagi::idempotency::Retention;
use yanagi::idempotency::batch::{Batch, Message, Slot, write_payload};
use yanagi::idempotency::durable::Body;
use yanagi::idempotency::execution::{Execution, Options, Step};

use crate::host::{Host, Store, assert_fields, get_list, parse_scenarios};

#[test]
fn batch_scenarios_match() {
    for scenario in parse_scenarios(include_str!("../../idempotency/batch.json")) {
        let mut store = Store::default();
        for key in get_list(&scenario["lost_results"]) {
            let mut host = create_host(&mut store, key.as_str().unwrap(), b"", None);
            assert_eq!(host.wait_for_step(), Step::RunHandler);
            host.result = (Body::Lost, b"the result is not JSON".into());
            host.execution.handle_success(0);
            host.run_operations();
        }
        for (index, delivery) in get_list(&scenario["deliveries"]).iter().enumerate() {
            let context = format!("{}, delivery {index}", scenario["name"]);
            assert_fields(&deliver_batch(&mut store, delivery), &delivery["expect"], &context);
        }
    }
}

fn deliver_batch(store: &mut Store, delivery: &Value) -> Value {
    let messages = Vec::from_iter(get_list(&delivery["records"]).iter().map(parse_message));
    let groups = Vec::from_iter(messages.iter().map(Message::ordering_group));
    let find_first = |group| groups.iter().position(|other| *other == Some(group)).unwrap() as u32;
    let mut batch = Batch::new(Vec::from_iter(groups.iter().map(|group| Slot::new(group.map(find_first)))));
    let remaining_ms = get_list(&delivery["remaining_ms"]);
    let get_remaining_ms = |run_count: usize| remaining_ms.get(run_count).or(remaining_ms.last())?.as_u64();
    let mut ran = Vec::new();
    while let Some(dispatch) = batch.poll_message(get_remaining_ms(ran.len()), 0) {
        let record = &delivery["records"][dispatch.index];
        let (body, mut payload) = (record["body"].as_str().unwrap_or("").as_bytes(), Vec::new());
        write_payload(body, |chunk| payload.extend(chunk));
        let mut host = match delivery["key_member"].as_str() {
            Some(name) => create_host(store, record[name].as_str().unwrap(), &payload, dispatch.timeout_ms),
            None => create_host(
                store,
                &messages[dispatch.index].record_key().to_string(),
                body,
                dispatch.timeout_ms,
            ),
        };
        if host.wait_for_step() == Step::RunHandler {
            ran.push(dispatch.index);
            match ["raise", "raise_listed"]
                .map(|name| get_list(&delivery[name]).contains(&dispatch.index.into()))
            {
                [false, false] => host.execution.handle_success(0),
                [_, is_listed] => host.execution.handle_failure(is_listed, None, NestedCalls::new(), 0),
            }
        }
        batch.handle_result(host.wait_for_step(), 0);
    }
    let raised = batch.should_raise(delivery["report_failures"] != false);
    json!({"ran": ran, "raised": raised, "failed": Vec::from_iter(batch.failed_indexes())})
}

fn create_host<'a>(store: &'a mut Store, key: &str, payload: &[u8], timeout_ms: Option<u64>) -> Host<'a> {
    Host::new(store, Execution::new(Options::DEFAULT, timeout_ms, 0), key, payload, Retention::DEFAULT)
}

fn parse_message(record: &Value) -> Message<'_> {
    let source_arn = record["eventSourceARN"].as_str();
    match record["eventID"].as_str() {
        Some(event_id) => Message::Kinesis { event_id, source_arn: source_arn.unwrap() },
        None => Message::Sqs {
            message_id: record["messageId"].as_str().unwrap(),
            source_arn,
            group_id: record["attributes"]["MessageGroupId"].as_str(),
        },
    }
}
