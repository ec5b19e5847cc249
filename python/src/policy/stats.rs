//! A policy's statistics, summed over its origins.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use yanagi::components::{Counters, Gate, HeapAttachments};
use yanagi::{Config, Reason};

#[derive(Clone, Default)]
pub struct Totals {
    named_counts: Vec<(&'static str, u64)>,
    ending_counts: [u64; Reason::ALL.len()],
}

impl Totals {
    pub fn add_counters(&mut self, counters: &Counters) {
        let previous_counts = self.named_counts.iter().map(|(_, count)| *count).chain(std::iter::repeat(0));
        self.named_counts = counters
            .named_values()
            .zip(previous_counts)
            .map(|((name, count), previous)| (name, count + previous))
            .collect();
        for (total, reason) in self.ending_counts.iter_mut().zip(Reason::ALL) {
            *total += counters.ending_count(*reason);
        }
    }
}

pub struct Stats {
    totals: Totals,
    in_progress: u32,
    queued: u32,
    lowest_limit: u32,
    lowest_budget_millionths: u64,
}

impl Stats {
    pub fn new(totals: Totals) -> Self {
        Self { totals, in_progress: 0, queued: 0, lowest_limit: u32::MAX, lowest_budget_millionths: u64::MAX }
    }

    pub fn add_policy(&mut self, policy: &yanagi::Policy<Config, HeapAttachments<impl Gate>>, now_ms: u64) {
        let concurrency = &policy.attachments().concurrency;
        self.totals.add_counters(&policy.attachments().counters);
        self.in_progress += policy.attachments().count_calls_in_progress();
        self.queued += policy.attachments().count_queued_calls();
        self.lowest_limit = self.lowest_limit.min(concurrency.limit(policy.config()));
        self.lowest_budget_millionths =
            self.lowest_budget_millionths.min(policy.compute_budget_millionths(now_ms));
    }

    pub fn into_dict(self, py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
        let (stats, endings) = (PyDict::new(py), PyDict::new(py));
        for (name, count) in self.totals.named_counts {
            stats.set_item(name, count)?;
        }
        for (name, count) in
            Reason::NAMES.iter().zip(self.totals.ending_counts).filter(|(_, count)| *count > 0)
        {
            endings.set_item(name, count)?;
        }
        stats.set_item("endings", endings)?;
        stats.set_item("budget", self.lowest_budget_millionths as f64 / 1e6)?;
        stats.set_item("in_progress", self.in_progress)?;
        stats.set_item("queued", self.queued)?;
        stats.set_item("limit", (self.lowest_limit != u32::MAX).then_some(self.lowest_limit))?;
        Ok(stats)
    }
}
