//! A member's side of the shared breaker and pause: its copy of them, its probe, and what it has yet to report.

use super::breaker::{Command, Phase, SharedBreaker};
use super::codec::{LONG_AGO, to_duration};
use super::outcomes::Outcomes;
use super::record::Record;
use crate::components::{Completion, CompletionKind, Route};
use crate::{Config, MAX_DURATION, Rng, UNLIMITED};

/// Outcomes that do not open the breaker are written at most this often.
const REPORT_INTERVAL_MS: i64 = 250;
/// A burst of throttled attempts extends a pause many times, by little. That is not worth a write each.
const MIN_PAUSE_EXTENSION_MS: i64 = 100;

/// What the shared breaker says about an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Closed,
    Probe,
    Bypass,
    /// Rejected for this long.
    Open(u32),
    /// The store must grant a probe first.
    ProbeNeeded,
    /// The store has yet to receive the result of a probe.
    ProbeEnded,
}

/// What has happened in this process during one generation of the breaker.
#[derive(Clone, Copy, Debug)]
struct Report {
    outcomes: Outcomes,
    failed_routes: u128,
    probe_successes: u32,
    has_probe_failed: bool,
    /// The lease of a probe that has ended.
    released_probe: Option<i64>,
}

impl Report {
    const NONE: Self = Self {
        outcomes: Outcomes::NONE,
        failed_routes: 0,
        probe_successes: 0,
        has_probe_failed: false,
        released_probe: None,
    };

    fn merge(self, later: Self, config: &Config, now: i64) -> Self {
        Self {
            outcomes: self.outcomes.merge(later.outcomes, config, now),
            failed_routes: self.failed_routes | later.failed_routes,
            probe_successes: self.probe_successes.saturating_add(later.probe_successes),
            has_probe_failed: self.has_probe_failed || later.has_probe_failed,
            released_probe: later.released_probe.or(self.released_probe),
        }
    }

    const fn has_probe_result(&self) -> bool {
        self.has_probe_failed || self.probe_successes > 0 || self.released_probe.is_some()
    }
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    expires_at: i64,
    has_started: bool,
}

/// The part of a write that [`Health::commit`] needs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HealthPlan {
    command: Option<Command>,
    has_report: bool,
    probe_expires_at: Option<i64>,
}

impl HealthPlan {
    pub(super) const fn must_write(&self) -> bool {
        self.command.is_some() || self.has_report
    }
}

#[derive(Clone, Debug)]
pub(super) struct Health {
    /// The last breaker read, with any command applied.
    breaker: SharedBreaker,
    /// Attempts that started before this process saw the current generation do not count.
    changed_at: i64,
    /// The policy's own breaker has yet to follow a change.
    has_changed: bool,
    shared_pause_until: i64,
    own_pause_until: i64,
    /// The command that has yet to be written.
    pub(super) command: Option<Command>,
    /// What the last write contains, unless it has been committed, and what has happened since.
    proposed: Report,
    pending: Report,
    next_report_at: i64,
    probe: Option<Probe>,
    /// The route of a call that would be a probe.
    pub(super) probe_request: Option<Route>,
}

impl Health {
    pub(super) const fn new() -> Self {
        Self {
            breaker: SharedBreaker::CLOSED,
            changed_at: LONG_AGO,
            has_changed: false,
            shared_pause_until: LONG_AGO,
            own_pause_until: LONG_AGO,
            command: None,
            proposed: Report::NONE,
            pending: Report::NONE,
            next_report_at: LONG_AGO,
            probe: None,
            probe_request: None,
        }
    }

    /// Keeps only the copy of the breaker, which the policy's own breaker has followed.
    pub(super) fn create_restarted(&self) -> Self {
        Self { breaker: self.breaker.clone(), has_changed: self.has_changed, ..Self::new() }
    }

    /// A policy with no breaker obeys only a command.
    pub(super) fn is_closed(&self, config: &Config) -> bool {
        self.breaker.phase == Phase::Closed || (self.breaker.phase == Phase::Open && !config.breaker())
    }

    pub(super) fn check(&self, config: &Config, route: Route, now: i64) -> Admission {
        let (breaker, bits) = (&self.breaker, route.to_bits());
        if self.is_closed(config) {
            return Admission::Closed;
        }
        if breaker.phase == Phase::Held {
            return Admission::Open(config.open_cap());
        }
        if !breaker.blocks_route(config, route) {
            let has_failed_here = (self.proposed.failed_routes | self.pending.failed_routes) & bits == bits;
            return if has_failed_here { Admission::Open(config.open()) } else { Admission::Bypass };
        }
        if self.proposed.has_probe_result() || self.pending.has_probe_result() {
            return Admission::ProbeEnded;
        }
        let next_probe_at = match self.probe.filter(|probe| now < probe.expires_at) {
            Some(probe) if !probe.has_started => return Admission::Probe,
            Some(probe) => probe.expires_at,
            None => breaker.compute_next_probe(config, now),
        };
        match to_duration(next_probe_at - now) {
            0 => Admission::ProbeNeeded,
            wait_ms if now < breaker.open_until => Admission::Open(wait_ms),
            // A probe usually finishes well before its lease expires.
            wait_ms => Admission::Open(wait_ms.min(config.open())),
        }
    }

    pub(super) fn get_remaining_pause_ms(&self, now: i64) -> u32 {
        to_duration(self.shared_pause_until.max(self.own_pause_until) - now)
    }

    pub(super) fn pause(&mut self, duration_ms: u32, now: i64) {
        self.own_pause_until = self.own_pause_until.max(now + i64::from(duration_ms.min(MAX_DURATION)));
    }

    pub(super) fn record_attempt(&mut self, config: &Config, route: Route) {
        if let Some(probe) = &mut self.probe {
            probe.has_started |= self.breaker.blocks_route(config, route);
        }
    }

    pub(super) fn record_outcome(
        &mut self,
        config: &Config,
        completion: Completion,
        started_at: i64,
        now: i64,
    ) {
        let (Completion { kind, route, .. }, report) = (completion, &mut self.pending);
        if !config.breaker() || started_at < self.changed_at {
            return;
        }
        match (self.breaker.phase, kind) {
            (Phase::Closed, CompletionKind::Success) => report.outcomes.record_success(config, now),
            (Phase::Closed, CompletionKind::Failure) => {
                report.outcomes.record_failure(config, now);
                report.failed_routes = route.to_bits();
            }
            (Phase::Open, _)
                if started_at >= self.breaker.open_until && self.breaker.blocks_route(config, route) =>
            {
                report.has_probe_failed |= kind == CompletionKind::Failure;
                report.probe_successes +=
                    u32::from(kind == CompletionKind::Success && report.probe_successes < UNLIMITED);
                if let Some(probe) = self.probe.take_if(|probe| probe.has_started) {
                    report.released_probe = Some(probe.expires_at);
                }
            }
            (Phase::Open, CompletionKind::Failure) => report.failed_routes |= route.to_bits(),
            _ => {}
        }
    }

    pub(super) fn handle_command(&mut self, command: Command, now: i64) {
        self.command = Some(command);
        self.breaker.apply_command(command);
        self.start_generation(now);
        if command == Command::Reset {
            (self.shared_pause_until, self.own_pause_until) = (LONG_AGO, LONG_AGO);
        }
    }

    pub(super) fn poll_state(&mut self, config: &Config, now: i64) -> Option<u32> {
        core::mem::take(&mut self.has_changed).then(|| match self.breaker.phase {
            _ if self.is_closed(config) => 0,
            Phase::Held => UNLIMITED,
            _ => to_duration(self.breaker.open_until - now).max(1),
        })
    }

    /// Adopts a record that the store returned. `is_first` if it is the first.
    pub(super) fn observe(&mut self, record: &Record, is_first: bool, now: i64) {
        if self.command.is_some() {
            return;
        }
        let (old, new) = (&self.breaker, &record.breaker);
        let was_always_closed = is_first && old.phase == Phase::Closed && new.phase == Phase::Closed;
        if (old.generation, old.phase) != (new.generation, new.phase) && !was_always_closed {
            self.start_generation(now);
        }
        if record.paused_until == LONG_AGO && self.shared_pause_until != LONG_AGO {
            self.own_pause_until = LONG_AGO;
        }
        (self.breaker, self.shared_pause_until) = (record.breaker.clone(), record.paused_until);
    }

    fn start_generation(&mut self, now: i64) {
        (self.proposed, self.pending, self.probe) = (Report::NONE, Report::NONE, None);
        (self.changed_at, self.has_changed) = (now, true);
    }

    /// Whether the fleet should learn something before this process freezes or exits.
    pub(super) fn has_news(&self, config: &Config, now: i64) -> bool {
        self.command.is_some() || self.has_longer_pause(now) || self.is_report_due(config, true, now)
    }

    fn has_longer_pause(&self, now: i64) -> bool {
        self.own_pause_until > now.max(self.shared_pause_until + MIN_PAUSE_EXTENSION_MS)
    }

    /// A report that changes no state is `optional`.
    fn is_report_due(&self, config: &Config, optional: bool, now: i64) -> bool {
        let breaker = &self.breaker;
        let failure_count = self.proposed.outcomes.failures | self.pending.outcomes.failures;
        if breaker.phase == Phase::Closed
            && failure_count == 0
            && breaker.outcomes.failures | breaker.outcomes.streak == 0
        {
            return false;
        }
        let report = self.proposed.merge(self.pending, config, now);
        if breaker.phase != Phase::Closed {
            return report.has_probe_result() || report.failed_routes & !breaker.failed_routes != 0;
        }
        let (mut shared, own) = (breaker.outcomes, report.outcomes);
        if own.failures > 0 && shared.merge(own, config, now).must_open(config) {
            return true;
        }
        shared.expire(config, now);
        let is_relevant =
            own.is_at_risk(config, 2) || (own.successes | own.failures > 0 && shared.is_at_risk(config, 1));
        optional && is_relevant && now >= self.next_report_at
    }

    /// Changes `record`, which is the last one observed, as this process needs.
    pub(super) fn propose(
        &mut self,
        record: &mut Record,
        config: &Config,
        optional: bool,
        rng: &mut Rng,
        now: i64,
    ) -> HealthPlan {
        if let Some(command) = self.command {
            record.apply_command(command);
            return HealthPlan { command: self.command, ..HealthPlan::default() };
        }
        if self.has_longer_pause(now) {
            record.paused_until = record.paused_until.max(self.own_pause_until);
        }
        let breaker = &mut record.breaker;
        let has_report = self.is_report_due(config, optional, now);
        if has_report {
            self.proposed =
                self.proposed.merge(core::mem::replace(&mut self.pending, Report::NONE), config, now);
            apply_report(breaker, &self.proposed, config, rng, now);
        } else if !optional {
            self.next_report_at = now + REPORT_INTERVAL_MS;
        }
        let has_probe = self.probe.is_some_and(|probe| now < probe.expires_at);
        let needs_probe = self.probe_request.is_some_and(|route| breaker.blocks_route(config, route));
        let may_probe = needs_probe && !has_probe && config.breaker();
        let probe_expires_at = may_probe.then(|| breaker.acquire_probe(config, now)).flatten();
        HealthPlan { command: None, has_report, probe_expires_at }
    }

    /// The store has accepted `record`, which `plan` describes.
    pub(super) fn commit(&mut self, plan: HealthPlan, record: &Record, now: i64) {
        if plan.command.is_some() && plan.command == self.command {
            // The policy has followed the command already.
            (self.command, self.breaker.generation) = (None, record.breaker.generation);
        }
        self.abort(plan, now);
        self.observe(record, false, now);
        if let Some(expires_at) = plan.probe_expires_at.filter(|_| self.command.is_none()) {
            (self.probe, self.probe_request) = (Some(Probe { expires_at, has_started: false }), None);
        }
    }

    /// The write may have been applied, so its report is not repeated.
    pub(super) fn abort(&mut self, plan: HealthPlan, now: i64) {
        if plan.has_report {
            (self.proposed, self.next_report_at) = (Report::NONE, now + REPORT_INTERVAL_MS);
        }
    }
}

fn apply_report(breaker: &mut SharedBreaker, report: &Report, config: &Config, rng: &mut Rng, now: i64) {
    if breaker.phase == Phase::Closed {
        breaker.outcomes = breaker.outcomes.merge(report.outcomes, config, now);
        if report.outcomes.failures > 0 && breaker.outcomes.must_open(config) {
            breaker.failed_routes = report.failed_routes;
            breaker.open(config, rng, now);
        }
        return;
    }
    breaker.failed_routes |= report.failed_routes;
    breaker.probe_successes = breaker.probe_successes.saturating_add(report.probe_successes);
    if let Some(expires_at) = report.released_probe {
        breaker.release_probe(expires_at);
    }
    if report.has_probe_failed {
        breaker.open(config, rng, now);
    } else if report.probe_successes > 0 && breaker.probe_successes >= config.successes_to_close() {
        breaker.close();
    }
}
