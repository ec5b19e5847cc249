//! The calls of one process that wait for tokens, in order of arrival, in constant memory.

use super::codec::LONG_AGO;

/// Each waiting call has a ticket, and the number of departures tells how many calls are ahead of it.
#[derive(Clone, Debug)]
pub(super) struct Queue {
    last_ticket: u32,
    pub(super) length: u32,
    pub(super) total_cost: i64,
    /// The cost of the first call, which later ones must leave for it. Zero until that call has been denied.
    pub(super) first_cost: i64,
    /// The latest deadline of a waiting call.
    pub(super) deadline: i64,
}

impl Queue {
    pub(super) const fn new() -> Self {
        Self { last_ticket: 0, length: 0, total_cost: 0, first_cost: 0, deadline: LONG_AGO }
    }

    /// The calls before the one with `ticket`, which is zero for a call that has not joined.
    pub(super) fn count_ahead(&self, ticket: u32) -> u32 {
        let behind_count = self.last_ticket.wrapping_sub(ticket);
        if ticket == 0 { self.length } else { self.length.saturating_sub(behind_count).saturating_sub(1) }
    }

    /// Adds a call, or notes that it still waits.
    pub(super) fn join(&mut self, ticket: &mut u32, cost: u32, deadline: i64) {
        if *ticket == 0 || self.length == 0 {
            self.last_ticket = self.last_ticket.wrapping_add(1).max(1);
            (*ticket, self.length) = (self.last_ticket, self.length.saturating_add(1));
            self.total_cost = self.total_cost.saturating_add(cost.into());
        }
        if self.count_ahead(*ticket) == 0 {
            self.first_cost = self.first_cost.max(cost.into());
        }
        self.deadline = self.deadline.max(deadline);
    }

    pub(super) fn leave(&mut self, ticket: u32, cost: u32) {
        if ticket != 0 {
            let was_first = self.count_ahead(ticket) == 0 && i64::from(cost) >= self.first_cost;
            self.remove(1, cost.into(), was_first);
        }
    }

    /// Forgets the calls before `ticket`, which have been killed or have stalled.
    pub(super) fn skip_to(&mut self, ticket: u32) {
        let ahead_count = self.count_ahead(ticket);
        self.remove(ahead_count, self.compute_mean_cost().saturating_mul(ahead_count.into()), true);
    }

    pub(super) fn compute_mean_cost(&self) -> i64 {
        self.total_cost / i64::from(self.length.max(1))
    }

    fn remove(&mut self, count: u32, cost: i64, includes_first: bool) {
        (self.length, self.total_cost) = (self.length.saturating_sub(count), (self.total_cost - cost).max(0));
        if self.length == 0 {
            *self = Self { last_ticket: self.last_ticket, ..Self::new() };
        } else if includes_first {
            self.first_cost = 0;
        }
    }
}
