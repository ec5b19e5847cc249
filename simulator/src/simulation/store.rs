//! The store of a shared policy, which holds one record, and each client's loop around its member.

use std::collections::HashMap;
use std::rc::Rc;

use yanagi::Rng;

use super::Simulation;
use super::event_queue::{CallId, Event, MILLISECOND, StoreMessage};
use crate::client::{Client, sample_uniform};

pub(super) struct Store {
    record: Option<Rc<[u8]>>,
    latencies: Rng,
    /// The calls of each client that wait for the store, with their step.
    pub waiters: HashMap<usize, Vec<(CallId, u32)>>,
}

impl Store {
    pub fn new(seed: u64) -> Self {
        Self { record: None, latencies: Rng::new(seed), waiters: HashMap::new() }
    }
}

impl<C: Client> Simulation<'_, '_, C> {
    pub(super) fn start_exchange(&mut self, client: usize) {
        let now = self.event_queue.now_ms();
        if let Some(exchange) = self.clients[client].get_member().and_then(|it| it.poll_exchange(now)) {
            self.send_store_request(client, exchange);
        }
    }

    pub(super) fn apply_store_request(&mut self, mut message: Box<StoreMessage>) {
        self.recorder.record_store_request(self.event_queue.now_ms(), message.new.is_some());
        let previous = self.store.record.clone();
        if message.new.is_some() && previous == message.value {
            self.store.record = message.new.take();
        }
        message.value = previous;
        self.schedule_store_message(Event::StoreReply(message));
    }

    pub(super) fn handle_store_reply(&mut self, message: &StoreMessage) {
        let now = self.event_queue.now_ms();
        if let Some(member) = self.clients[message.client].get_member() {
            member.handle_reply(message.exchange, message.value.as_deref(), now);
        }
        self.send_store_request(message.client, message.exchange);
    }

    fn send_store_request(&mut self, client: usize, exchange: u32) {
        let now = self.event_queue.now_ms();
        if let Some(request) =
            self.clients[client].get_member().and_then(|it| it.poll_request(exchange, now, now))
        {
            let (value, new) = (request.expected.map(Rc::from), request.new.map(Rc::from));
            let message = Box::new(StoreMessage { client, exchange, value, new });
            return self.schedule_store_message(Event::StoreRequest(message));
        }
        self.clients[client].apply_shared_state(now);
        for (call, step) in self.store.waiters.remove(&client).unwrap_or_default() {
            self.event_queue.schedule_after_ms(0, Event::Resume { call, step });
        }
    }

    /// Each direction takes from a quarter to three quarters of the round trip.
    fn schedule_store_message(&mut self, event: Event) {
        let round_trip = self.scenario.store.map_or(0, |store| store.latency * MILLISECOND) as f64;
        let delay = round_trip * (0.25 + sample_uniform(&mut self.store.latencies) / 2.0);
        self.event_queue.schedule_at(self.event_queue.now + delay as u64, event);
    }
}
