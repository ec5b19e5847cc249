//! Computes the time at which goodput recovers.

use std::ops::Range;

const BUCKET_MS: u64 = 100;
/// Goodput is evaluated over a sliding window of this length.
const WINDOW_MS: u64 = 1000;
const MIN_GOODPUT_PERCENT: u64 = 95;

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// The number of calls that a healthy service would have completed in this bucket.
    due: u32,
    /// The number of `due` calls that succeeded less than `WINDOW_MS` late.
    on_time: u32,
    /// The number of calls that succeeded in this bucket, regardless of when they were due.
    succeeded: u32,
}

/// Goodput after the last fault.
pub(super) struct Recovery {
    span: Range<u64>,
    buckets: Vec<Bucket>,
}

impl Recovery {
    pub fn new(span: Range<u64>) -> Self {
        Self { buckets: vec![Bucket::default(); (span.end - span.start).div_ceil(BUCKET_MS) as usize], span }
    }

    pub fn record_due(&mut self, due: u64) {
        if let Some(bucket) = self.get_bucket_mut(due) {
            bucket.due += 1;
        }
    }

    pub fn record_success(&mut self, due: u64, now: u64) {
        if let Some(bucket) = self.get_bucket_mut(now) {
            bucket.succeeded += 1;
        }
        if let Some(bucket) = self.get_bucket_mut(due).filter(|_| now < due + WINDOW_MS) {
            bucket.on_time += 1;
        }
    }

    /// Returns the start of the first window from which goodput stays above the threshold: infinity if the
    /// last window is below it, and `None` if no call was due.
    pub fn get_recovery_time(&self) -> Option<f64> {
        let (mut time, mut last_deficit_end) = (None, 0);
        for (first, window) in
            self.buckets.windows(self.buckets.len().min((WINDOW_MS / BUCKET_MS) as usize)).enumerate()
        {
            let sum = |count: fn(&Bucket) -> u32| window.iter().map(count).map(u64::from).sum::<u64>();
            // At low traffic, a few responses delayed into the next window would otherwise count as a
            // goodput drop.
            let (due, served) = (sum(|it| it.due), sum(|it| it.succeeded).max(sum(|it| it.on_time)));
            if served * 100 < due * MIN_GOODPUT_PERCENT {
                (time, last_deficit_end) = (Some(f64::INFINITY), (first as u64 + 1) * BUCKET_MS);
            } else if due > 0 {
                time = Some(last_deficit_end as f64);
            }
        }
        time
    }

    fn get_bucket_mut(&mut self, time: u64) -> Option<&mut Bucket> {
        self.span.contains(&time).then(|| &mut self.buckets[((time - self.span.start) / BUCKET_MS) as usize])
    }
}
