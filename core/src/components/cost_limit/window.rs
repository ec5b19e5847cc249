use crate::Config;
use crate::time::{add_duration, compute_duration};

const MAX_GROUPS: usize = 32;

/// Charges that were made close together. All of them expire with the latest, so the limit is never exceeded.
#[derive(Clone, Copy, Debug)]
struct Group {
    latest_at: u64,
    cost: u64,
}

/// The cost charged in the last `rate.per`, in constant memory. Corrections may raise it above the limit.
#[derive(Clone, Debug, Default)]
pub(super) struct CostWindow {
    /// Oldest first.
    groups: heapless::Deque<Group, MAX_GROUPS>,
    /// Charges before this time join the newest group.
    newest_group_ends_at: u64,
    total_cost: u64,
}

impl CostWindow {
    pub(super) const fn new() -> Self {
        Self { groups: heapless::Deque::new(), newest_group_ends_at: 0, total_cost: 0 }
    }

    /// The milliseconds until `cost` has been admitted, if each part of it starts as soon as it fits.
    pub(super) fn compute_wait(&mut self, config: &Config, cost: u64, now: u64) -> u32 {
        self.remove_expired(config, now);
        let (limit, period_ms) = (u64::from(config.rate_cost_limit().max(1)), config.rate_per());
        let full_period_count = cost.saturating_sub(1) / limit;
        let mut excess =
            self.total_cost.saturating_add(cost - full_period_count * limit).saturating_sub(limit);
        let mut fits_at = now;
        for group in self.groups.iter() {
            if excess > 0 {
                (fits_at, excess) =
                    (add_duration(group.latest_at, period_ms), excess.saturating_sub(group.cost));
            }
        }
        compute_duration(now, fits_at.saturating_add(full_period_count.saturating_mul(period_ms.into())))
    }

    pub(super) fn charge(&mut self, config: &Config, cost: u32, now: u64) {
        self.remove_expired(config, now);
        let starts_group = now >= self.newest_group_ends_at || self.groups.is_empty();
        if starts_group && self.groups.push_back(Group { latest_at: now, cost: 0 }).is_ok() {
            self.newest_group_ends_at = add_duration(now, config.rate_per().div_ceil(MAX_GROUPS as u32 - 1));
        }
        if let Some(group) = self.groups.back_mut() {
            *group = Group { latest_at: now, cost: group.cost.saturating_add(cost.into()) };
            self.total_cost = self.total_cost.saturating_add(cost.into());
        }
    }

    /// Removes up to `cost` from the group of a charge that has not expired, and returns how much it removed.
    pub(super) fn refund(&mut self, config: &Config, cost: u32, charged_at: u64, now: u64) -> u64 {
        let is_expired = now >= add_duration(charged_at, config.rate_per());
        let group = self.groups.iter_mut().find(|group| group.latest_at >= charged_at && !is_expired);
        let Some(group) = group else { return 0 };
        let refund = group.cost.min(cost.into());
        group.cost -= refund;
        self.total_cost = self.total_cost.saturating_sub(refund);
        refund
    }

    pub(super) fn is_empty(&mut self, config: &Config, now: u64) -> bool {
        self.remove_expired(config, now);
        self.total_cost == 0
    }

    fn remove_expired(&mut self, config: &Config, now: u64) {
        while let Some(group) =
            self.groups.front().filter(|group| now >= add_duration(group.latest_at, config.rate_per()))
        {
            self.total_cost = self.total_cost.saturating_sub(group.cost);
            self.groups.pop_front();
        }
    }
}
