//! Snapshots of an [`Lru`].

use super::table::Slot;
use super::{Digest, KeyDigest, Lru, Record, Status};
use crate::slots::{List, Slots};
use crate::snapshot::{self, Kind, Reader, SnapshotError};

/// The secret and the record count.
const HEADER_LEN: usize = 16 + 4;
/// Slot, key, fingerprint, a done flag, and two durations.
const RECORD_LEN: usize = 4 + 16 + 8 + 1 + 8 + 8;

impl<S> Lru<S> {
    /// The size in bytes of a snapshot of `records` records, excluding the host's `results`.
    pub const fn snapshot_len(records: usize) -> usize {
        records.saturating_mul(RECORD_LEN).saturating_add(snapshot::OVERHEAD + HEADER_LEN)
    }
}

impl<S: Slots<Slot>> Lru<S> {
    /// Writes every record into `out`, followed by `results`: the host's own bytes, which
    /// [`restore`](Self::restore) returns. Returns the length. The snapshot contains the secret.
    pub fn snapshot(&self, results: &[u8], now: u64, out: &mut [u8]) -> Result<usize, SnapshotError> {
        snapshot::write(Kind::Lru, now.max(self.clock.0), out, |writer| {
            writer.write_bytes(&self.digest.0);
            writer.write_u32(self.len);
            for mut index in self.get_list_heads() {
                while let Some(slot @ Slot { key, evictable_at, links, .. }) = self.table.get(index)
                    && let Some(record) = slot.record()
                {
                    writer.write_u32(index);
                    key.0.into_iter().for_each(|half| writer.write_u64(half));
                    writer.write_u64(record.fingerprint);
                    writer.write_bytes(&[(record.status == Status::Done).into()]);
                    writer.write_instant(record.expires_at(&self.retention));
                    writer.write_instant(*evictable_at);
                    index = links.next;
                }
            }
            writer.write_bytes(results);
        })
    }

    /// Replaces every record with those of a snapshot written `elapsed_ms` ago, each in its original
    /// slot, and returns the host's bytes. Records that were running are restored as unknown.
    /// On an error nothing changes.
    pub fn restore<'a>(
        &mut self,
        bytes: &'a [u8],
        elapsed_ms: u64,
        now: u64,
    ) -> Result<&'a [u8], SnapshotError> {
        let now = now.max(self.clock.0);
        let mut reader = Reader::open(Kind::Lru, bytes, elapsed_ms, now)?;
        let (digest, count) = (Digest(reader.read_array()), reader.read_u32());
        let (mut validator, mut used) = (reader.clone(), 0);
        for _ in 0..count {
            used = read_record(&mut validator, 0).0.saturating_add(1).max(used);
            validator.rest()?;
        }
        let results = validator.rest()?;
        if !self.table.slots.ensure_len(used as usize) {
            return Err(SnapshotError::TooSmall);
        }

        self.clock.advance(now);
        (self.finished, self.pinned, self.free) = (List::EMPTY, List::EMPTY, List::EMPTY);
        #[cfg(feature = "durable")]
        {
            self.guaranteed = List::EMPTY;
        }
        (self.digest, self.table.used, self.len) = (digest, 0, 0);
        while self.table.used < used && self.add_free_slot().is_some() {}
        // No ticket has this fence, so no earlier ticket can change a restored record.
        self.last_fence = self.last_fence.wrapping_add(1);
        for _ in 0..count {
            let (index, key, record, evictable_at) = read_record(&mut reader, self.last_fence);
            if self.table.get(index).is_some_and(|slot| slot.record().is_none())
                && self.table.find_slot(&key).is_none()
            {
                self.table.insert(index, key);
                self.write_slot(index, Some(record), evictable_at);
            }
        }
        Ok(results)
    }
}

fn read_record(reader: &mut Reader, owner: u32) -> (u32, KeyDigest, Record<u64, u32>, u64) {
    let (index, key, fingerprint) =
        (reader.read_u32(), KeyDigest([reader.read_u64(), reader.read_u64()]), reader.read_u64());
    let status = if reader.read_array() == [1] { Status::Done } else { Status::Unknown };
    (index, key, Record { status, fingerprint, owner, until: reader.read_instant() }, reader.read_instant())
}
