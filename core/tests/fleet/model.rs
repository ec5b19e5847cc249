//! Processes, a store and a dependency. Each process runs the host's loop, on a clock with its own origin.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use yanagi::components::{Charge, HeapAttachments, Route};
use yanagi::fleet::{Identity, Member, Members, Notice};
use yanagi::{Call, CallLimits, CallOptions, Cause, Outcome, Policy, Reason, Report, Rng, Settings, Step};

pub const UNIX_MS: u64 = 1_800_000_000_000;
pub type SharedPolicy = Policy<yanagi::Config, HeapAttachments<Members<Box<Member>>>>;

#[derive(Clone, Copy, PartialEq)]
pub enum StoreMode {
    Up,
    Refusing,
    Hanging,
    /// The next request is lost, as on a stale connection.
    FailingOnce,
    /// One request in ten is lost, and one in ten is applied but loses its reply.
    Lossy,
}

#[derive(Clone)]
pub struct Workload {
    pub loop_count: usize,
    /// The time between one call's end and the next call's start, in each loop.
    pub pause_ms: Range<u32>,
    /// The process exits after this many calls.
    pub call_count: usize,
    pub cost: Range<u32>,
    /// The real cost is this part of the estimate, in percent.
    pub actual_percent: u32,
    pub route: Route,
}

pub const SATURATING: Workload = Workload {
    loop_count: 1,
    pause_ms: 0..1,
    call_count: usize::MAX,
    cost: 1..2,
    actual_percent: 100,
    route: Route::NONE,
};

struct ActiveCall {
    call: Call,
    limits: CallLimits,
    /// Identifies the step whose timer may resume it.
    step_number: u64,
    store_wait_started_at: Option<u64>,
}

pub struct Process {
    pub policy: SharedPolicy,
    pub notices: Vec<Notice>,
    is_alive: bool,
    clock_origin: u64,
    workload: Workload,
    calls: BTreeMap<usize, ActiveCall>,
}

impl Process {
    pub fn get_member(&mut self) -> &mut Member {
        &mut self.policy.get_gate().unwrap().policy
    }
}

enum Event {
    Start(usize),
    Resume(usize, u64),
    Report(usize, u32, Report, u64),
    Request { exchange: u32, key: [u8; 32], expected: Option<Vec<u8>>, new: Option<Vec<u8>> },
    Reply(u32, Result<Option<Vec<u8>>, ()>),
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub at: u64,
    pub process: usize,
    pub cost: u64,
    /// Whether the process had fallen back to its share.
    pub has_store_fault: bool,
}

pub struct Fleet {
    pub now: u64,
    pub rng: Rng,
    pub processes: Vec<Process>,
    pub records: HashMap<[u8; 32], Vec<u8>>,
    pub store_mode: StoreMode,
    /// Each way.
    pub store_latency_ms: Range<u32>,
    pub store_clock: u64,
    pub latency_ms: u64,
    /// The dependency's response to a route.
    pub respond: fn(Route, &mut Rng) -> Report,
    pub attempts: Vec<Attempt>,
    pub endings: Vec<(u64, usize, Reason)>,
    pub request_count: usize,
    pub write_count: usize,
    pub store_waits: Vec<u64>,
    events: BTreeMap<(u64, u64), (usize, Event)>,
    event_count: u64,
}

pub fn succeed(_: Route, _: &mut Rng) -> Report {
    Outcome::Success.into()
}

pub fn fail(_: Route, _: &mut Rng) -> Report {
    Outcome::Transient.into()
}

impl Fleet {
    pub fn new(seed: u64) -> Self {
        Self {
            now: 0,
            rng: Rng::new(seed),
            processes: Vec::new(),
            records: HashMap::new(),
            store_mode: StoreMode::Up,
            store_latency_ms: 0..3,
            store_clock: UNIX_MS,
            latency_ms: 5,
            respond: succeed,
            attempts: Vec::new(),
            endings: Vec::new(),
            request_count: 0,
            write_count: 0,
            store_waits: Vec::new(),
            events: BTreeMap::new(),
            event_count: 0,
        }
    }

    pub fn add_processes(&mut self, count: usize, json: &str, workload: &Workload) {
        for _ in 0..count {
            self.add_process(json, None, workload.clone());
        }
    }

    pub fn add_process(&mut self, json: &str, origin: Option<&str>, workload: Workload) -> usize {
        let (config, index) = (*Settings::from_json(json).unwrap().config(), self.processes.len());
        let identity = Identity { origin, ..Identity::new("payments") };
        let member = Box::new(Member::new(config, identity, 50, self.rng.next_u32().into()));
        let attachments = HeapAttachments::with_gate(Vec::new(), Some(Members { policy: member, key: None }));
        for loop_index in 0..workload.loop_count {
            let delay_ms = self.draw(workload.pause_ms.clone());
            self.schedule(delay_ms, index, Event::Start(loop_index));
        }
        self.processes.push(Process {
            policy: Policy::new(config, self.rng.next_u32().into()).attach(attachments),
            notices: Vec::new(),
            is_alive: true,
            clock_origin: self.rng.draw_between(0, 3) as u64 * 1_234_567,
            workload,
            calls: BTreeMap::new(),
        });
        index
    }

    pub fn kill_process(&mut self, index: usize) {
        self.processes[index].is_alive = false;
    }

    pub fn send_command(&mut self, index: usize, command: yanagi::fleet::Command) {
        let now = self.get_local_time(index);
        self.processes[index].get_member().handle_command(command, now);
        self.processes[index].policy.apply_shared_state(now);
        self.start_exchange(index);
    }

    pub fn get_state(&self, index: usize) -> yanagi::State {
        self.processes[index].policy.state(self.get_local_time(index))
    }

    pub fn run_for(&mut self, duration_ms: u64) {
        let end = self.now + duration_ms;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 < end) {
            let ((now, _), (index, event)) = entry.remove_entry();
            self.now = now;
            if self.processes[index].is_alive || matches!(event, Event::Request { .. }) {
                self.handle_event(index, event);
            }
        }
        self.now = end;
    }

    pub fn list_attempts(&self, range: Range<u64>) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(move |attempt| range.contains(&attempt.at))
    }

    pub fn count_attempts(&self, range: Range<u64>) -> usize {
        self.list_attempts(range).count()
    }

    pub fn count_failed_calls(&self) -> usize {
        self.endings.iter().filter(|ending| ending.2 != Reason::Success).count()
    }

    /// The highest total `weight` of the attempts in any interval of `per_ms`.
    pub fn compute_peak(&self, per_ms: u64, weight: fn(&Attempt) -> u64) -> u64 {
        let (mut first, mut total, mut peak) = (0, 0, 0);
        for attempt in &self.attempts {
            total += weight(attempt);
            while self.attempts[first].at + per_ms <= attempt.at {
                total -= weight(&self.attempts[first]);
                first += 1;
            }
            peak = peak.max(total);
        }
        peak
    }

    fn draw(&mut self, range: Range<u32>) -> u64 {
        self.rng.draw_between(range.start, range.end - 1).into()
    }

    fn get_local_time(&self, index: usize) -> u64 {
        self.now + self.processes[index].clock_origin
    }

    fn schedule(&mut self, delay_ms: u64, index: usize, event: Event) {
        self.event_count += 1;
        self.events.insert((self.now + delay_ms, self.event_count), (index, event));
    }

    fn handle_event(&mut self, index: usize, event: Event) {
        let now = self.get_local_time(index);
        match event {
            Event::Start(id) => {
                let cost = self.draw(self.processes[index].workload.cost.clone()) as u32;
                let process = &mut self.processes[index];
                let (call, limits) = (Call::new(), CallLimits::new(cost, None));
                process
                    .calls
                    .insert(id, ActiveCall { call, limits, step_number: 0, store_wait_started_at: None });
                let options =
                    CallOptions::new().idempotent(true).asynchronous(true).route(process.workload.route);
                self.advance(index, id, |policy, call| policy.start(call, options, now));
            }
            Event::Resume(id, step_number) => {
                if self.processes[index].calls.get(&id).is_some_and(|call| call.step_number == step_number) {
                    self.advance(index, id, |policy, call| policy.resume(call, now));
                }
            }
            Event::Report(id, number, report, charged_at) => {
                let process = &mut self.processes[index];
                let cost = process.calls[&id].limits.cost();
                let actual_cost = cost * process.workload.actual_percent / 100;
                process.policy.correct_cost(None, Charge { cost, charged_at }, actual_cost, now);
                self.advance(index, id, |policy, call| policy.report(call, number, report, now));
            }
            Event::Request { exchange, key, expected, new } => {
                let loss = if self.store_mode == StoreMode::Lossy { self.draw(0..10) } else { 9 };
                let is_reachable = matches!(self.store_mode, StoreMode::Up | StoreMode::Lossy) && loss != 0;
                if self.store_mode == StoreMode::FailingOnce {
                    self.store_mode = StoreMode::Up;
                }
                let previous = self.records.get(&key).cloned();
                if let Some(new) = new.filter(|_| is_reachable && previous == expected) {
                    self.write_count += 1;
                    self.records.insert(key, new);
                }
                if self.store_mode != StoreMode::Hanging {
                    let delay_ms = self.draw(self.store_latency_ms.clone());
                    let reply = if is_reachable && loss != 1 { Ok(previous) } else { Err(()) };
                    self.schedule(delay_ms, index, Event::Reply(exchange, reply));
                }
            }
            Event::Reply(exchange, reply) => {
                let member = self.processes[index].get_member();
                match reply {
                    Ok(previous) => member.handle_reply(exchange, previous.as_deref(), now),
                    Err(()) => _ = member.handle_error(exchange, now),
                }
                self.send_request(index, exchange);
            }
            Event::Exit => self.kill_process(index),
        }
    }

    fn advance(&mut self, index: usize, id: usize, input: impl FnOnce(&mut SharedPolicy, &mut Call) -> Step) {
        let now = self.get_local_time(index);
        self.event_count += 1;
        let (process, step_number) = (&mut self.processes[index], self.event_count);
        let call = process.calls.get_mut(&id).unwrap();
        let step = process.policy.advance_call(&mut call.call, &mut call.limits, now, input);
        call.step_number = step_number;
        if matches!(step, Step::Wait(wait) if wait.cause == Cause::Store) {
            call.store_wait_started_at.get_or_insert(now);
        } else {
            self.store_waits.extend(call.store_wait_started_at.take().map(|started_at| now - started_at));
        }
        let (workload, cost) = (process.workload.clone(), call.limits.cost());
        self.start_exchange(index);
        match step {
            Step::Attempt(attempt) => {
                let cost = (cost * workload.actual_percent / 100).into();
                let has_store_fault = self.processes[index].get_member().get_fault().is_some();
                self.attempts.push(Attempt { at: self.now, process: index, cost, has_store_fault });
                let report = (self.respond)(workload.route, &mut self.rng);
                self.schedule(self.latency_ms, index, Event::Report(id, attempt.number, report, now));
            }
            Step::Wait(wait) => self.schedule(wait.ms.into(), index, Event::Resume(id, step_number)),
            Step::End(ending) => {
                self.endings.push((self.now, index, ending.reason));
                let process = &mut self.processes[index];
                process.calls.remove(&id);
                process.workload.call_count = process.workload.call_count.saturating_sub(1);
                if process.workload.call_count == 0 {
                    let flush_ms = process.get_member().get_flush_wait(now);
                    self.schedule(flush_ms.into(), index, Event::Exit);
                } else {
                    let min_pause_ms = if ending.attempts == 0 { 10 } else { 0 };
                    let pause_ms = self.draw(workload.pause_ms).max(min_pause_ms);
                    self.schedule(pause_ms, index, Event::Start(id));
                }
            }
        }
    }

    fn start_exchange(&mut self, index: usize) {
        let now = self.get_local_time(index);
        let process = &mut self.processes[index];
        let notice = process.get_member().poll_notice(now);
        process.notices.extend(notice);
        if let Some(exchange) = process.get_member().poll_exchange(now) {
            self.send_request(index, exchange);
        }
    }

    fn send_request(&mut self, index: usize, exchange: u32) {
        let (now, store_now) = (self.get_local_time(index), self.store_clock + self.now);
        let process = &mut self.processes[index];
        if let Some(request) = process.get_member().poll_request(exchange, now, store_now) {
            assert_eq!(
                request.new.is_some(),
                request.expires_at.is_some_and(|expires_at| expires_at > store_now)
            );
            let (key, expected, new) =
                (request.key, request.expected.map(Vec::from), request.new.map(Vec::from));
            self.request_count += 1;
            let delay_ms = self.draw(self.store_latency_ms.clone());
            return self.schedule(delay_ms, index, Event::Request { exchange, key, expected, new });
        }
        process.policy.apply_shared_state(now);
        let waiting = process.calls.iter().filter(|(_, call)| call.store_wait_started_at.is_some());
        for event in waiting.map(|(id, call)| Event::Resume(*id, call.step_number)).collect::<Vec<_>>() {
            self.schedule(0, index, event);
        }
    }
}

#[track_caller]
pub fn assert_within(value: usize, range: std::ops::RangeInclusive<usize>) {
    assert!(range.contains(&value), "{value} is outside {range:?}");
}
