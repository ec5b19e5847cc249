use hdrhistogram::Histogram;
use yanagi::{Ending, Reason};

use super::recovery::Recovery;
use super::timeline::{Timeline, create_histogram, get_quantile};
use crate::Scenario;
use crate::metric::Metric;

/// Records the measurements of one run. Times are milliseconds.
pub(crate) struct Recorder<'a> {
    scenario: &'a Scenario,
    timeline: &'a mut Timeline,
    calls: u64,
    attempts: u64,
    /// The latencies of successful measured calls.
    latencies: Histogram<u64>,
    failed_latencies: Histogram<u64>,
    in_progress: u32,
    peak_in_progress: u32,
    last_refusal: u64,
    store_reads: u64,
    store_writes: u64,
    recovery: Option<Recovery>,
}

impl<'a> Recorder<'a> {
    pub fn new(scenario: &'a Scenario, timeline: &'a mut Timeline) -> Self {
        let recovery = scenario.get_last_fault_end().map(|end| Recovery::new(end..scenario.duration));
        Self {
            scenario,
            timeline,
            calls: 0,
            attempts: 0,
            latencies: create_histogram(),
            failed_latencies: create_histogram(),
            in_progress: 0,
            peak_in_progress: 0,
            last_refusal: 0,
            store_reads: 0,
            store_writes: 0,
            recovery,
        }
    }

    /// Returns the midpoint of each timeline step.
    pub fn get_sample_times(&self) -> impl Iterator<Item = u64> + use<> {
        let step = self.timeline.step;
        (0..self.timeline.points.len() as u64).map(move |point| point * step + step / 2)
    }

    pub fn record_open_breakers(&mut self, point: usize, open_fraction: f64) {
        self.timeline.points[point].open += open_fraction;
    }

    /// Records the start of a call, and returns whether it is in the measured range.
    pub fn record_call(&mut self, now: u64) -> bool {
        if let Some(point) = self.timeline.get_point_mut(now) {
            point.calls += 1;
        }
        if let Some(recovery) = &mut self.recovery {
            recovery.record_due(now + self.scenario.service.latency);
        }
        self.in_progress += 1;
        self.peak_in_progress = self.peak_in_progress.max(self.in_progress);
        let measured = self.scenario.measure.contains(&now);
        self.calls += u64::from(measured);
        measured
    }

    /// Records an attempt that reaches the service.
    pub fn record_attempt(&mut self, now: u64, measured: bool) {
        if let Some(point) = self.timeline.get_point_mut(now) {
            point.attempts += 1;
        }
        self.attempts += u64::from(measured);
    }

    pub fn record_store_request(&mut self, now: u64, is_write: bool) {
        let count = if is_write { &mut self.store_writes } else { &mut self.store_reads };
        *count += u64::from(self.scenario.measure.contains(&now));
    }

    pub fn record_ending(&mut self, started: u64, now: u64, ending: &Ending) {
        self.in_progress -= 1;
        let measured = self.scenario.measure.contains(&started);
        if ending.attempts == 0 {
            self.last_refusal = now;
        }
        if ending.reason != Reason::Success {
            if measured {
                self.failed_latencies += now - started;
            }
            return;
        }
        if let Some(point) = self.timeline.get_point_mut(now) {
            point.latencies += now - started;
        }
        if let Some(recovery) = &mut self.recovery {
            recovery.record_success(started + self.scenario.service.latency, now);
        }
        if measured {
            self.latencies += now - started;
        }
    }

    pub fn compute_metric(&self, metric: Metric) -> Option<f64> {
        let per_call = |count: u64| (self.calls > 0).then(|| count as f64 / self.calls as f64);
        let seconds = (self.scenario.measure.end - self.scenario.measure.start) as f64 / 1000.0;
        let per_second = |count: u64| self.scenario.store.map(|_| count as f64 / seconds);
        match metric {
            Metric::StoreReads => per_second(self.store_reads),
            Metric::StoreWrites => per_second(self.store_writes),
            Metric::Success => per_call(self.latencies.len()),
            Metric::Lost => Some((self.calls - self.latencies.len()) as f64),
            Metric::AttemptsPerCall => per_call(self.attempts),
            Metric::P50 => get_quantile(&self.latencies, 0.5),
            Metric::P99 => get_quantile(&self.latencies, 0.99),
            Metric::FailedP50 => get_quantile(&self.failed_latencies, 0.5),
            Metric::FailedP99 => get_quantile(&self.failed_latencies, 0.99),
            Metric::PeakInProgress => Some(self.peak_in_progress.into()),
            Metric::LastRefusal => {
                self.scenario.get_last_fault_end().map(|end| self.last_refusal.saturating_sub(end) as f64)
            }
            Metric::Recovery => self.recovery.as_ref().and_then(Recovery::get_recovery_time),
        }
    }
}
