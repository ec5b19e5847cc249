//! The service: a FIFO queue processed at a fixed rate. It cannot detect cancellation, so it also serves
//! requests whose callers have timed out.

use std::collections::VecDeque;

use yanagi::Rng;

use super::event_queue::{AttemptId, Event, EventQueue, MILLISECOND};
use crate::client::{AttemptResult, sample_uniform};
use crate::scenario::{Fault, FaultKind, Scenario};

pub(super) struct Server<'a> {
    faults: &'a [Fault],
    latency: u64,
    /// The processing time in nanoseconds for serving a request, and for rejecting one.
    cost: u64,
    rejection_cost: u64,
    rejection: AttemptResult,
    queue_capacity: usize,
    /// Queued requests and their latencies. While it is not empty, an [`Event::Serve`] is scheduled.
    queue: VecDeque<(AttemptId, u64)>,
    busy_until: u64,
    rng: Rng,
}

impl<'a> Server<'a> {
    pub fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let capacity = scenario.service.capacity;
        let cost = capacity.map_or(0.0, |it| 1e9 / it.per_second);
        let status = capacity.map_or(0, |it| it.rejection_status);
        Self {
            faults: &scenario.faults,
            latency: scenario.service.latency * MILLISECOND,
            cost: cost as u64,
            rejection_cost: capacity.map_or(0.0, |it| it.rejection_cost * cost) as u64,
            rejection: AttemptResult::Error { status, hint: 0, spent: false },
            queue_capacity: capacity
                .map_or(usize::MAX, |it| (it.per_second * it.queue as f64 / 1000.0) as usize),
            queue: VecDeque::new(),
            busy_until: 0,
            rng: Rng::new(seed),
        }
    }

    pub fn get_queue_len(&self) -> usize {
        self.queue.len()
    }

    pub fn receive_request(&mut self, attempt: AttemptId, event_queue: &mut EventQueue) {
        let latency = match self.select_fault(event_queue.now_ms()) {
            Some(FaultKind::ErrorResponse { status, hint }) => {
                return self.send_response(
                    attempt,
                    AttemptResult::Error { status, hint, spent: false },
                    event_queue,
                );
            }
            Some(FaultKind::Refuse) => {
                return self.send_response(attempt, AttemptResult::Refused, event_queue);
            }
            Some(FaultKind::Hang) => return,
            Some(FaultKind::Slow { latency }) => latency * MILLISECOND,
            Some(FaultKind::Stall) | None => self.latency,
        };
        let must_wait = !self.queue.is_empty() || self.get_next_idle_time(event_queue) > event_queue.now;
        if must_wait && self.queue.len() >= self.queue_capacity {
            return self.reject_request(attempt, event_queue);
        }
        self.queue.push_back((attempt, latency));
        if self.queue.len() == 1 {
            self.serve_queue(event_queue);
        }
    }

    pub fn serve_queue(&mut self, event_queue: &mut EventQueue) {
        while let Some(&(attempt, latency)) = self.queue.front() {
            let free_at = self.get_next_idle_time(event_queue);
            if free_at > event_queue.now {
                return event_queue.schedule_at(free_at, Event::Serve);
            }
            self.queue.pop_front();
            self.busy_until = event_queue.now + self.cost;
            event_queue.schedule_at(
                event_queue.now + latency,
                Event::AttemptCompleted(attempt, AttemptResult::Success),
            );
        }
    }

    /// Rejections are processed before queued requests. They cost nothing during a stall, and their backlog
    /// is capped at one full queue, so that their load ends soon after the overload does.
    fn reject_request(&mut self, attempt: AttemptId, event_queue: &mut EventQueue) {
        if self.get_stall_end(event_queue.now_ms()).is_none() {
            let max_busy_until = event_queue.now + self.cost * (self.queue_capacity as u64 + 1);
            self.busy_until = max_busy_until.min(self.busy_until.max(event_queue.now) + self.rejection_cost);
        }
        self.send_response(attempt, self.rejection, event_queue);
    }

    fn send_response(&self, attempt: AttemptId, result: AttemptResult, event_queue: &mut EventQueue) {
        event_queue.schedule_at(event_queue.now + self.latency, Event::AttemptCompleted(attempt, result));
    }

    /// Returns the first fault that affects a request arriving at `now_ms`.
    fn select_fault(&mut self, now_ms: u64) -> Option<FaultKind> {
        (self.faults.iter())
            .filter(|fault| fault.kind != FaultKind::Stall && fault.get_active_end(now_ms).is_some())
            .find(|fault| sample_uniform(&mut self.rng) < fault.share)
            .map(|fault| fault.kind)
    }

    fn get_stall_end(&self, now_ms: u64) -> Option<u64> {
        let stalls = self.faults.iter().filter(|fault| fault.kind == FaultKind::Stall);
        stalls.filter_map(|fault| fault.get_active_end(now_ms)).max()
    }

    fn get_next_idle_time(&self, event_queue: &EventQueue) -> u64 {
        self.busy_until.max(self.get_stall_end(event_queue.now_ms()).unwrap_or(0).saturating_mul(MILLISECOND))
    }
}
