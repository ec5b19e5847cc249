//! Runs inputs through the step loop, and formats its outputs.

use yanagi::components::{Charge, Endpoint, HeapAttachments, Permit};
use yanagi::{
    Attempt, Call, CallLimits, Cause, Config, Ending, Event, Hedges, Policy, Settings, Step, UNLIMITED,
};

use crate::scenario::{Input, Scenario};

pub const CALLS: usize = 16;

pub struct Replay {
    policy: Policy<Config, HeapAttachments>,
    endpoints: Vec<Endpoint>,
    calls: [Call<Option<Hedges>>; CALLS],
    limits: [CallLimits; CALLS],
    /// The charge of each call's latest attempt.
    charges: [Option<Charge>; CALLS],
    queued: [Option<Permit>; CALLS],
}

/// The output of one input.
pub struct Output {
    pub step: Option<Step>,
    pub woken: Vec<usize>,
    pub text: String,
}

pub fn parse_config(json: &str) -> Config {
    *Settings::from_json(json).unwrap_or_else(|error| panic!("{json}: {error}")).config()
}

impl Replay {
    pub fn new(scenario: &Scenario) -> Self {
        Self::from_config(parse_config(&scenario.policy), scenario.seed, scenario.endpoints.clone())
    }

    fn from_config(config: Config, seed: u64, endpoints: Vec<Endpoint>) -> Self {
        let policy = Policy::new(config, seed).attach(HeapAttachments::with_endpoints(endpoints.clone()));
        Self {
            policy,
            endpoints,
            calls: Default::default(),
            limits: [CallLimits::DEFAULT; CALLS],
            charges: [None; CALLS],
            queued: [None; CALLS],
        }
    }

    pub fn apply_input(&mut self, input: &Input, now: u64) -> Output {
        let stepped = self.apply_call_input(input, now);
        let mut text = match stepped {
            Some((call, step)) => {
                let queued = matches!(step, Step::Wait(wait) if wait.cause == Cause::Queue);
                self.queued[call] = queued.then(|| self.calls[call].permit());
                if matches!(step, Step::Attempt(_)) {
                    self.charges[call] = Some(Charge { cost: self.limits[call].cost(), charged_at: now });
                }
                format_step(&step)
            }
            None => self.apply_policy_input(input, now).into(),
        };
        let mut woken = Vec::new();
        while let Some(event) = self.policy.take_event() {
            text += &match event {
                Event::Breaker { from, to } => format!(" | breaker {} {}", from.name(), to.name()),
                Event::Wake(permit) => {
                    let call = self.queued.iter().position(|queued| *queued == Some(permit));
                    woken.extend(call);
                    format!(" | wake {}", call.map_or("?".into(), |call| call.to_string()))
                }
                _ => panic!("unknown event {event:?}"),
            };
        }
        Output { step: stepped.map(|(_, step)| step), woken, text }
    }

    fn apply_call_input(&mut self, input: &Input, now: u64) -> Option<(usize, Step)> {
        let index = match *input {
            Input::Start { call, overlap, limits, .. } => {
                (self.calls[call], self.limits[call]) = (Call::with(overlap.then(Hedges::new)), limits);
                call
            }
            Input::Report { call, .. } | Input::Resume(call) | Input::Cancel(call) => call,
            _ => return None,
        };
        let (call, limits) = (&mut self.calls[index], &mut self.limits[index]);
        let step = self.policy.advance_call(call, limits, now, |policy, call| match *input {
            Input::Start { options, .. } => policy.start(call, options, now),
            Input::Report { attempt, report, .. } => policy.report(call, attempt, report, now),
            Input::Resume(_) => policy.resume(call, now),
            _ => policy.cancel(call, now),
        });
        Some((index, step))
    }

    fn apply_policy_input(&mut self, input: &Input, mut now: u64) -> &'static str {
        match input {
            Input::Release(call) => {
                let permit = self.calls[*call].permit();
                self.policy
                    .with_limit_key(self.limits[*call].key(), now, |policy| policy.release_permit(permit));
            }
            Input::Correct { call, cost } => {
                let charge = self.charges[*call].as_mut().expect("the call has started an attempt");
                self.policy.correct_cost(self.limits[*call].key(), *charge, *cost, now);
                charge.cost = *cost;
            }
            Input::Open => self.policy.open(),
            Input::Reset => self.policy.reset(),
            Input::Probe { endpoint, healthy } => self.policy.record_probe(*endpoint, *healthy, now),
            Input::Reconfigure(json) => _ = self.policy.reconfigure(parse_config(json), now).unwrap(),
            Input::Restart(elapsed) => {
                let mut snapshot = [0; Policy::SNAPSHOT_LEN];
                assert_eq!(self.policy.snapshot(now, &mut snapshot), Ok(snapshot.len()));
                (*self, now) = (Self::from_config(*self.policy.config(), 0, self.endpoints.clone()), 0);
                self.policy.restore(&snapshot, *elapsed, now).unwrap();
            }
            _ => {}
        }
        self.policy.state(now).name()
    }
}

pub fn format_step(step: &Step) -> String {
    match step {
        Step::Attempt(attempt) => format_attempt(attempt),
        Step::Wait(wait) => format!("wait {} {}", format_ms(wait.ms), wait.cause.name()),
        Step::End(ending) => format_ending(ending),
    }
}

pub fn format_attempt(attempt: &Attempt) -> String {
    let extras = format_optional("endpoint", attempt.endpoint.map(u32::from))
        + &format_optional("hedge", attempt.hedge_after_ms);
    format!("attempt {} {}{extras}", attempt.number, format_ms(attempt.timeout_ms))
}

pub fn format_ending(ending: &Ending) -> String {
    let flags = format_flag("spent", ending.spent) + &format_flag("unknown", ending.unknown);
    format!(
        "end {} {}{}{flags}",
        ending.reason.name(),
        ending.attempts,
        format_optional("retry_after", ending.retry_after_ms)
    )
}

fn format_ms(ms: u32) -> String {
    if ms == UNLIMITED { "unlimited".into() } else { ms.to_string() }
}

pub(crate) fn format_optional(key: &str, value: Option<u32>) -> String {
    value.map_or(String::new(), |value| format!(" {key}={value}"))
}

pub(crate) fn format_flag(name: &str, on: bool) -> String {
    if on { format!(" {name}") } else { String::new() }
}
