//! Explores every interleaving, within small bounds, of two handlers with a cluster, a clock and a store.
//!
//! A handler may be killed or stall between any two of its reads and writes. Two things are assumed, since
//! no restart call takes a fencing token: between a handler's last reading and its call, the roles do not
//! change and the lease does not expire.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use yanagi::remediator::{Alarm, Health, Instance, Order, Rules, State};

use crate::remediator::encode_state;

const NAMES: [&str; 3] = ["a", "b", "c"];
/// The lease. Time advances in whole ticks.
const TICK_MS: u64 = 180_000;

type Stored = Option<Rc<[u8]>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Machine {
    #[default]
    Up,
    /// A restart was accepted but is not observable yet.
    Accepted,
    Restarting,
}

/// A handler's next step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum Handler {
    #[default]
    Read,
    Observe(Stored, u64),
    Swap(Stored, Rc<[u8]>, Option<Order<'static>>),
    Confirm(Order<'static>),
    Act(Order<'static>),
    Report(Order<'static>, bool),
}

/// The remaining number of each kind of event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Bounds {
    ticks: u8,
    kills: u8,
    duplicates: u8,
    failovers: u8,
    metric_outages: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct ModelState {
    stored: Stored,
    now: u64,
    writer: usize,
    machines: [Machine; 3],
    started: [u64; 3],
    /// While start times are stale: when they were last published, and what they were.
    published: Option<(u64, [u64; 3])>,
    restarts: [u8; 3],
    handlers: [Handler; 2],
    remaining: Bounds,
}

fn create_rules() -> Rules {
    let mut rules = Rules::default();
    (rules.lease, rules.deadline, rules.grace) = (TICK_MS as u32, 2 * TICK_MS as u32, 2 * TICK_MS as u32);
    rules
}

impl ModelState {
    /// Every instance alarms, and no restart helps.
    fn observe_cluster(&self) -> [Instance<'static>; 3] {
        [0, 1, 2].map(|index| Instance {
            name: NAMES[index],
            writer: index == self.writer,
            health: if self.machines[index] == Machine::Restarting { Health::Busy } else { Health::Up },
            alarm: Alarm::Firing,
            started: self.published.map_or(self.started, |(_, started)| started)[index],
            as_of: self.published.map_or(u64::MAX, |(time, _)| time),
        })
    }

    /// An update that needs no observation of the cluster is retried until its swap succeeds, so it is atomic.
    fn update_state(&mut self, change: impl FnOnce(&mut State)) {
        let mut state = State::decode(self.stored.as_deref()).unwrap();
        change(&mut state);
        let next = state.has_changed().then(|| encode_state(&state));
        drop(state);
        self.stored = next.map(Rc::from).or(self.stored.take());
    }

    fn step_handler(&mut self, handler: usize) {
        self.handlers[handler] = match self.handlers[handler].clone() {
            Handler::Read => Handler::Observe(self.stored.clone(), self.now),
            Handler::Observe(read, now) => {
                let mut state = State::decode(read.as_deref()).unwrap();
                let order = state.advance_episodes(&create_rules(), &self.observe_cluster(), now, |_, _| {});
                let order = order.map(|Order { name, order_id, ordered_at, started }| Order {
                    name: NAMES[find_index(name)],
                    order_id,
                    ordered_at,
                    started,
                });
                assert!(state.has_changed() || order.is_none());
                if state.has_changed() {
                    Handler::Swap(read.clone(), encode_state(&state).into(), order)
                } else {
                    Handler::Read
                }
            }
            Handler::Swap(_, next, order) => {
                self.stored = Some(next);
                order.map_or(Handler::Read, Handler::Confirm)
            }
            Handler::Confirm(order) if order.is_valid(&create_rules(), &self.observe_cluster(), self.now) => {
                Handler::Act(order)
            }
            Handler::Confirm(order) => Handler::Report(order, false),
            Handler::Act(order) => {
                let target = find_index(order.name);
                assert_ne!(target, self.writer, "the writer was restarted: {self:?}");
                assert_eq!(self.machines, [Machine::Up; 3], "two restarts at once: {self:?}");
                assert_eq!(self.restarts[target], 0, "restarted twice in an episode: {self:?}");
                (self.machines[target], self.restarts[target]) = (Machine::Accepted, 1);
                Handler::Report(order, true)
            }
            Handler::Report(order, sent) => {
                self.update_state(|state| state.handle_order_result(&order, sent));
                Handler::Read
            }
        };
    }

    fn step_machine(&mut self, machine: usize) {
        match self.machines[machine] {
            Machine::Accepted => self.machines[machine] = Machine::Restarting,
            Machine::Restarting => (self.machines[machine], self.started[machine]) = (Machine::Up, self.now),
            Machine::Up => {}
        }
    }

    fn list_successors(&self) -> Vec<Self> {
        let mut next_states = vec![];
        let mut add_if = |allowed: bool, change: &dyn Fn(&mut Self)| {
            if allowed {
                next_states.push(self.clone());
                change(next_states.last_mut().unwrap());
                next_states.last_mut().unwrap().normalize_state();
            }
        };
        let is_acting = self.handlers.iter().any(|handler| matches!(handler, Handler::Act(_)));
        for handler in 0..2 {
            add_if(true, &|model| model.step_handler(handler));
            // Before its swap, killing a handler is equivalent to stalling it.
            let holds_order =
                matches!(self.handlers[handler], Handler::Confirm(_) | Handler::Act(_) | Handler::Report(..));
            add_if(self.remaining.kills > 0 && holds_order, &|model| {
                model.remaining.kills -= 1;
                model.handlers[handler] = Handler::Read;
            });
        }
        for machine in 0..3 {
            add_if(self.machines[machine] != Machine::Up, &|model| model.step_machine(machine));
            let is_promotable = machine != self.writer && self.machines[machine] == Machine::Up;
            add_if(self.remaining.failovers > 0 && is_promotable && !is_acting, &|model| {
                model.remaining.failovers -= 1;
                model.writer = machine;
            });
        }
        // Only a machine that is running publishes.
        add_if(
            self.remaining.metric_outages > 0 && !self.machines.contains(&Machine::Restarting),
            &|model| {
                model.remaining.metric_outages -= 1;
                model.published = Some((model.now, model.started));
            },
        );
        add_if(self.remaining.duplicates > 0, &|model| {
            model.remaining.duplicates -= 1;
            model.update_state(|state| state.handle_alarm("b").unwrap());
        });
        // The lease is chosen so that a restart becomes observable within it.
        add_if(
            self.remaining.ticks > 0 && !is_acting && !self.machines.contains(&Machine::Accepted),
            &|model| {
                model.remaining.ticks -= 1;
                model.now += TICK_MS;
            },
        );
        next_states
    }

    /// No value is stored twice, so a handler that read an old one can only fail its swap. Handlers are symmetric.
    fn normalize_state(&mut self) {
        for handler in &mut self.handlers {
            if matches!(handler, Handler::Observe(read, _) | Handler::Swap(read, ..) if *read != self.stored)
            {
                *handler = Handler::Read;
            }
        }
        self.handlers.sort_by_key(|handler| BuildHasherDefault::<DefaultHasher>::new().hash_one(handler));
    }

    /// Kills both handlers, and checks that a new one completes the work without further faults.
    fn assert_recovers(mut self) {
        (self.handlers, self.published) = Default::default();
        for _ in 0..4 {
            [0, 0, 1, 1, 2, 2].into_iter().for_each(|machine| self.step_machine(machine));
            self.now += TICK_MS;
            self.step_handler(0);
            while self.handlers[0] != Handler::Read {
                self.step_handler(0);
            }
        }
        let state = State::decode(self.stored.as_deref()).unwrap();
        for reader in (0..3).filter(|reader| *reader != self.writer) {
            let failed = state
                .list_pending_escalations()
                .any(|pending| pending == (NAMES[reader], yanagi::remediator::Escalation::Failed));
            assert!(self.restarts[reader] == 1 || failed, "an alarm was dropped: {self:?}");
        }
    }
}

fn find_index(name: &str) -> usize {
    NAMES.iter().position(|candidate| *candidate == name).unwrap()
}

fn explore_states(remaining: Bounds) {
    let mut initial = ModelState { now: TICK_MS, started: [1; 3], remaining, ..ModelState::default() };
    initial.update_state(|state| NAMES.iter().for_each(|name| state.handle_alarm(name).unwrap()));
    let (mut visited, mut recovered, mut frontier) =
        (HashSet::from([initial.clone()]), HashSet::new(), vec![initial]);
    while let Some(model) = frontier.pop() {
        frontier.extend(model.list_successors().into_iter().filter(|next| visited.insert(next.clone())));
        let without_handlers =
            ModelState { handlers: Default::default(), remaining: Bounds::default(), ..model };
        if recovered.insert(without_handlers.clone()) {
            without_handlers.assert_recovers();
        }
    }
    println!("{} states", visited.len());
    assert!(visited.iter().any(|model| model.restarts.iter().sum::<u8>() >= 2));
}

#[test]
fn invariants_hold_under_kills_and_stalls() {
    explore_states(Bounds { ticks: 3, kills: 1, ..Bounds::default() });
}

#[test]
fn invariants_hold_under_a_kill_a_duplicate_alarm_and_a_failover() {
    explore_states(Bounds { ticks: 1, kills: 1, duplicates: 1, failovers: 1, metric_outages: 0 });
}

#[test]
fn invariants_hold_under_a_kill_with_stale_start_times() {
    explore_states(Bounds { ticks: 2, kills: 1, metric_outages: 1, ..Bounds::default() });
}
