//! The members of one shared policy or origin: its own, and one for each limit key.

use std::collections::HashMap;

use yanagi::components::{Check, Completion, Gate, Route, Verdict, VerdictKind, Waiter};
use yanagi::fleet::{Command, Identity, Member, Members};
use yanagi::{Config, Rng};

/// How often the members of idle keys are dropped, and how often if the table is full.
const SWEEP_INTERVAL_MS: u64 = 60_000;
const FULL_SWEEP_INTERVAL_MS: u64 = 100;

/// Key 0 names the policy's own member.
#[derive(Clone)]
pub struct FleetGate {
    name: String,
    origin: Option<String>,
    store_timeout_ms: u32,
    config: Config,
    seeds: Rng,
    own: Member,
    keyed: HashMap<u64, Box<Member>>,
    selected_key: u64,
    /// The keys that calls have used since the host last looked for a due exchange.
    pub touched_keys: Vec<u64>,
    swept_at: u64,
}

impl FleetGate {
    pub fn new(config: Config, name: &str, origin: Option<&str>, store_timeout_ms: u32, seed: u64) -> Self {
        Self {
            name: name.into(),
            origin: origin.map(String::from),
            store_timeout_ms,
            config,
            seeds: Rng::new(!seed),
            own: Member::new(config, Identity { origin, ..Identity::new(name) }, store_timeout_ms, seed),
            keyed: HashMap::new(),
            selected_key: 0,
            touched_keys: Vec::new(),
            swept_at: 0,
        }
    }

    /// A gate for the same records that knows nothing about them.
    pub fn create_initial(&self, seed: u64) -> Self {
        Self::new(self.config, &self.name, self.origin.as_deref(), self.store_timeout_ms, seed)
    }

    /// A forked child must not use its parent's tokens or probe.
    pub fn handle_fork(&mut self, seed: u64) {
        self.own.restart(seed);
        (self.seeds, self.keyed, self.touched_keys) = (Rng::new(!seed), HashMap::new(), Vec::new());
    }

    pub fn reconfigure(&mut self, config: Config) {
        self.config = config;
        self.own.reconfigure(config);
        self.keyed.values_mut().for_each(|member| member.reconfigure(config));
    }

    pub fn is_opening(&self) -> bool {
        self.own.get_pending_command() == Some(Command::Open)
    }

    pub fn get_member(&mut self, key: u64) -> Option<&mut Member> {
        if key == 0 { Some(&mut self.own) } else { self.keyed.get_mut(&key).map(|member| &mut **member) }
    }

    fn get_selected(&mut self) -> Members<&mut Member> {
        Members {
            policy: &mut self.own,
            key: self.keyed.get_mut(&self.selected_key).map(|member| &mut **member),
        }
    }

    fn add_key(&mut self, key: u64, now: u64) {
        let max_count = self.config.max_limit_keys() as usize;
        let interval_ms =
            if self.keyed.len() < max_count { SWEEP_INTERVAL_MS } else { FULL_SWEEP_INTERVAL_MS };
        if now >= self.swept_at.saturating_add(interval_ms) {
            self.keyed.retain(|_, member| member.is_active(now));
            self.swept_at = now;
        }
        if self.keyed.len() < max_count {
            let identity =
                Identity { name: &self.name, origin: self.origin.as_deref(), limit_key: Some(key) };
            let seed = u64::from(self.seeds.next_u32()) << 32 | u64::from(self.seeds.next_u32());
            self.keyed.insert(key, Box::new(Member::new(self.config, identity, self.store_timeout_ms, seed)));
        }
    }
}

impl Gate for Box<FleetGate> {
    fn check(&mut self, check: Check, waiter: &mut Waiter, now: u64) -> Verdict {
        if self.selected_key != 0 && !self.keyed.contains_key(&self.selected_key) {
            return Verdict { kind: VerdictKind::Overloaded, ms: 0 };
        }
        self.get_selected().check(check, waiter, now)
    }

    fn leave(&mut self, waiter: Waiter, cost: u32) {
        self.get_selected().leave(waiter, cost);
    }

    fn record_attempt(&mut self, cost: u32, route: Route, now: u64) {
        self.get_selected().record_attempt(cost, route, now);
    }

    fn record_outcome(&mut self, completion: Completion, now: u64) {
        self.get_selected().record_outcome(completion, now);
    }

    fn correct_cost(&mut self, delta: i64, charged_at: u64, now: u64) {
        if self.selected_key == 0 || self.keyed.contains_key(&self.selected_key) {
            self.get_selected().correct_cost(delta, charged_at, now);
        }
    }

    fn select_key(&mut self, key: u64, now: u64) {
        self.selected_key = if self.config.rate() || self.config.share_hint() { key } else { 0 };
        if self.selected_key != 0 {
            if !self.keyed.contains_key(&key) {
                self.add_key(key, now);
            }
            if self.touched_keys.last() != Some(&key) {
                self.touched_keys.push(key);
            }
        }
    }

    fn poll_state(&mut self, now: u64) -> Option<u32> {
        self.get_selected().poll_state(now)
    }
}
