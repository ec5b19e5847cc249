//! One turn: updates every episode from an observation of the cluster, and orders at most one restart.

use super::cluster::find_instance;
use super::order::has_restarted;
use super::state::Episode;
use super::{Alarm, Change, Escalation, Health, Instance, Order, Rules, Stage, State};
use crate::time::compute_duration;

const MAX_LAPSES: u8 = 3;

/// Returns whether an unchanged start time proves that no restart happened. Missing or stale data does not.
fn is_restart_ruled_out(instance: &Instance, ordered_at: u64, rules: &Rules) -> bool {
    instance.started != 0 && compute_duration(ordered_at, instance.as_of) >= rules.lease
}

impl<'a> State<'a> {
    /// Runs one turn. `now` must be read before `cluster`, and both after this state. The changes passed to
    /// `log` and the returned order are valid only if the swap succeeds.
    pub fn advance_episodes(
        &mut self,
        rules: &Rules,
        cluster: &[Instance],
        now: u64,
        mut log: impl FnMut(&'a str, Change),
    ) -> Option<Order<'a>> {
        // Zero means "never" in an episode.
        let now = now.max(1);
        let previous = self.episodes.clone();
        self.episodes.retain_mut(|episode| {
            let instance = find_instance(cluster, episode.name);
            let change = if episode.is_restart_in_progress() {
                episode.track_restart(rules, instance, now)
            } else {
                episode.track_alarm(rules, instance, now)
            };
            change.inspect(|change| log(episode.name, *change));
            !matches!(change, Some(Change::Ended | Change::Ignored))
        });
        let order = self.order_next_restart(rules, cluster, now, log);
        self.changed |= self.episodes != previous;
        order
    }

    fn order_next_restart(
        &mut self,
        rules: &Rules,
        cluster: &[Instance],
        now: u64,
        mut log: impl FnMut(&'a str, Change),
    ) -> Option<Order<'a>> {
        let active = self.episodes.iter().find(|episode| episode.is_restart_in_progress());
        let (is_restart_in_progress, is_stuck) =
            (active.is_some(), active.is_some_and(|active| active.has_escalation(Escalation::Stuck)));
        let mut order = None;
        for episode in self.episodes.iter_mut().filter(|episode| episode.stage == Stage::Waiting) {
            let is_alarming_reader = |target: &&Instance| target.alarm == Alarm::Firing && !target.writer;
            let instance = find_instance(cluster, episode.name);
            let is_queued = (is_restart_in_progress && !is_stuck) || order.is_some();
            match instance.filter(is_alarming_reader) {
                None if instance.is_none() && episode.clear_since == 0 => episode.mark_blocked(rules, now),
                Some(target) if !is_queued && (is_stuck || !rules.allows_restart(target, cluster)) => {
                    episode.mark_blocked(rules, now)
                }
                Some(_) if !is_queued && rules.dry_run => {
                    episode.since = 0;
                    if !core::mem::replace(&mut episode.dry_run_logged, true) {
                        log(episode.name, Change::WouldRestart);
                    }
                }
                Some(target) if !is_queued => {
                    episode.set_stage(Stage::Ordered, now);
                    (episode.order_id, episode.started) = (self.revision, target.started);
                    order = Some(Order {
                        name: episode.name,
                        order_id: self.revision,
                        ordered_at: now,
                        started: target.started,
                    });
                    log(episode.name, Change::Ordered);
                }
                _ => episode.since = 0,
            }
        }
        order
    }
}

impl Episode<'_> {
    /// Updates the episode whose restart is in progress.
    fn track_restart(&mut self, rules: &Rules, instance: Option<&Instance>, now: u64) -> Option<Change> {
        let age = compute_duration(self.since, now);
        // Until its lease expires, the handler that holds the order may still act on it.
        if self.stage == Stage::Ordered && age < rules.lease {
            return None;
        }
        // If shutdown is slow, a lagging start time would otherwise make the order look lapsed.
        if instance.is_some_and(|instance| instance.health == Health::Busy) {
            self.stage = Stage::Restarting;
        }
        match instance.filter(|instance| instance.health == Health::Up) {
            Some(instance) if has_restarted(instance, self.started, self.since) => {
                self.set_stage(Stage::Restarted, now);
                return Some(Change::Restarted);
            }
            Some(instance)
                if self.stage == Stage::Ordered && is_restart_ruled_out(instance, self.since, rules) =>
            {
                self.lapse_count = self.lapse_count.saturating_add(1);
                self.set_stage(Stage::Waiting, 0);
                if self.lapse_count >= MAX_LAPSES {
                    self.set_stage(Stage::Abandoned, now);
                    self.raise_escalation(Escalation::Failed);
                }
                return Some(Change::Lapsed);
            }
            _ => {}
        }
        if age >= rules.deadline {
            self.raise_escalation(Escalation::Stuck);
            if instance.is_none() {
                self.set_stage(Stage::Abandoned, now);
            }
        }
        None
    }

    /// Updates the episode of an instance that is not being restarted.
    fn track_alarm(&mut self, rules: &Rules, instance: Option<&Instance>, now: u64) -> Option<Change> {
        let all_delivered = self.raised == self.delivered;
        let is_missing = instance.is_none() && self.stage == Stage::Waiting;
        // An observation may be incomplete, so an alarm that was never seen to clear is kept until it is escalated.
        if is_missing && self.clear_since == 0 && !self.has_escalation(Escalation::Blocked) {
            return None;
        }
        let alarm = instance.map_or(Alarm::Clear, |instance| instance.alarm);
        if alarm == Alarm::Clear {
            if self.clear_since == 0 {
                self.clear_since = now;
            }
            return (all_delivered && compute_duration(self.clear_since, now) >= rules.clear_for)
                .then_some(if is_missing { Change::Ignored } else { Change::Ended });
        }
        self.clear_since = 0;
        match self.stage {
            _ if alarm == Alarm::Unknown => {}
            Stage::Waiting if instance.is_some_and(|instance| instance.writer) => {
                self.raise_escalation(Escalation::Writer)
            }
            Stage::Restarted if compute_duration(self.since, now) >= rules.grace => {
                self.raise_escalation(Escalation::NotHelped)
            }
            _ => {}
        }
        None
    }

    fn mark_blocked(&mut self, rules: &Rules, now: u64) {
        if self.since == 0 {
            self.since = now;
        }
        if compute_duration(self.since, now) >= rules.deadline {
            self.raise_escalation(Escalation::Blocked);
        }
    }

    fn raise_escalation(&mut self, escalation: Escalation) {
        self.raised |= escalation.to_bit();
    }

    fn has_escalation(&self, escalation: Escalation) -> bool {
        self.raised & escalation.to_bit() != 0
    }
}
