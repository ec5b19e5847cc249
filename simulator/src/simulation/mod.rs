//! One seeded run: the clients, intermediate layers and the service on a shared virtual clock.

mod active_call;
mod calls;
mod event_queue;
mod server;
mod store;

use std::collections::{HashMap, VecDeque};

use slotmap::SlotMap;
use yanagi::components::Permit;
use yanagi::{Rng, State, UNLIMITED};

use crate::client::{Client, sample_uniform};
use crate::results::Recorder;
use crate::scenario::MAX_PROCESSES;
use crate::{Error, Result, Scenario};
use active_call::{ActiveCall, Caller};
use event_queue::{CallId, Event, EventQueue, MILLISECOND};
use server::Server;
use store::Store;

/// These limits bound a run's time, and keep its memory under 1 GiB, for any policy. The first two are a little
/// below powers of two, at which a collection doubles its capacity.
const MAX_ACTIVE_CALLS: usize = 1_000_000;
const MAX_PENDING_EVENTS: usize = 4_000_000;
const MAX_EVENTS: u64 = 500_000_000;
const EVENTS_PER_PROGRESS: u64 = 1 << 15;
/// Breaker state is sampled from at most this many clients.
const SAMPLED_CLIENTS: usize = 1000;

/// Receives the completed fraction, from 0 to 1. Returning an error aborts the simulation.
pub type Progress<'a> = &'a mut dyn FnMut(f64) -> Result<()>;

pub(crate) struct Simulation<'a, 'r, C: Client> {
    scenario: &'a Scenario,
    layers: u32,
    /// The outermost clients, followed by one client for each inner layer, and then any further one-call clients.
    clients: Vec<C>,
    create_client: Box<dyn Fn(usize, u64) -> C + 'a>,
    /// The indexes of one-call clients that a new one may replace.
    ended_clients: VecDeque<usize>,
    seeds: Rng,
    store: Store,
    calls: SlotMap<CallId, ActiveCall<C::Call>>,
    queued: HashMap<(usize, Permit), CallId>,
    server: Server<'a>,
    event_queue: EventQueue,
    arrivals: Rng,
    recorder: &'a mut Recorder<'r>,
}

impl<'a, 'r, C: Client> Simulation<'a, 'r, C> {
    /// `client` creates a client from a layer index and a seed. Equal values of `seed` give every contender
    /// the same arrivals.
    pub fn new(
        scenario: &'a Scenario,
        layers: u32,
        seed: u64,
        recorder: &'a mut Recorder<'r>,
        client: impl Fn(usize, u64) -> C + 'a,
    ) -> Self {
        let mut seeds = Rng::new(seed);
        let mut next_seed = || u64::from(seeds.next_u32()) << 32 | u64::from(seeds.next_u32());
        let (arrivals, server) = (Rng::new(next_seed()), Server::new(scenario, next_seed()));
        let client_count = std::iter::repeat_n(0, scenario.clients.count as usize);
        let clients =
            client_count.chain(1..layers as usize).map(|layer| client(layer, next_seed())).collect();
        let (calls, queued, event_queue) = (SlotMap::with_key(), HashMap::new(), EventQueue::default());
        let (create_client, store) = (Box::new(client), Store::new(next_seed()));
        let ended_clients = (0..scenario.clients.count as usize).collect();
        Self {
            scenario,
            layers,
            clients,
            create_client,
            ended_clients,
            seeds,
            store,
            calls,
            queued,
            server,
            event_queue,
            arrivals,
            recorder,
        }
    }

    pub fn run_to_completion(mut self, progress: Progress) -> Result<()> {
        self.schedule_initial_events();
        let end_time = (self.scenario.duration + self.scenario.drain) * MILLISECOND;
        for count in 1..=MAX_EVENTS {
            let Some(event) = self.event_queue.pop_event(end_time) else { return Ok(()) };
            self.handle_event(event)?;
            if count % EVENTS_PER_PROGRESS == 0 {
                self.check_pending_limit()?;
                progress((self.event_queue.now_ms() as f64 / self.scenario.duration as f64).min(1.0))?;
            }
        }
        Err(Error(format!(
            "the run exceeded {MAX_EVENTS} events; reduce duration, clients or retry.max_attempts"
        )))
    }

    fn schedule_initial_events(&mut self) {
        self.schedule_arrival();
        for burst in &self.scenario.clients.bursts {
            self.event_queue.schedule_at(burst.at * MILLISECOND, Event::Burst(burst.calls));
        }
        for (point, time) in self.recorder.get_sample_times().enumerate() {
            self.event_queue.schedule_at(time * MILLISECOND, Event::Sample(point));
        }
    }

    /// The clients' Poisson processes are merged into one, and each arrival goes to a random client.
    fn schedule_arrival(&mut self) {
        let per_second = self.scenario.clients.calls_per_second * f64::from(self.scenario.clients.count);
        let interval = -(1.0 - sample_uniform(&mut self.arrivals)).ln() * 1e9 / per_second;
        let time = self.event_queue.now.saturating_add(interval as u64);
        if per_second > 0.0 && time < self.scenario.duration * MILLISECOND {
            self.event_queue.schedule_at(time, Event::Arrival);
        }
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        let client_count = self.scenario.clients.count;
        match event {
            Event::Arrival => {
                let client = self.arrivals.draw_between(0, client_count - 1);
                self.start_user_call(client);
                self.schedule_arrival();
                self.check_pending_limit()?;
            }
            Event::Burst(calls) => {
                for client in (0..calls).flat_map(|_| 0..client_count) {
                    self.start_user_call(client);
                    self.check_pending_limit()?;
                }
            }
            Event::Deliver(sent) => self.deliver_attempt(sent),
            Event::AttemptCompleted(attempt, result) => self.complete_attempt(attempt, result),
            Event::Resume { call, step } => self.resume_call(call, step),
            Event::StoreRequest(message) => self.apply_store_request(message),
            Event::StoreReply(message) => self.handle_store_reply(&message),
            Event::Serve => self.server.serve_queue(&mut self.event_queue),
            Event::Sample(point) => {
                let (sampled, now) = (SAMPLED_CLIENTS.min(client_count as usize), self.event_queue.now_ms());
                let open = self.clients[..sampled]
                    .iter()
                    .filter(|it| it.get_breaker_state(now) != State::Closed)
                    .count();
                self.recorder.record_open_breakers(point, open as f64 / sampled as f64);
            }
        }
        Ok(())
    }

    fn start_user_call(&mut self, client: u32) {
        let started = self.event_queue.now_ms();
        let measured = self.recorder.record_call(started);
        let client =
            if self.scenario.clients.one_call { self.add_one_call_client() } else { client as usize };
        self.start_call(client, 0, Caller::User { started }, measured, UNLIMITED);
    }

    fn add_one_call_client(&mut self) -> usize {
        let seed = u64::from(self.seeds.next_u32()) << 32 | u64::from(self.seeds.next_u32());
        let client = (self.create_client)(0, seed);
        // A reply from the store must not reach the next client at the same index.
        if let Some(&index) = self.ended_clients.front()
            && self.clients[index].get_member().is_none_or(|member| !member.has_exchange())
        {
            self.ended_clients.pop_front();
            self.clients[index] = client;
            return index;
        }
        self.clients.push(client);
        self.clients.len() - 1
    }

    fn check_pending_limit(&self) -> Result<()> {
        if self.clients.len() > (self.scenario.clients.count + self.layers + MAX_PROCESSES) as usize {
            return Err(Error(format!(
                "the run exceeded the limit of {MAX_PROCESSES} one-call clients in progress"
            )));
        }
        if self.calls.len() > MAX_ACTIVE_CALLS {
            return Err(Error(format!("the run exceeded the limit of {MAX_ACTIVE_CALLS} calls in progress")));
        }
        if self.event_queue.len() + self.server.get_queue_len() > MAX_PENDING_EVENTS {
            return Err(Error(format!(
                "the run exceeded the limit of {MAX_PENDING_EVENTS} pending timers and queued requests"
            )));
        }
        Ok(())
    }
}
