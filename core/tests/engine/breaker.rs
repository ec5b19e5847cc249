use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use yanagi::{Breaker, Config, Event, Outcome, Rng, State, Ticket};

use crate::support::{create_seeded_config, parse_config};

const PROBE_LEASE: u64 = 200;

fn create_sensitive_config(probes: usize) -> Config {
    parse_config(&format!(
        r#"{{"timeout":{{"attempt":"1s"}},"breaker":{{"consecutive_failures":2,"open":"100ms",
            "open_cap":"200ms","jitter":false,"probes":{probes},"successes_to_close":2}}}}"#
    ))
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Ask,
    Answer(usize, Outcome),
    Pass(u64),
}

/// A model of a breaker and its callers, any of which may report late or never.
#[derive(Clone)]
struct Model {
    config: Config,
    breaker: Breaker,
    out: Vec<(Ticket, u32)>,
    changes: u32,
    now: u64,
}

impl Model {
    fn new(probes: usize) -> Self {
        Self {
            config: create_sensitive_config(probes),
            breaker: Breaker::new(),
            out: Vec::new(),
            changes: 0,
            now: 0,
        }
    }

    /// Applies an action, and checks the breaker's invariants.
    fn apply_action(&mut self, next: Action) {
        let before = self.breaker.clone();
        match next {
            Action::Pass(ms) => self.now += ms,
            Action::Ask => {
                let admitted = self.breaker.admit(&self.config, self.now);
                self.count_change();
                self.out.extend(admitted.map(|ticket| (ticket, self.changes)));
                match before.state(self.now) {
                    State::Closed => assert!(admitted.is_ok()),
                    State::Open => assert!(admitted.is_err_and(|wait| (1..=200).contains(&wait))),
                    State::HalfOpen => assert!(self.count_active_probes() <= self.config.probes() as usize),
                }
            }
            Action::Answer(caller, outcome) if caller < self.out.len() => {
                let (ticket, changes) = self.out.remove(caller);
                self.breaker.record(&self.config, ticket, outcome, &mut Rng::new(0), self.now);
                assert!(changes == self.changes || self.breaker == before, "a late result counted");
                self.count_change();
            }
            Action::Answer(..) => {}
        }
        let recovered = self.breaker.clone().admit(&self.config, self.now + PROBE_LEASE);
        assert!(recovered.is_ok(), "it would stay shut if no caller answered");
    }

    fn count_change(&mut self) {
        if let Some(Event::Breaker { from, to }) = self.breaker.take_event() {
            assert!(!matches!((from, to), (State::Closed, State::HalfOpen) | (State::Open, State::Closed)));
            self.changes += 1;
        }
    }

    fn count_active_probes(&self) -> usize {
        let leased = |(ticket, changes): &&(Ticket, u32)| {
            *changes == self.changes && self.now < ticket.admitted + PROBE_LEASE
        };
        self.out.iter().filter(leased).count()
    }
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn probe_count_never_exceeds_limit(
        probes in 1..5usize,
        actions in prop::collection::vec((0..5u8, any::<Index>(), select(Outcome::ALL), 0..150u64), 300),
    ) {
        let mut model = Model::new(probes);
        for (kind, caller, outcome, ms) in actions {
            model.apply_action(match kind {
                0 | 1 => Action::Ask,
                2 | 3 => Action::Answer(caller.index(model.out.len().max(1)), outcome),
                _ => Action::Pass(ms),
            });
        }
    }
}

#[test]
fn every_short_action_sequence_preserves_invariants() {
    let mut actions = vec![Action::Ask, Action::Pass(100)];
    for outcome in [Outcome::Success, Outcome::Transient, Outcome::Cancelled] {
        actions.extend((0..3).map(|caller| Action::Answer(caller, outcome)));
    }
    let (mut seen, mut models, mut reclosed) = (HashSet::new(), vec![Model::new(1), Model::new(2)], false);
    for _ in 0..11 {
        let successors = models.iter().flat_map(|model| {
            actions.iter().map(|next| {
                let mut model = model.clone();
                model.apply_action(*next);
                model
            })
        });
        let is_new = |model: &Model| {
            seen.insert(format!("{:?}", (model.config.probes(), &model.breaker, &model.out, model.now)))
        };
        models = successors.filter(|model| model.out.len() <= 3 && model.now <= 400).filter(is_new).collect();
        reclosed |=
            models.iter().any(|model| model.changes > 0 && model.breaker.state(model.now) == State::Closed);
    }
    assert!(reclosed, "the histories are too short to cover a recovery");
}

#[test]
fn half_open_breaker_admits_only_probes_from_burst() {
    let mut model = Model::new(3);
    for _ in 0..2 {
        model.apply_action(Action::Ask);
        model.apply_action(Action::Answer(0, Outcome::Transient));
    }
    model.apply_action(Action::Pass(100));
    (0..50).for_each(|_| model.apply_action(Action::Ask));
    assert_eq!(model.out.len(), 3);
}

#[test]
fn manually_opened_breaker_stays_open_until_reset() {
    let (config, mut breaker) = (create_sensitive_config(1), Breaker::default());
    breaker.open();
    assert_eq!(breaker.admit(&config, 1 << 50), Err(200));
    breaker.reset();
    assert!(breaker.admit(&config, 1 << 50).is_ok());
}

#[test]
fn combined_state_is_most_severe() {
    let healthiest_first = [State::Closed, State::HalfOpen, State::Open];
    for (place, better) in healthiest_first.into_iter().enumerate() {
        for worse in &healthiest_first[place..] {
            assert_eq!([better.max_by_severity(*worse), worse.max_by_severity(better)], [*worse; 2]);
        }
    }
}
