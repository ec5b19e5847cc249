//! A cluster's episodes, and the updates that need no observation of the cluster.

use super::{Escalation, Order, RemediatorError, Stage};

/// The maximum number of instances of one cluster that can be in an episode at once.
pub const MAX_EPISODES: usize = 128;

/// The period from an instance's alarm until that alarm has stayed clear for `clear_for`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Episode<'a> {
    pub name: &'a str,
    pub stage: Stage,
    /// When the stage began. While waiting: when the restart became blocked, or zero.
    pub since: u64,
    /// The time of the first of the current consecutive clear readings, or zero.
    pub clear_since: u64,
    /// When the instance had last started, as of the last order.
    pub started: u64,
    /// The state's revision when the last order was issued.
    pub order_id: u64,
    /// The number of orders that expired without a restart.
    pub lapse_count: u8,
    pub dry_run_logged: bool,
    /// Bit sets of [`Escalation`].
    pub raised: u8,
    pub delivered: u8,
}

impl Episode<'_> {
    pub(super) fn set_stage(&mut self, stage: Stage, since: u64) {
        (self.stage, self.since, self.clear_since) = (stage, since, 0);
    }

    pub(super) fn is_restart_in_progress(&self) -> bool {
        matches!(self.stage, Stage::Ordered | Stage::Restarting)
    }
}

/// The episodes of one cluster, oldest first. See the [module](super) for the order of calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State<'a> {
    /// Counts swaps, so that no value is stored twice and a stale handler's swap always fails.
    pub(super) revision: u64,
    pub(super) episodes: heapless::Vec<Episode<'a>, MAX_EPISODES>,
    pub(super) changed: bool,
}

impl<'a> State<'a> {
    /// Records an alarm. A duplicate or late alarm can only extend an episode.
    pub fn handle_alarm(&mut self, name: &'a str) -> Result<(), RemediatorError> {
        if name.is_empty() || name.len() > u8::MAX.into() {
            return Err(RemediatorError::InvalidName);
        }
        if self.episodes.iter().all(|episode| episode.name != name) {
            let episode = Episode {
                name,
                stage: Stage::Waiting,
                since: 0,
                clear_since: 0,
                started: 0,
                order_id: 0,
                lapse_count: 0,
                dry_run_logged: false,
                raised: 0,
                delivered: 0,
            };
            self.episodes.push(episode).map_err(|_| RemediatorError::TooManyEpisodes)?;
        }
        self.update_episode(name, |episode| episode.clear_since = 0);
        // A handler that read the alarm as clear before this must not end the episode after it.
        self.changed = true;
        Ok(())
    }

    /// Records that `order` was `sent`, or was skipped because it was no longer valid.
    pub fn handle_order_result(&mut self, order: &Order, sent: bool) {
        self.update_episode(order.name, |episode| match episode.stage {
            _ if episode.order_id != order.order_id => {}
            // An order that was sent blocks other restarts, even if it had been considered lapsed.
            Stage::Ordered | Stage::Waiting if sent => episode.set_stage(Stage::Restarting, order.ordered_at),
            Stage::Ordered => episode.set_stage(Stage::Waiting, 0),
            _ => {}
        });
    }

    /// Returns the escalations that have been raised and not marked as delivered.
    pub fn list_pending_escalations(&self) -> impl Iterator<Item = (&'a str, Escalation)> {
        self.episodes.iter().flat_map(|episode| {
            let is_pending =
                |escalation: &&Escalation| episode.raised & !episode.delivered & escalation.to_bit() != 0;
            Escalation::ALL.iter().filter(is_pending).map(|escalation| (episode.name, *escalation))
        })
    }

    /// Records that `escalation` was delivered to an operator.
    pub fn mark_delivered(&mut self, name: &str, escalation: Escalation) {
        self.update_episode(name, |episode| episode.delivered |= episode.raised & escalation.to_bit());
    }

    /// Deletes an instance's episode at an operator's request, and returns whether there was one.
    pub fn reset_episode(&mut self, name: &str) -> bool {
        let previous_len = self.episodes.len();
        self.episodes.retain(|episode| episode.name != name);
        self.changed |= self.episodes.len() != previous_len;
        self.episodes.len() != previous_len
    }

    /// Each episode's instance and stage. If there is none, a turn need not read the cluster.
    pub fn episodes(&self) -> impl Iterator<Item = (&'a str, Stage)> {
        self.episodes.iter().map(|episode| (episode.name, episode.stage))
    }

    /// Returns whether the state was modified and must be stored.
    pub const fn has_changed(&self) -> bool {
        self.changed
    }

    fn update_episode(&mut self, name: &str, update: impl FnOnce(&mut Episode)) {
        if let Some(episode) = self.episodes.iter_mut().find(|episode| episode.name == name) {
            let previous = *episode;
            update(episode);
            self.changed |= *episode != previous;
        }
    }
}
