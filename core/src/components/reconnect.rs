use crate::snapshot::{self, Kind, Reader, SnapshotError};
use crate::time::{NEVER, add_duration};
use crate::{Config, Delays, Rng};

/// Backoff for a long-lived connection. It resets only once a connection has stayed up for `retry.reset_after`,
/// so delays keep growing if a server accepts and then closes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reconnect {
    delays: Delays,
    reset_after: u32,
    stable_at: u64,
}

impl Reconnect {
    /// The size of a [`snapshot`](Self::snapshot).
    pub const SNAPSHOT_LEN: usize = snapshot::OVERHEAD + 16;

    /// Follows the `retry` section of `config`.
    pub const fn new(config: &Config, seed: u64) -> Self {
        let delays = Delays::new(config.backoff(), seed);
        Self { delays, reset_after: config.reset_after(), stable_at: NEVER }
    }

    /// The connection is up.
    pub fn connected(&mut self, now: u64) {
        self.stable_at = self.stable_at.min(add_duration(now, self.reset_after));
    }

    /// The connection was lost, or could not be made. Returns how long to wait before the next try.
    pub fn disconnected(&mut self, now: u64) -> u32 {
        if now >= self.stable_at {
            self.delays.reset();
        }
        self.stable_at = NEVER;
        self.delays.next_ms()
    }

    /// How many delays have been drawn since the last stable connection ended.
    pub const fn failures(&self) -> u32 {
        self.delays.retries()
    }

    /// Starts again from the first delay, in the disconnected state. Call it after closing a connection on purpose,
    /// or when the network has changed.
    pub fn reset(&mut self) {
        self.delays.reset();
        self.stable_at = NEVER;
    }

    /// Follows the `retry` section of `config` from the next delay and the next connection. The failure count is kept.
    pub fn reconfigure(&mut self, config: &Config) {
        (self.delays.backoff, self.reset_after) = (config.backoff(), config.reset_after());
    }

    /// Replaces the generator, as a forked process must.
    pub fn reseed(&mut self, seed: u64) {
        self.delays.reseed(seed);
    }

    /// Writes the retry count and generator into `out`, and returns the length.
    ///
    /// A connection that is up counts as stable, however short it is: the host ends it, not the server.
    pub fn snapshot(&self, now: u64, out: &mut [u8]) -> Result<usize, SnapshotError> {
        let mut current = self.clone();
        if self.is_connected() {
            current.reset();
        }
        snapshot::write(Kind::Reconnect, now, out, |writer| {
            writer.write_u64(current.delays.rng.0);
            writer.write_u32(current.delays.retries);
            writer.write_u32(current.delays.previous);
        })
    }

    /// Restores a snapshot, in the disconnected state. On an error nothing changes.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), SnapshotError> {
        let mut reader = Reader::open(Kind::Reconnect, bytes, 0, 0)?;
        let (rng, retries, previous) = (Rng(reader.read_u64()), reader.read_u32(), reader.read_u32());
        reader.finish()?;
        self.delays = Delays { backoff: self.delays.backoff, rng, retries, previous };
        self.stable_at = NEVER;
        Ok(())
    }

    const fn is_connected(&self) -> bool {
        self.stable_at != NEVER
    }
}
