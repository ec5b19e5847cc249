//! Executes the steps of each call.

use yanagi::http::{
    Request, compute_forwarded_timeout, compute_retry_after_seconds, is_retryable_status,
    select_rejection_status,
};
use yanagi::{Ending, Reason, UNLIMITED};

use super::Simulation;
use super::active_call::{ActiveCall, Caller};
use super::event_queue::{AttemptId, CallId, Event, SentAttempt};
use crate::client::{AttemptResult, Client, ClientStep};

const BAD_GATEWAY: u16 = 502;

impl<C: Client> Simulation<'_, '_, C> {
    pub(super) fn start_call(
        &mut self,
        client: usize,
        layer: u32,
        caller: Caller,
        measured: bool,
        deadline: u32,
    ) {
        let mut state = C::Call::default();
        let next = self.clients[client].start_call(&mut state, deadline, self.event_queue.now_ms());
        let (in_flight, queued, last_result) = (Vec::new(), None, None);
        let id = self.calls.insert(ActiveCall {
            state,
            client,
            layer,
            caller,
            measured,
            step: 0,
            queued,
            in_flight,
            last_result,
        });
        self.execute_step(id, next);
    }

    pub(super) fn deliver_attempt(&mut self, sent: SentAttempt) {
        if sent.layer == self.layers {
            self.recorder.record_attempt(self.event_queue.now_ms(), sent.measured);
            return self.server.receive_request(sent.attempt, &mut self.event_queue);
        }
        let deadline = compute_forwarded_timeout(sent.timeout).filter(|_| self.scenario.chain.deadlines);
        let client = (self.scenario.clients.count + sent.layer - 1) as usize;
        self.start_call(
            client,
            sent.layer,
            Caller::Outer(sent.attempt),
            sent.measured,
            deadline.unwrap_or(UNLIMITED),
        );
    }

    /// An attempt has both a response event and a timeout event. The later one is ignored.
    pub(super) fn complete_attempt(&mut self, attempt: AttemptId, result: AttemptResult) {
        let Some(call) = self.calls.get_mut(attempt.call) else { return };
        let Some(index) = call.in_flight.iter().position(|number| *number == attempt.number) else { return };
        call.in_flight.swap_remove(index);
        call.last_result = Some(result);
        let next = self.clients[call.client].report_attempt(
            &mut call.state,
            attempt.number,
            result,
            self.event_queue.now_ms(),
        );
        self.execute_step(attempt.call, next);
    }

    pub(super) fn resume_call(&mut self, id: CallId, step: u32) {
        let Some(call) = self.calls.get_mut(id).filter(|call| call.step == step) else { return };
        if let Some(permit) = call.queued.take() {
            self.queued.remove(&(call.client, permit));
        }
        let next = self.clients[call.client].resume_call(&mut call.state, self.event_queue.now_ms());
        self.execute_step(id, next);
    }

    fn execute_step(&mut self, id: CallId, next: ClientStep) {
        let call = &mut self.calls[id];
        call.step = call.step.wrapping_add(1);
        let (client, resume) = (call.client, Event::Resume { call: id, step: call.step });
        match next {
            ClientStep::Attempt { number, timeout, hedge_after } => {
                call.in_flight.push(number);
                let attempt = AttemptId { call: id, number };
                let sent = SentAttempt { attempt, layer: call.layer + 1, timeout, measured: call.measured };
                self.event_queue.schedule_after_ms(0, Event::Deliver(sent));
                self.event_queue
                    .schedule_after_ms(timeout, Event::AttemptCompleted(attempt, AttemptResult::TimedOut));
                self.event_queue.schedule_after_ms(hedge_after.unwrap_or(UNLIMITED), resume);
            }
            ClientStep::Wait { ms, queued } => {
                call.queued = queued;
                self.queued.extend(queued.map(|permit| ((client, permit), id)));
                self.event_queue.schedule_after_ms(ms, resume);
            }
            ClientStep::WaitForStore { ms } => {
                self.store.waiters.entry(client).or_default().push((id, call.step));
                self.event_queue.schedule_after_ms(ms, resume);
            }
            ClientStep::End(ending) => self.end_call(id, &ending),
        }
        self.start_exchange(client);
        while let Some(permit) = self.clients[client].poll_wake() {
            if let Some(&call) = self.queued.get(&(client, permit)) {
                self.event_queue.schedule_after_ms(0, Event::Resume { call, step: self.calls[call].step });
            }
        }
    }

    fn end_call(&mut self, id: CallId, ending: &Ending) {
        let Some(call) = self.calls.remove(id) else { return };
        match call.caller {
            Caller::User { started } => {
                if self.scenario.clients.one_call {
                    self.ended_clients.push_back(call.client);
                }
                self.recorder.record_ending(started, self.event_queue.now_ms(), ending)
            }
            Caller::Outer(attempt) => {
                let result = self.build_response(ending, call.last_result);
                self.event_queue.schedule_after_ms(0, Event::AttemptCompleted(attempt, result));
            }
        }
    }

    /// Builds a layer's response to the outer layer: the last error that it received, or the server
    /// middleware's rejection if it made no attempt.
    fn build_response(&self, ending: &Ending, last_result: Option<AttemptResult>) -> AttemptResult {
        let idempotent = self.scenario.clients.idempotent;
        let request = Request { idempotent, keyed: false, needs_key: false, read_only: idempotent };
        let (status, hint) = match last_result {
            _ if ending.reason == Reason::Success => return AttemptResult::Success,
            Some(AttemptResult::Error { status, hint, .. }) => (status, hint),
            Some(_) => (BAD_GATEWAY, 0),
            None => (
                select_rejection_status(ending, &request),
                compute_retry_after_seconds(ending).saturating_mul(1000),
            ),
        };
        AttemptResult::Error {
            status,
            hint,
            spent: ending.spent && self.scenario.chain.spent_mark && is_retryable_status(status),
        }
    }
}
