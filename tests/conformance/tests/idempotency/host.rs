//! A minimal host: a scripted durable store, a virtual clock and the store side of an execution.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;
use yanagi::idempotency::durable::{self, Body, Contents, Stored};
use yanagi::idempotency::execution::{Execution, Operation, Step};
use yanagi::idempotency::owner::{Owner, Progress, Reply};
use yanagi::idempotency::{Answer, Retention, check_function};
use yanagi::{Ending, NestedCalls, Reason, ScopeKind};

const SCOPE: &[u8] = b"conformance";

pub fn parse_scenarios(json: &str) -> Vec<Value> {
    let scenarios: Vec<Value> = serde_json::from_str(json).unwrap();
    assert!(!scenarios.is_empty());
    scenarios
}

/// The elements of a list that may be absent.
pub fn get_list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Asserts that `actual` has every field of `expected`, recursively. An absent field equals `null`.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: &Value, context: &str) {
    match expected.as_object() {
        Some(fields) => {
            for (name, field) in fields {
                assert_fields(&actual[name], field, &format!("{context}: {name}"));
            }
        }
        None => assert_eq!(actual, expected, "{context}"),
    }
}

/// Records the protected call with this `name` in `nested`, and returns its ending.
pub fn record_call(nested: &mut NestedCalls, name: &str) -> Ending {
    let mut ending = match name {
        "read_succeeded" | "write_succeeded" => Ending::new(Reason::Success, 1),
        "write_rejected" => Ending::new(Reason::CircuitOpen, 0),
        "write_refused" => Ending::new(Reason::Attempts, 1),
        "write_unlisted" => Ending::new(Reason::Permanent, 1),
        "nested_unknown" => Ending::new(Reason::OutcomeUnknown, 1),
        _ => panic!("unknown call {name}"),
    };
    ending.unknown = ending.reason == Reason::OutcomeUnknown;
    if name != "read_succeeded" {
        nested.handle_write_start();
        nested.handle_write_end(&ending);
    }
    nested.handle_call_end(ending, ScopeKind::Block);
    ending
}

#[derive(Default)]
pub struct Store {
    pub values: HashMap<String, Vec<u8>>,
    pub faults: VecDeque<String>,
    pub swap_count: u64,
    pub now: u64,
    owner_count: u8,
}

impl Store {
    /// Returns the previous value.
    fn swap_value(
        &mut self,
        key: &str,
        expected: &Option<Vec<u8>>,
        new: &Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let actual = self.values.get(key).cloned();
        match new {
            _ if actual != *expected => None,
            Some(new) => self.values.insert(key.into(), new.clone()),
            None => self.values.remove(key),
        };
        actual
    }
}

pub struct Host<'a> {
    pub store: &'a mut Store,
    pub execution: Execution,
    /// The result to store, or the one that was replayed.
    pub result: (Body, Vec<u8>),
    /// The handler's name, and the names of the scope's functions.
    pub function: (&'a str, Vec<&'a str>),
    pub owner: Owner,
    key: String,
}

impl<'a> Host<'a> {
    pub fn new(
        store: &'a mut Store,
        execution: Execution,
        key: &str,
        payload: &[u8],
        retention: Retention,
    ) -> Self {
        store.owner_count += 1;
        let owner = Owner::new([store.owner_count; 16], durable::compute_fingerprint(payload), retention);
        Self {
            store,
            execution,
            result: (Body::Empty, Vec::new()),
            function: ("", Vec::new()),
            key: key.into(),
            owner,
        }
    }

    pub fn wait_for_step(&mut self) -> Step {
        self.run_operations();
        // A handler's only timer is its renewal. Any other is a retry of a write.
        while self.execution.has_handler_ended() && self.execution.poll_timeout().is_some() {
            self.advance_to_timeout();
            self.run_operations();
        }
        self.execution.poll_step()
    }

    pub fn advance_to_timeout(&mut self) {
        self.store.now = self.execution.poll_timeout().expect("the execution has no timer");
        self.execution.handle_timeout(self.store.now);
    }

    pub fn run_operations(&mut self) {
        while let Some(operation) = self.execution.poll_operation() {
            match self.run_operation(operation) {
                Some(answer) => self.execution.handle_answer(operation, answer, self.store.now),
                None => self.execution.handle_store_error(operation, self.store.now),
            }
        }
    }

    fn run_operation(&mut self, operation: Operation) -> Option<Answer> {
        let (key, (kind, body)) = (self.key.clone(), self.result.clone());
        let contents = Contents {
            scope: SCOPE,
            key: key.as_bytes(),
            function: self.function.0.as_bytes(),
            kind,
            body: &body,
        };
        self.owner.set_effect(self.execution.effect());
        let mut progress = self.owner.start_operation(operation, contents, self.store.now);
        let mut actual;
        loop {
            let (expected, new, pending) = match progress {
                Progress::Swap { expected, new, pending } => {
                    (expected.map(encode_record), new.map(encode_record), pending)
                }
                Progress::Answer(answer, stored) => {
                    if let (Answer::Replay, Some(Stored { contents, .. })) = (answer, stored) {
                        self.result = (contents.kind, contents.body.into());
                    }
                    let stored_name = stored.map_or(&[][..], |stored| stored.contents.function);
                    return Some(check_function(answer, stored_name, contents.function, &self.function.1));
                }
            };
            let store_key = pending.guard_key().map_or(key.clone(), |guard_key| format!("{guard_key:?}"));
            actual = self.send_swap(&store_key, &expected, &new).ok()?;
            let reply = if actual == expected { Reply::Swapped } else { Reply::Conflict(actual.as_deref()) };
            progress = self.owner.handle_reply(pending, reply, contents, self.store.now).unwrap();
        }
    }

    fn send_swap(
        &mut self,
        key: &str,
        expected: &Option<Vec<u8>>,
        new: &Option<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>, String> {
        self.store.swap_count += 1;
        let fault = self.store.faults.pop_front().unwrap_or("ok".into());
        match fault.as_str() {
            "ok" => {}
            "fail" => return Err(fault),
            "dropped" => return Ok(expected.clone()),
            "late" => self.advance_to_timeout(),
            "twice" => drop(self.store.swap_value(key, expected, new)),
            "lost_reply" => {
                self.store.swap_value(key, expected, new);
                return Err(fault);
            }
            _ => panic!("unknown fault {fault}"),
        }
        Ok(self.store.swap_value(key, expected, new))
    }
}

fn encode_record(stored: Stored) -> Vec<u8> {
    let mut bytes = Vec::new();
    stored.encode(|chunk| bytes.extend(chunk));
    bytes
}
