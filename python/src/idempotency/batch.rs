//! The core's scheduler for a batch of queue messages.

use std::collections::HashMap;

use pyo3::prelude::*;
use yanagi::idempotency::batch::{self, Message, Slot};
use yanagi::idempotency::execution::Step;

use crate::cell::GilCell;
use crate::enums::parse_enum;

/// A message's default idempotency key, and its FIFO group or shard.
#[pyclass(frozen, get_all, module = "yanagi._core.idempotency")]
pub struct MessageIdentity {
    record_key: String,
    ordering_group: Option<String>,
}

impl From<Message<'_>> for MessageIdentity {
    fn from(message: Message<'_>) -> Self {
        let ordering_group = message.ordering_group().map(str::to_owned);
        Self { record_key: message.record_key().to_string(), ordering_group }
    }
}

#[pymethods]
impl MessageIdentity {
    #[staticmethod]
    fn from_sqs(message_id: &str, source_arn: Option<&str>, group_id: Option<&str>) -> Self {
        Message::Sqs { message_id, source_arn, group_id }.into()
    }

    #[staticmethod]
    fn from_kinesis(event_id: &str, source_arn: &str) -> Self {
        Message::Kinesis { event_id, source_arn }.into()
    }
}

/// Returns `body` without any SNS or EventBridge envelope.
#[pyfunction]
pub fn extract_message_payload(body: &[u8]) -> Vec<u8> {
    let mut payload = Vec::new();
    batch::write_payload(body, |chunk| payload.extend_from_slice(chunk));
    payload
}

#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct Batch(GilCell<batch::Batch<Vec<Slot>>>);

#[pymethods]
impl Batch {
    #[new]
    fn new(ordering_groups: Vec<Option<String>>) -> Self {
        let mut first_indexes = HashMap::new();
        let slots = (0..)
            .zip(ordering_groups)
            .map(|(index, group)| Slot::new(group.map(|group| *first_indexes.entry(group).or_insert(index))));
        Self(GilCell::new(batch::Batch::new(slots.collect())))
    }

    /// Returns the index of the next message, and its timeout in milliseconds.
    fn poll_message(
        &self,
        py: Python<'_>,
        remaining_ms: Option<u64>,
        now: u64,
    ) -> Option<(usize, Option<u64>)> {
        self.0.borrow(py).poll_message(remaining_ms, now).map(|message| (message.index, message.timeout_ms))
    }

    fn handle_result(&self, py: Python<'_>, step: &str, now: u64) -> PyResult<()> {
        let step = parse_enum!(Step, "step", step)?;
        self.0.borrow(py).handle_result(step, now);
        Ok(())
    }

    fn should_raise(&self, py: Python<'_>, report_batch_item_failures: bool) -> bool {
        self.0.borrow(py).should_raise(report_batch_item_failures)
    }

    fn list_failed_indexes(&self, py: Python<'_>) -> Vec<usize> {
        self.0.borrow(py).failed_indexes().collect()
    }
}
