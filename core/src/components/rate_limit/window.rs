use crate::Config;
use crate::time::{add_duration, compute_duration};

const MAX_GROUPS: usize = 16;

/// Attempts that started close together. All of them expire with the latest, so the limit is never exceeded.
#[derive(Clone, Copy, Debug)]
struct Group {
    latest_at: u64,
    attempt_count: u32,
}

/// At most `rate.limit` attempts in any interval of `rate.per`, in constant memory.
#[derive(Clone, Debug, Default)]
pub(super) struct SlidingWindow {
    /// Oldest first.
    groups: heapless::Deque<Group, MAX_GROUPS>,
    /// Attempts before this time join the newest group.
    newest_group_ends_at: u64,
    attempt_count: u32,
}

impl SlidingWindow {
    pub(super) const fn new() -> Self {
        Self { groups: heapless::Deque::new(), newest_group_ends_at: 0, attempt_count: 0 }
    }

    /// The milliseconds until enough attempts have expired for a call with `ahead_count` calls before it.
    pub(super) fn compute_wait(&mut self, config: &Config, ahead_count: u32, now: u64) -> u32 {
        self.remove_expired(config, now);
        let limit = config.rate_limit().max(1);
        let Some(excess) = self.attempt_count.saturating_add(ahead_count).checked_sub(limit) else {
            return 0;
        };
        // Each expiry admits one call, whose own attempt expires one period later.
        let (period_count, mut index) = (excess / limit + 1, excess % limit);
        let group = self.groups.iter().find(|group| {
            let contains_index = index < group.attempt_count;
            index = index.saturating_sub(group.attempt_count);
            contains_index
        });
        let started_at = group.map_or(now, |group| group.latest_at);
        compute_duration(
            now,
            started_at.saturating_add(u64::from(period_count) * u64::from(config.rate_per())),
        )
    }

    pub(super) fn record_attempt(&mut self, config: &Config, now: u64) {
        self.remove_expired(config, now);
        let starts_group = now >= self.newest_group_ends_at || self.groups.is_empty();
        if starts_group && self.groups.push_back(Group { latest_at: now, attempt_count: 0 }).is_ok() {
            self.newest_group_ends_at = add_duration(now, config.rate_per().div_ceil(MAX_GROUPS as u32 - 1));
        }
        if let Some(group) = self.groups.back_mut() {
            *group = Group { latest_at: now, attempt_count: group.attempt_count.saturating_add(1) };
            self.attempt_count = self.attempt_count.saturating_add(1);
        }
    }

    pub(super) fn is_empty(&mut self, config: &Config, now: u64) -> bool {
        self.remove_expired(config, now);
        self.groups.is_empty()
    }

    fn remove_expired(&mut self, config: &Config, now: u64) {
        while let Some(group) =
            self.groups.front().filter(|group| now >= add_duration(group.latest_at, config.rate_per()))
        {
            self.attempt_count = self.attempt_count.saturating_sub(group.attempt_count);
            self.groups.pop_front();
        }
    }
}
