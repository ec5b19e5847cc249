use yanagi::components::{HeapAttachments, Permit};
use yanagi::fleet::{Identity, Member, Members};
use yanagi::http::{Request, Response};
use yanagi::{Call, CallOptions, Cause, Config, Event, Hedges, Outcome, Policy, Report, State, Step};

use super::interface::{AttemptResult, Client, ClientStep};

/// A yanagi policy, driven the same way as in the HTTP clients.
pub(crate) struct PolicyClient<'a> {
    policy: Policy<&'a Config, HeapAttachments<Members<Box<Member>>>>,
    request: Request,
}

impl<'a> PolicyClient<'a> {
    /// With a `store_timeout`, it shares its policy.
    pub fn new(config: &'a Config, method: &str, store_timeout: Option<u32>, seed: u64) -> Self {
        let member =
            store_timeout.map(|ms| Box::new(Member::new(*config, Identity::new("fleet"), ms, !seed)));
        let gate = member.map(|policy| Members { policy, key: None });
        let policy = Policy::new(config, seed).attach(HeapAttachments::with_gate(Vec::new(), gate));
        Self { policy, request: Request::new(config, method, false) }
    }
}

/// Classifies `result` for `request` under `config`.
pub(crate) fn classify_result(config: &Config, request: &Request, result: AttemptResult) -> Report {
    match result {
        AttemptResult::Success => Report::new(Outcome::Success),
        AttemptResult::Refused => Report::new(Outcome::Transient),
        AttemptResult::TimedOut => Report::new(Outcome::Ambiguous).timed_out(true),
        AttemptResult::Error { status, hint, spent } => {
            request.classify(config, &Response { status, ..Response::default() }, 0).hint(hint).spent(spent)
        }
    }
}

impl Client for PolicyClient<'_> {
    type Call = Call<Hedges>;

    fn start_call(&mut self, call: &mut Self::Call, deadline: u32, now: u64) -> ClientStep {
        let options = CallOptions::new()
            .idempotent(self.request.idempotent)
            .guarded(true)
            .asynchronous(true)
            .deadline(deadline);
        to_client_step(self.policy.start(call, options, now), call)
    }

    fn report_attempt(
        &mut self,
        call: &mut Self::Call,
        attempt: u32,
        result: AttemptResult,
        now: u64,
    ) -> ClientStep {
        let report = classify_result(self.policy.config(), &self.request, result);
        to_client_step(self.policy.report(call, attempt, report, now), call)
    }

    fn resume_call(&mut self, call: &mut Self::Call, now: u64) -> ClientStep {
        to_client_step(self.policy.resume(call, now), call)
    }

    fn get_breaker_state(&self, now: u64) -> State {
        self.policy.state(now)
    }

    fn get_member(&mut self) -> Option<&mut Member> {
        Some(&mut self.policy.get_gate()?.policy)
    }

    fn apply_shared_state(&mut self, now: u64) {
        self.policy.apply_shared_state(now);
    }

    fn poll_wake(&mut self) -> Option<Permit> {
        loop {
            if let Event::Wake(permit) = self.policy.take_event()? {
                return Some(permit);
            }
        }
    }
}

fn to_client_step(step: Step, call: &Call<Hedges>) -> ClientStep {
    match step {
        Step::Attempt(attempt) => ClientStep::Attempt {
            number: attempt.number,
            timeout: attempt.timeout_ms,
            hedge_after: attempt.hedge_after_ms,
        },
        Step::Wait(wait) if wait.cause == Cause::Store => ClientStep::WaitForStore { ms: wait.ms },
        Step::Wait(wait) => {
            ClientStep::Wait { ms: wait.ms, queued: (wait.cause == Cause::Queue).then(|| call.permit()) }
        }
        Step::End(ending) => ClientStep::End(ending),
    }
}
