//! The scheduler for a batch of queue messages, as a sans-IO state machine.

use core::fmt;

use super::Retention;
#[cfg(feature = "durable")]
pub use super::envelope::write_payload;
use super::execution::Step;

const DAY_MS: u64 = 86_400_000;
/// The maximum retention period of SQS. A FIFO message's age restarts in its dead-letter queue.
const MAX_QUEUE_RETENTION_MS: u64 = 14 * DAY_MS;
/// The time reserved for the final write and the batch response.
const RESERVE_MS: u64 = 500;

/// The minimum `ttl` with which a record outlives every copy of its message.
pub const MIN_TTL_MS: u64 = 2 * MAX_QUEUE_RETENTION_MS + DAY_MS;

/// Returns `base` with a `ttl` of at least [`MIN_TTL_MS`].
pub fn extend_retention(base: Retention) -> Retention {
    Retention { ttl: base.ttl.max(MIN_TTL_MS), ..base }
}

/// The fields that identify a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// An SQS message.
    Sqs {
        /// `messageId`.
        message_id: &'a str,
        /// `eventSourceARN`.
        source_arn: Option<&'a str>,
        /// The `MessageGroupId` attribute.
        group_id: Option<&'a str>,
    },
    /// A Kinesis record.
    Kinesis {
        /// `eventID`: the shard id, a colon and the sequence number.
        event_id: &'a str,
        /// `eventSourceARN`.
        source_arn: &'a str,
    },
}

impl<'a> Message<'a> {
    /// The FIFO message group or the shard, in which no message may run after a failure.
    pub fn ordering_group(&self) -> Option<&'a str> {
        match *self {
            // On a standard queue a group only identifies a tenant. Without an ARN, assume a FIFO queue.
            Self::Sqs { source_arn, group_id, .. } => {
                group_id.filter(|_| source_arn.is_none_or(|arn| arn.ends_with(".fifo")))
            }
            Self::Kinesis { event_id, .. } => event_id.split(':').next(),
        }
    }

    /// The default idempotency key.
    pub fn record_key(&self) -> impl fmt::Display + use<'a> {
        RecordKey(*self)
    }
}

struct RecordKey<'a>(Message<'a>);

impl fmt::Display for RecordKey<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Message::Sqs { message_id, .. } => out.write_str(message_id),
            Message::Kinesis { event_id, source_arn } => write!(out, "{source_arn}\n{event_id}"),
        }
    }
}

/// The scheduler's state for one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    group: Option<u32>,
    /// Set in the first slot of a group, once a message of that group has failed.
    is_group_blocked: bool,
    is_acknowledged: bool,
}

impl Slot {
    /// `group` is the index of the batch's first message with the same [`Message::ordering_group`].
    pub const fn new(group: Option<u32>) -> Self {
        Self { group, is_group_blocked: false, is_acknowledged: false }
    }
}

/// A message to process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// Its index in the batch.
    pub index: usize,
    /// The timeout for its execution, if the invocation has a deadline.
    pub timeout_ms: Option<u64>,
}

/// Dispatches the messages of one batch in order, one at a time. `now` is monotonic milliseconds.
///
/// ```
/// use yanagi::idempotency::batch::{Batch, Slot};
/// use yanagi::idempotency::execution::Step;
///
/// let mut batch = Batch::new([Some(0), Some(0), None].map(Slot::new));
/// while let Some(message) = batch.poll_message(None, 0) {
///     batch.handle_result(if message.index == 0 { Step::Failed } else { Step::Succeeded }, 0);
/// }
/// assert!(batch.failed_indexes().eq([0, 1]));
/// ```
#[derive(Clone, Debug)]
pub struct Batch<S> {
    slots: S,
    next_index: usize,
    /// The index and the start time of the message in progress.
    current: Option<(usize, u64)>,
    max_duration_ms: u64,
    is_stopped: bool,
}

impl<S: AsRef<[Slot]> + AsMut<[Slot]>> Batch<S> {
    /// `slots` has one element for each message, in order.
    pub const fn new(slots: S) -> Self {
        Self { slots, next_index: 0, current: None, max_duration_ms: 0, is_stopped: false }
    }

    /// The next message, or `None` when the batch is over. `remaining_ms` is the time until the invocation's
    /// deadline. A previous message with no reported result counts as failed.
    pub fn poll_message(&mut self, remaining_ms: Option<u64>, now: u64) -> Option<Dispatch> {
        self.handle_result(Step::Failed, now);
        let timeout_ms = remaining_ms.map(|remaining_ms| remaining_ms.saturating_sub(RESERVE_MS));
        // A handler that is killed leaves an unknown record, so require 1.5 times the longest duration so far.
        let required_ms = self.max_duration_ms.saturating_add(self.max_duration_ms / 2);
        self.is_stopped |= timeout_ms.is_some_and(|timeout_ms| timeout_ms <= required_ms);
        if self.is_stopped {
            return None;
        }
        let slots = self.slots.as_ref();
        let is_blocked = |slot: &Slot| {
            slot.group
                .is_some_and(|group| slots.get(group as usize).is_none_or(|first| first.is_group_blocked))
        };
        let (index, _) =
            slots.iter().enumerate().skip(self.next_index).find(|(_, slot)| !is_blocked(slot))?;
        (self.next_index, self.current) = (index + 1, Some((index, now)));
        Some(Dispatch { index, timeout_ms })
    }

    /// Reports the final `step` of the current message's execution. A done record acknowledges the message even
    /// if its result was lost, because a queue does not read results.
    pub fn handle_result(&mut self, step: Step, now: u64) {
        let Some((index, started_at)) = self.current.take() else { return };
        self.max_duration_ms = self.max_duration_ms.max(now.saturating_sub(started_at));
        let slots = self.slots.as_mut();
        let Some(slot) = slots.get_mut(index) else { return };
        slot.is_acknowledged = matches!(step, Step::Succeeded | Step::Replay);
        let failed_group = slot.group.filter(|_| !slot.is_acknowledged);
        if let Some(first) = failed_group.and_then(|group| slots.get_mut(group as usize)) {
            first.is_group_blocked = true;
        }
    }

    /// Reports that the current message exceeded its timeout. Its handler may still be running, so the batch stops.
    pub fn handle_timeout(&mut self, now: u64) {
        self.handle_result(Step::TimedOut, now);
        self.is_stopped = true;
    }

    /// Whether the invocation must fail. Unless the event source has `ReportBatchItemFailures`, Lambda ignores
    /// the list of failures and deletes every message.
    pub fn should_raise(&self, report_batch_item_failures: bool) -> bool {
        !report_batch_item_failures && self.failed_indexes().next().is_some()
    }

    /// The messages that are not acknowledged, including those that never started.
    pub fn failed_indexes(&self) -> impl Iterator<Item = usize> {
        self.slots
            .as_ref()
            .iter()
            .enumerate()
            .filter(|(_, slot)| !slot.is_acknowledged)
            .map(|(index, _)| index)
    }
}
