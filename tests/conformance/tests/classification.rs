//! The classification scenarios, replayed on the core by a minimal host.

use serde::Deserialize;
use serde_json::{Value, json};
use yanagi::components::HeapAttachments;
use yanagi::{
    Call, CallOptions, Config, Ending, FinishedAttempt, NestedCalls, Outcome, Policy, Reason, ResultKind,
    ScopeKind, Step,
};
use yanagi_conformance::replay::parse_config;

#[derive(Deserialize)]
struct Scenario {
    name: String,
    call: CallScript,
    expected: Expected,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    reason: String,
    attempts: u32,
    spent: bool,
    unknown: bool,
    opens_breaker: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CallScript {
    policy: serde_json::Map<String, Value>,
    rejects: Option<String>,
    idempotent: bool,
    listed: Value,
    classify: Option<String>,
    attempts: Vec<Vec<AttemptStep>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum AttemptStep {
    Raise,
    Hang,
    Overrun,
    Propagate(CallScript),
    Wrap(CallScript),
    Catch(CallScript),
}

#[derive(Default)]
struct Host {
    now: u64,
    /// One for each attempt in progress, outermost first.
    scopes: Vec<NestedCalls>,
}

impl Host {
    fn create_policy(&self, script: &CallScript) -> Policy<Config, HeapAttachments> {
        let config = parse_config(&json!(script.policy).to_string());
        let mut policy = Policy::new(config, 1).attach(HeapAttachments::default());
        match script.rejects.as_deref() {
            Some("circuit_open") => policy.open(),
            Some(_) => drop(policy.start(&mut Call::new(), CallOptions::new(), self.now)),
            None => {}
        }
        policy
    }

    /// Returns the call's ending, the kind of its result for an outer attempt, and whether its breaker opened.
    fn run_call(&mut self, script: &CallScript) -> (Ending, ResultKind, bool) {
        let (mut policy, mut call) = (self.create_policy(script), Call::new());
        let mut step = policy.start(&mut call, CallOptions::new().idempotent(script.idempotent), self.now);
        let mut kind = ResultKind::NestedRejection;
        let ending = loop {
            step = match step {
                Step::Attempt(attempt) => {
                    let steps = &script.attempts[script.attempts.len().min(attempt.number as usize) - 1];
                    let deadline = self.now + u64::from(attempt.timeout_ms);
                    self.scopes.push(NestedCalls::new());
                    let (mut finished, is_timeout) = self.run_steps(steps, deadline);
                    finished.nested_calls = self.scopes.pop().unwrap();
                    (finished.listed, finished.expired) = (!script.listed.is_null(), self.now >= deadline);
                    finished.listed_broadly = script.listed == "broadly";
                    let outcome = script.classify.as_deref().filter(|_| finished.kind != ResultKind::Value);
                    finished.classifier_report = outcome.map(|name| Outcome::from_name(name).unwrap().into());
                    kind = if is_timeout { ResultKind::NestedTimeout } else { finished.kind };
                    policy.report(&mut call, attempt.number, finished.classify(), self.now)
                }
                Step::Wait(wait) => {
                    self.now += u64::from(wait.ms);
                    policy.resume(&mut call, self.now)
                }
                Step::End(ending) => break ending,
            };
        };
        let mut scopes = self.scopes.iter_mut().rev();
        scopes.try_fold(ending, |ending, scope| scope.handle_call_end(ending, ScopeKind::Attempt));
        (ending, kind, policy.attachments().counters.breaker_openings > 0)
    }

    /// Returns the attempt's result, and whether the host interrupted it.
    fn run_steps(&mut self, steps: &[AttemptStep], deadline: u64) -> (FinishedAttempt, bool) {
        let mut finished = FinishedAttempt::new(ResultKind::Error);
        for step in steps {
            match step {
                AttemptStep::Raise => return (finished, false),
                AttemptStep::Hang => {
                    self.now = deadline;
                    return (finished, true);
                }
                AttemptStep::Overrun => self.now = deadline,
                AttemptStep::Catch(nested) => drop(self.run_call(nested)),
                AttemptStep::Propagate(nested) | AttemptStep::Wrap(nested) => {
                    let (ending, kind, _) = self.run_call(nested);
                    if ending.reason != Reason::Success {
                        finished.cause = Some(ending);
                        if matches!(step, AttemptStep::Propagate(_)) {
                            finished.kind = kind;
                        }
                        return (finished, false);
                    }
                }
            }
        }
        (FinishedAttempt::new(ResultKind::Value), false)
    }
}

#[test]
fn every_scenario_has_its_expected_ending() {
    let scenarios: Vec<Scenario> =
        serde_json::from_str(include_str!("../classification/scenarios.json")).unwrap();
    assert!(scenarios.len() > 20);
    for Scenario { name, mut call, expected } in scenarios {
        let (Ending { reason, attempts, spent, unknown, .. }, ..) = Host::default().run_call(&call);
        call.policy.insert("breaker".into(), json!({"consecutive_failures": 1}));
        let (.., opens_breaker) = Host::default().run_call(&call);
        let actual = Expected { reason: reason.name().into(), attempts, spent, unknown, opens_breaker };
        assert_eq!(actual, expected, "{name}");
    }
}

#[test]
fn single_use_request_is_retried_only_if_it_was_not_sent() {
    let is_last = |outcome: Outcome| {
        let mut attempt = FinishedAttempt::new(ResultKind::Error);
        (attempt.single_use, attempt.classifier_report) = (true, Some(outcome.into()));
        attempt.classify().last
    };
    assert_eq!(
        [Outcome::Transient, Outcome::Ambiguous, Outcome::Throttled].map(is_last),
        [false, true, true]
    );
}
