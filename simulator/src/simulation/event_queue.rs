use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::rc::Rc;

use crate::client::AttemptResult;

/// The clock counts nanoseconds, since a busy service takes far less than a millisecond per request.
pub(super) const MILLISECOND: u64 = 1_000_000;

slotmap::new_key_type! {
    pub(super) struct CallId;
}

#[derive(Clone, Copy)]
pub(super) struct AttemptId {
    pub call: CallId,
    pub number: u32,
}

/// An attempt in transit to the next layer or to the service.
#[derive(Clone, Copy)]
pub(super) struct SentAttempt {
    pub attempt: AttemptId,
    pub layer: u32,
    pub timeout: u32,
    pub measured: bool,
}

/// A request in transit to the store, or its reply.
pub(super) struct StoreMessage {
    pub client: usize,
    pub exchange: u32,
    /// The expected value in a request, and the previous one in a reply.
    pub value: Option<Rc<[u8]>>,
    pub new: Option<Rc<[u8]>>,
}

pub(super) enum Event {
    /// The next call of the Poisson process.
    Arrival,
    /// Every client starts this many calls.
    Burst(u32),
    Deliver(SentAttempt),
    AttemptCompleted(AttemptId, AttemptResult),
    /// Ignored if the call has advanced past `step`.
    Resume {
        call: CallId,
        step: u32,
    },
    StoreRequest(Box<StoreMessage>),
    StoreReply(Box<StoreMessage>),
    /// The service processes its queue.
    Serve,
    /// Samples the breaker states for this timeline index.
    Sample(usize),
}

/// The virtual clock and the pending events. Simultaneous events run in insertion order.
#[derive(Default)]
pub(super) struct EventQueue {
    pub now: u64,
    entries: BinaryHeap<Entry>,
    sequence_number: u64,
}

impl EventQueue {
    pub fn now_ms(&self) -> u64 {
        self.now / MILLISECOND
    }

    pub fn schedule_at(&mut self, time: u64, event: Event) {
        self.sequence_number += 1;
        self.entries.push(Entry { order: (time, self.sequence_number), event });
    }

    /// Does nothing if `ms` is `UNLIMITED`.
    pub fn schedule_after_ms(&mut self, ms: u32, event: Event) {
        if ms != yanagi::UNLIMITED {
            self.schedule_at(self.now + u64::from(ms) * MILLISECOND, event);
        }
    }

    /// Advances the clock to the next event and returns it, unless it is after `end_time`.
    pub fn pop_event(&mut self, end_time: u64) -> Option<Event> {
        let entry = self.entries.pop().filter(|entry| entry.order.0 <= end_time)?;
        self.now = entry.order.0;
        Some(entry.event)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}

struct Entry {
    order: (u64, u64),
    event: Event,
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        other.order.cmp(&self.order)
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Entry {}
