use crate::snapshot::{Reader, Writer};
use crate::time::add_duration;

const BUCKETS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OutcomeCounts {
    pub(super) successes: u32,
    pub(super) failures: u32,
    /// The maximum latency of a success.
    pub(super) max_latency_ms: u32,
}

impl OutcomeCounts {
    const ZERO: Self = Self { successes: 0, failures: 0, max_latency_ms: 0 };
}

/// Recent outcomes, in buckets that each cover an eighth of the window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) newest_ends: u64,
    pub(super) newest: OutcomeCounts,
    older: [OutcomeCounts; BUCKETS - 1],
}

impl Window {
    pub(super) const EMPTY: Self =
        Self { newest_ends: 0, newest: OutcomeCounts::ZERO, older: [OutcomeCounts::ZERO; BUCKETS - 1] };

    /// The bucket that `now` falls in.
    #[inline]
    pub(super) fn get_bucket(&mut self, window: u32, now: u64) -> &mut OutcomeCounts {
        if now >= self.newest_ends {
            self.rotate_buckets(window / BUCKETS as u32, now);
        }
        &mut self.newest
    }

    pub(super) fn sum_buckets(&mut self, window: u32, now: u64) -> OutcomeCounts {
        let newest = *self.get_bucket(window, now);
        self.older.iter().fold(newest, |sum, bucket| OutcomeCounts {
            successes: sum.successes.saturating_add(bucket.successes),
            failures: sum.failures.saturating_add(bucket.failures),
            max_latency_ms: sum.max_latency_ms.max(bucket.max_latency_ms),
        })
    }

    #[cold]
    fn rotate_buckets(&mut self, width: u32, now: u64) {
        for _ in 0..BUCKETS {
            for bucket in &mut self.older {
                core::mem::swap(bucket, &mut self.newest);
            }
            self.newest = OutcomeCounts::ZERO;
            self.newest_ends = add_duration(self.newest_ends, width);
            if now < self.newest_ends {
                return;
            }
        }
        self.newest_ends = add_duration(now, width);
    }

    pub(super) fn save(&self, window: u32, writer: &mut Writer) {
        let mut current = self.clone();
        current.get_bucket(window, writer.now());
        writer.write_u64(current.newest_ends.saturating_sub(writer.now()));
        for bucket in core::iter::once(&current.newest).chain(&current.older) {
            writer.write_u32(bucket.successes);
            writer.write_u32(bucket.failures);
            writer.write_u32(bucket.max_latency_ms);
        }
    }

    pub(super) fn load(window: u32, reader: &mut Reader) -> Self {
        let mut loaded = Self { newest_ends: reader.read_u64(), ..Self::EMPTY };
        for bucket in core::iter::once(&mut loaded.newest).chain(&mut loaded.older) {
            *bucket = OutcomeCounts {
                successes: reader.read_u32(),
                failures: reader.read_u32(),
                max_latency_ms: reader.read_u32(),
            };
        }
        // Rotate by the time elapsed since the snapshot, then rebase on the current clock.
        loaded.get_bucket(window, reader.elapsed());
        loaded.newest_ends = reader.now().saturating_add(loaded.newest_ends.saturating_sub(reader.elapsed()));
        loaded
    }
}
