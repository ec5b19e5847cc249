use crate::Config;
use crate::config::QUANTILE_BASE;

/// Four buckets for each doubling of latency, up to 35 minutes.
const BUCKETS: usize = 80;
const MIN_SAMPLES: u16 = 20;
/// At this many samples every count is halved, so that old samples decay.
const MAX_SAMPLES: u16 = 2048;
const SAMPLES_PER_ESTIMATE: u16 = 4;

/// A histogram of recent successful calls' latency, from which `hedge.after` reads a quantile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latencies {
    counts: [u16; BUCKETS],
    samples: u16,
    estimate: Option<u32>,
}

impl Default for Latencies {
    fn default() -> Self {
        Self::new()
    }
}

impl Latencies {
    /// No samples yet.
    pub const fn new() -> Self {
        Self { counts: [0; BUCKETS], samples: 0, estimate: None }
    }

    /// How long after an attempt its hedge starts. A quantile gives none until it has enough samples.
    pub fn hedge_delay(&self, config: &Config) -> Option<u32> {
        if config.hedge_after() < QUANTILE_BASE { Some(config.hedge_after()) } else { self.estimate }
    }

    pub(crate) fn record(&mut self, config: &Config, latency_ms: u32) {
        let Some(thousandths) = config.hedge_after().checked_sub(QUANTILE_BASE) else { return };
        if self.samples >= MAX_SAMPLES {
            self.counts.iter_mut().for_each(|count| *count /= 2);
            self.samples = self.counts.iter().sum();
        }
        if let Some(count) = self.counts.get_mut(compute_bucket_index(latency_ms).min(BUCKETS - 1)) {
            *count += 1;
            self.samples += 1;
        }
        if self.samples >= MIN_SAMPLES && self.samples.is_multiple_of(SAMPLES_PER_ESTIMATE) {
            let mut below = u32::from(self.samples).saturating_mul(thousandths).div_ceil(1000);
            let reached = self.counts.iter().position(|count| {
                below = below.saturating_sub((*count).into());
                below == 0
            });
            // The bucket's upper bound, so that no more calls are hedged than the quantile allows.
            self.estimate = reached.map(|bucket| compute_lower_bound(bucket + 1));
        }
    }
}

fn compute_bucket_index(ms: u32) -> usize {
    let shift = 29u32.saturating_sub(ms.leading_zeros());
    (4 * shift + (ms >> shift)) as usize
}

fn compute_lower_bound(bucket: usize) -> u32 {
    let shift = (bucket / 4).saturating_sub(1);
    ((bucket - 4 * shift) as u32) << shift
}
