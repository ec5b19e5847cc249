//! The scheduler for a batch of queue messages.

use wasm_bindgen::prelude::*;
use yanagi::idempotency::batch::{self, Batch, Message, Slot};
use yanagi::idempotency::execution::Step;

use crate::execution::to_optional_ms;

/// A message's default idempotency key and its ordering group.
#[wasm_bindgen(getter_with_clone)]
pub struct MessageIdentity {
    #[wasm_bindgen(readonly)]
    pub key: String,
    #[wasm_bindgen(readonly)]
    pub group: Option<String>,
}

impl From<Message<'_>> for MessageIdentity {
    fn from(message: Message<'_>) -> Self {
        Self { key: message.record_key().to_string(), group: message.ordering_group().map(String::from) }
    }
}

#[wasm_bindgen]
impl MessageIdentity {
    #[wasm_bindgen(js_name = fromSqs)]
    pub fn from_sqs(message_id: &str, source_arn: Option<String>, group_id: Option<String>) -> Self {
        Message::Sqs { message_id, source_arn: source_arn.as_deref(), group_id: group_id.as_deref() }.into()
    }

    #[wasm_bindgen(js_name = fromKinesis)]
    pub fn from_kinesis(event_id: &str, source_arn: &str) -> Self {
        Message::Kinesis { event_id, source_arn }.into()
    }
}

/// Returns the part of a message's `body` that is not transport framing.
#[wasm_bindgen(js_name = extractPayload)]
pub fn extract_payload(body: &[u8]) -> Vec<u8> {
    let mut payload = Vec::new();
    batch::write_payload(body, |chunk| payload.extend_from_slice(chunk));
    payload
}

/// See [`Batch`].
#[wasm_bindgen]
pub struct BatchScheduler {
    batch: Batch<Vec<Slot>>,
    /// The timeout of the message that `pollMessage` last returned.
    #[wasm_bindgen(readonly, js_name = timeoutMs)]
    pub timeout_ms: f64,
}

#[wasm_bindgen]
impl BatchScheduler {
    /// `groups` has, for each message, the index of the first message in its ordering group, or -1.
    #[wasm_bindgen(constructor)]
    pub fn new(groups: &[i32]) -> Self {
        let slots = groups.iter().map(|&group| Slot::new(group.try_into().ok())).collect();
        Self { batch: Batch::new(slots), timeout_ms: f64::INFINITY }
    }

    /// Returns the index of the next message.
    #[wasm_bindgen(js_name = pollMessage)]
    pub fn poll_message(&mut self, remaining_ms: f64, now: f64) -> Option<usize> {
        let dispatch = self.batch.poll_message(to_optional_ms(remaining_ms), now as u64)?;
        self.timeout_ms = dispatch.timeout_ms.map_or(f64::INFINITY, |ms| ms as f64);
        Some(dispatch.index)
    }

    #[wasm_bindgen(js_name = handleResult)]
    pub fn handle_result(&mut self, step: u32, now: f64) {
        self.batch.handle_result(Step::from_number(step).unwrap_throw(), now as u64);
    }

    #[wasm_bindgen(js_name = handleTimeout)]
    pub fn handle_timeout(&mut self, now: f64) {
        self.batch.handle_timeout(now as u64);
    }

    #[wasm_bindgen(js_name = shouldThrow)]
    pub fn should_throw(&self, report_batch_item_failures: bool) -> bool {
        self.batch.should_raise(report_batch_item_failures)
    }

    #[wasm_bindgen(js_name = getFailedIndexes)]
    pub fn get_failed_indexes(&self) -> Vec<usize> {
        self.batch.failed_indexes().collect()
    }
}
