//! Concurrent executions of one request, with any of three credentials, on a store in which any swap may fail,
//! hang or be applied twice.

use std::collections::{BTreeMap, HashSet};

use yanagi::idempotency::durable::{Body, Contents, Stored};
use yanagi::idempotency::execution::{Execution, Finding, OnUnknown, Operation, Options, Resolution, Step};
use yanagi::idempotency::owner::{Owner, PendingSwap, Progress, Reply};
use yanagi::idempotency::{Answer, Retention, Status, check_function};
use yanagi::{Ending, NestedCalls, Reason, Rng, ScopeKind};

const LEASE_MS: u64 = 30;
const STORE_TIMEOUT_MS: u64 = 25;
const MAX_WORKERS: usize = 8;
/// Worker `n` stores the byte `n` as its result.
const RESULTS: [u8; MAX_WORKERS] = [0, 1, 2, 3, 4, 5, 6, 7];
/// The record key for each of the credentials. The last differs from the first in a header outside the key.
const RECORD_KEYS: [&[u8]; 3] = [b"a\nk", b"b\nk", b"a\nk"];
const FUNCTIONS: [&[u8]; 2] = [b"charge", b"refund"];

type Value = Option<Vec<u8>>;

struct Worker {
    execution: Execution,
    owner: Owner,
    options: Options,
    resolution: Option<Resolution>,
    contents: Contents<'static>,
    nested: NestedCalls,
    has_succeeded: bool,
    /// `LookUp` or `RunHandler`, while that is running.
    callback: Option<Step>,
    has_effect: bool,
    has_owned_record: bool,
}

#[derive(Clone)]
struct Swap {
    worker: usize,
    operation: Operation,
    key: Vec<u8>,
    expected: Value,
    new: Value,
    pending: PendingSwap,
    /// False once nobody waits for the reply. The store may still apply the swap.
    is_awaited: bool,
    /// Set once the store has applied it.
    reply: Option<Value>,
}

struct Model {
    rng: Rng,
    now: u64,
    /// Whether workers have credentials. If not, they share one record and no guard.
    has_guards: bool,
    /// Whether the only faults are errors, which no swap outlives, and leases do not expire.
    has_only_errors: bool,
    is_store_healthy: bool,
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    workers: Vec<Worker>,
    swaps: Vec<Swap>,
}

impl Model {
    fn new(seed: u64, has_only_errors: bool) -> Self {
        Self {
            rng: Rng::new(seed),
            now: 0,
            has_guards: seed % 2 == 1,
            has_only_errors,
            is_store_healthy: false,
            values: BTreeMap::new(),
            workers: Vec::new(),
            swaps: Vec::new(),
        }
    }

    fn get_record(&self, worker: usize) -> Option<Stored<'_>> {
        self.values.get(self.workers[worker].contents.key).map(|value| decode_record(value))
    }

    fn draw_index(&mut self, len: usize) -> usize {
        self.rng.next_u32() as usize % len
    }

    fn run_random_action(&mut self, outcomes: &mut HashSet<Step>) {
        match self.draw_index(16) {
            0 if self.workers.len() < MAX_WORKERS && !self.is_store_healthy => self.start_worker(),
            1 => self.now += self.draw_index(12) as u64,
            2..=7 if !self.workers.is_empty() => {
                let index = self.draw_index(self.workers.len());
                outcomes.insert(self.advance_caller(index));
            }
            8.. if !self.swaps.is_empty() => {
                let index = self.draw_index(self.swaps.len());
                let swap = self.swaps.swap_remove(index);
                self.advance_swap(swap);
            }
            _ => {}
        }
        for index in 0..self.workers.len() {
            let Worker { execution, .. } = &mut self.workers[index];
            execution.handle_timeout(self.now);
            let is_wait_bounded =
                execution.poll_timeout().is_some_and(|due| due <= self.now + STORE_TIMEOUT_MS);
            assert!(is_wait_bounded || !execution.is_waiting(), "worker {index} waits without a timeout");
            while let Some(operation) = self.workers[index].execution.poll_operation() {
                let Worker { execution, owner, contents, .. } = &mut self.workers[index];
                owner.set_effect(execution.effect());
                let progress = owner.start_operation(operation, *contents, self.now);
                self.handle_progress(index, operation, progress);
            }
        }
        assert!(self.workers.iter().filter(|worker| worker.has_effect).count() <= 1, "the effect ran twice");
    }

    fn start_worker(&mut self) {
        let lease_ms = if self.has_only_errors { 1_000_000 } else { LEASE_MS };
        let retention = Retention::new(None, Some(lease_ms), None).unwrap();
        let options = Options {
            on_unknown: [OnUnknown::Refuse, OnUnknown::LookUp][self.draw_index(2)],
            marks_effect: self.draw_index(2) == 0,
            is_protected: self.draw_index(4) == 0,
            in_transaction: false,
            renew_interval_ms: retention.renew_interval(),
            store_timeout_ms: STORE_TIMEOUT_MS,
        };
        let (index, kind) = (self.workers.len(), self.draw_index(10));
        let resolution = Resolution::from_number(kind as u32);
        let execution = match resolution {
            Some(resolution) => Execution::resolve(options, resolution, self.now),
            None => Execution::new(options, (kind == 2).then_some(5), self.now),
        };
        let caller = self.has_guards.then(|| self.draw_index(RECORD_KEYS.len()));
        let credentials = caller.filter(|_| resolution.is_none()).map(|caller| [caller as u8; 32]);
        let contents = Contents {
            scope: b"pay",
            key: RECORD_KEYS[caller.unwrap_or(0)],
            function: if self.has_guards { b"" } else { FUNCTIONS[usize::from(kind == 9)] },
            kind: Body::Bytes,
            body: &RESULTS[index..=index],
        };
        self.workers.push(Worker {
            execution,
            owner: Owner::new([index as u8; 16], [0; 32], retention).with_credentials(credentials),
            options,
            resolution,
            contents,
            nested: NestedCalls::new(),
            has_succeeded: false,
            callback: None,
            has_effect: false,
            has_owned_record: false,
        });
    }

    /// Handlers and lookups are truthful: they declare that nothing happened only if that is so.
    fn advance_caller(&mut self, index: usize) -> Step {
        let (choice, now, finding) = (self.draw_index(10), self.now, self.look_up_effect(index));
        let Worker { execution, callback, options, nested, has_effect, has_succeeded, .. } =
            &mut self.workers[index];
        match (*callback, choice) {
            (_, 0) => execution.handle_cancel(now),
            (Some(_), 1) if !self.has_only_errors => execution.stop_renewal(),
            (Some(_), 2 | 3) => {
                let rejection = Ending::new(Reason::CircuitOpen, 0);
                nested.handle_call_end(rejection, ScopeKind::Block);
                execution.handle_failure(!*has_effect && choice == 2, Some(rejection), *nested, now);
                *callback = None;
            }
            (Some(Step::LookUp), _) => {
                execution.handle_finding(finding, now);
                *callback = None;
            }
            (Some(_), 4) => {
                execution.handle_response(429, *nested, now);
                *callback = None;
            }
            // The effect is a protected write, which may still be in progress when the handler ends.
            (Some(_), _) if !*has_effect && (options.is_protected || choice < 8) => {
                nested.handle_write_start();
                if choice > 5 {
                    nested.handle_write_end(&Ending::new(Reason::Success, 1));
                }
                *has_effect = true;
            }
            (Some(_), _) if !*has_effect => *has_effect = execution.begin_effect().is_ok(),
            (Some(_), _) => {
                execution.handle_success(now);
                (*callback, *has_succeeded) = (None, true);
            }
            (None, _) => {
                let step = execution.poll_step();
                *callback = Some(step).filter(|step| matches!(step, Step::LookUp | Step::RunHandler));
                return step;
            }
        }
        Step::Wait
    }

    /// "Nothing happened" is only true if no other owner, earlier or later, can still act.
    fn look_up_effect(&self, index: usize) -> Finding {
        let is_owner = self.get_record(index).is_some_and(|stored| stored.record.owner[0] == index as u8);
        let may_act = |worker: &&Worker| worker.has_owned_record && !worker.execution.has_handler_ended();
        if self.workers.iter().any(|worker| worker.has_effect) {
            Finding::Happened
        } else if is_owner && self.workers.iter().filter(may_act).count() == 1 {
            Finding::Rerun
        } else {
            Finding::Refuse
        }
    }

    fn advance_swap(&mut self, mut swap: Swap) {
        let fault = match self.draw_index(20) {
            _ if self.is_store_healthy => usize::MAX,
            1..=3 if self.has_only_errors => 0,
            fault => fault,
        };
        if fault <= 1 && swap.is_awaited {
            self.workers[swap.worker].execution.handle_store_error(swap.operation, self.now);
            swap.is_awaited = false;
        }
        match (fault, swap.reply.clone()) {
            // The request or its reply is lost: with an error, or as a hang.
            (0 | 2, _) => {}
            // A duplicate that the store may apply at any later time.
            (3, None) => self.swaps.extend([Swap { is_awaited: false, ..swap.clone() }, swap]),
            (_, None) => {
                if fault == 4 {
                    self.apply_swap(&swap);
                }
                swap.reply = Some(self.apply_swap(&swap));
                self.swaps.extend(swap.is_awaited.then_some(swap));
            }
            (_, Some(actual)) if swap.is_awaited => {
                let reply =
                    if actual == swap.expected { Reply::Swapped } else { Reply::Conflict(actual.as_deref()) };
                let Worker { owner, contents, .. } = &mut self.workers[swap.worker];
                let progress = owner.handle_reply(swap.pending, reply, *contents, self.now).unwrap();
                self.handle_progress(swap.worker, swap.operation, progress);
            }
            (_, Some(_)) => {}
        }
    }

    fn apply_swap(&mut self, swap: &Swap) -> Value {
        let previous = self.values.get(&swap.key).cloned();
        if previous == swap.expected {
            let is_done =
                previous.as_ref().is_some_and(|value| decode_record(value).record.status == Status::Done);
            assert!(!is_done || swap.pending.guard_key().is_some(), "a finished result was overwritten");
            match &swap.new {
                Some(new) => self.values.insert(swap.key.clone(), new.clone()),
                None => self.values.remove(&swap.key),
            };
            self.workers[swap.worker].has_owned_record |= swap.new.is_some();
        }
        previous
    }

    fn handle_progress(&mut self, worker: usize, operation: Operation, progress: Progress) {
        match progress {
            Progress::Swap { expected, new, pending } => {
                let [expected, new] = [expected, new].map(|stored| stored.map(encode_record));
                let key = pending.guard_key().map_or(self.workers[worker].contents.key.to_vec(), Vec::from);
                self.swaps.push(Swap {
                    worker,
                    operation,
                    key,
                    expected,
                    new,
                    pending,
                    is_awaited: true,
                    reply: None,
                });
            }
            Progress::Answer(answer, stored) => {
                let stored_result = self.get_record(worker).map(|stored| stored.contents.body);
                let contents = self.workers[worker].contents;
                if answer == Answer::Replay {
                    assert_eq!(stored.map(|stored| stored.contents.body), stored_result);
                } else if (operation, answer) == (Operation::Complete, Answer::Accepted) {
                    assert_eq!(stored_result, Some(contents.body), "an accepted result is not stored");
                }
                // An operator who cannot rule out an effect cancels the release.
                let is_release = self.workers[worker].resolution == Some(Resolution::Release);
                if is_release && answer == Answer::Fresh && self.look_up_effect(worker) != Finding::Rerun {
                    self.workers[worker].execution.handle_cancel(self.now);
                }
                let stored_name = stored.map_or(&[][..], |stored| stored.contents.function);
                let answer = check_function(answer, stored_name, contents.function, FUNCTIONS);
                self.workers[worker].execution.handle_answer(operation, answer, self.now);
            }
        }
    }
}

fn decode_record(value: &[u8]) -> Stored<'_> {
    Stored::decode(value).unwrap()
}

fn encode_record(stored: Stored) -> Vec<u8> {
    let mut bytes = Vec::new();
    stored.encode(|chunk| bytes.extend(chunk));
    bytes
}

#[test]
fn no_effect_runs_twice_and_no_result_is_overwritten() {
    let mut outcomes = HashSet::new();
    for seed in 0..6000 {
        let mut model = Model::new(seed, false);
        let run_actions =
            std::panic::AssertUnwindSafe(|| (0..300).for_each(|_| model.run_random_action(&mut outcomes)));
        assert!(std::panic::catch_unwind(run_actions).is_ok(), "seed {seed}");
    }
    // There is one payload, and the store has no capacity limit.
    let unreached = Vec::from_iter(Step::ALL.iter().filter(|step| !outcomes.contains(step)));
    assert_eq!(unreached, [&Step::Mismatch, &Step::Full]);
}

#[test]
fn every_result_and_rollback_is_written_once_the_store_recovers() {
    for seed in 0..1000 {
        let mut model = Model::new(seed, true);
        (0..300).for_each(|_| model.run_random_action(&mut HashSet::new()));
        model.is_store_healthy = true;
        let is_active = |worker: &Worker| {
            !worker.execution.has_handler_ended() || worker.execution.poll_timeout().is_some()
        };
        while !model.swaps.is_empty() || model.workers.iter().any(is_active) {
            model.run_random_action(&mut HashSet::new());
        }
        for (index, worker) in model.workers.iter().enumerate() {
            let record = model.get_record(index);
            // A resolution reports its failure to the operator instead.
            let is_resolution =
                |stored: Stored| model.workers[usize::from(stored.record.owner[0])].resolution.is_some();
            let is_running = record
                .is_some_and(|stored| stored.record.status == Status::Running && !is_resolution(stored));
            assert!(!is_running, "seed {seed}: a record was left running");
            let result = record.map(|stored| stored.contents.body);
            assert!(
                !worker.has_succeeded || result == Some(worker.contents.body),
                "seed {seed}: a result was lost"
            );
        }
        let has_record = RECORD_KEYS.iter().any(|key| model.values.contains_key(*key));
        assert!(has_record || model.values.is_empty(), "seed {seed}: a guard outlived its record");
    }
}
