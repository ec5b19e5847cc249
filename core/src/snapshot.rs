//! The envelope format for state that is saved across a deep sleep or a restart.
//!
//! `"YNG"`, a kind byte, a version byte, the payload, then a CRC-32 of all that. Integers are
//! little-endian. Uptime starts again after a restart, so instants are stored as the time left.
//!
//! Bytes after the checksum are padding, such as the rest of a flash page, and are ignored.

use core::fmt;

use crate::time::NEVER;

const MAGIC: [u8; 3] = *b"YNG";
const VERSION: u8 = 1;
const CRC: crc::Crc<u32, crc::NoTable> = crc::Crc::<u32, crc::NoTable>::new(&crc::CRC_32_ISO_HDLC);

/// The CRC of any bytes that end in their own CRC.
const CRC_RESIDUE: u32 = 0x2144_DF1C;

/// The bytes that the envelope adds to a payload.
pub(crate) const OVERHEAD: usize = 9;

/// The `elapsed_ms` of a host that cannot measure how long it slept.
pub(crate) const UNKNOWN_ELAPSED: u64 = 0;

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Kind {
    Policy = b'P',
    Reconnect = b'R',
    Lru = b'L',
    Call = b'W',
    Config = b'C',
}

/// Why a snapshot could not be written or restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SnapshotError {
    /// The buffer, or the store being restored, is too small.
    TooSmall,
    /// The bytes are truncated or corrupted, or are not a snapshot.
    Damaged,
    /// A later release wrote it.
    Newer,
    /// It is a snapshot of a different type of object.
    WrongKind,
    /// Only a call that is waiting between attempts can be saved.
    NotWaiting,
}

impl SnapshotError {
    /// The error message, which is the same in every language.
    pub const fn message(self) -> &'static str {
        match self {
            Self::TooSmall => "the buffer or store is too small for the snapshot",
            Self::Damaged => "the snapshot is damaged",
            Self::Newer => "the snapshot was written by a newer version of yanagi",
            Self::WrongKind => "the snapshot was taken of a different type of object",
            Self::NotWaiting => "the call is not waiting between attempts",
        }
    }
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl core::error::Error for SnapshotError {}

/// Wraps what `payload` writes in the envelope, and returns the whole length.
pub(crate) fn write(
    kind: Kind,
    now: u64,
    out: &mut [u8],
    payload: impl FnOnce(&mut Writer),
) -> Result<usize, SnapshotError> {
    let mut writer = Writer { out, len: 0, now };
    writer.write_bytes(&MAGIC);
    writer.write_bytes(&[kind as u8, VERSION]);
    payload(&mut writer);
    let checksum = CRC.checksum(writer.out.get(..writer.len).ok_or(SnapshotError::TooSmall)?);
    writer.write_u32(checksum);
    if writer.len <= writer.out.len() { Ok(writer.len) } else { Err(SnapshotError::TooSmall) }
}

pub(crate) struct Writer<'a> {
    out: &'a mut [u8],
    len: usize,
    now: u64,
}

impl Writer<'_> {
    pub(crate) fn now(&self) -> u64 {
        self.now
    }

    pub(crate) fn write_bytes(&mut self, bytes: &[u8]) {
        for (target, byte) in self.out.iter_mut().skip(self.len).zip(bytes) {
            *target = *byte;
        }
        self.len = self.len.saturating_add(bytes.len());
    }

    pub(crate) fn write_u32(&mut self, value: u32) {
        self.write_bytes(&value.to_le_bytes());
    }

    pub(crate) fn write_u64(&mut self, value: u64) {
        self.write_bytes(&value.to_le_bytes());
    }

    pub(crate) fn write_instant(&mut self, at: u64) {
        self.write_u64(if at == NEVER { NEVER } else { at.saturating_sub(self.now) });
    }
}

/// The longest prefix of `bytes` that its checksum follows. The envelope stores no length.
fn find_body(bytes: &[u8]) -> Option<&[u8]> {
    let (mut digest, mut len) = (CRC.digest(), 0);
    for (index, byte) in bytes.iter().enumerate() {
        digest.update(&[*byte]);
        if digest.clone().finalize() == CRC_RESIDUE {
            len = index + 1;
        }
    }
    bytes.get(..len.checked_sub(size_of::<u32>())?)
}

/// Reads zeros past the end, and [`finish`](Self::finish) reports it, so callers check once.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    rest: Option<&'a [u8]>,
    now: u64,
    elapsed: u64,
}

impl<'a> Reader<'a> {
    pub(crate) fn open(kind: Kind, bytes: &'a [u8], elapsed: u64, now: u64) -> Result<Self, SnapshotError> {
        let body = find_body(bytes).ok_or(SnapshotError::Damaged)?;
        let (&[y, n, g, found, version], payload) = body.split_first_chunk().ok_or(SnapshotError::Damaged)?;
        if [y, n, g] != MAGIC || version == 0 {
            Err(SnapshotError::Damaged)
        } else if version > VERSION {
            Err(SnapshotError::Newer)
        } else if found != kind as u8 {
            Err(SnapshotError::WrongKind)
        } else {
            Ok(Self { rest: Some(payload), now, elapsed })
        }
    }

    pub(crate) fn now(&self) -> u64 {
        self.now
    }

    /// The time between the snapshot and [`now`](Self::now).
    pub(crate) fn elapsed(&self) -> u64 {
        self.elapsed
    }

    /// If the elapsed time is unknown, takes it to be the time until the instant that is read next.
    pub(crate) fn default_elapsed_to_next_instant(&mut self) {
        if self.elapsed == UNKNOWN_ELAPSED {
            self.elapsed = self.clone().read_u64();
        }
    }

    pub(crate) fn read_array<const N: usize>(&mut self) -> [u8; N] {
        let split = self.rest.and_then(<[u8]>::split_first_chunk);
        self.rest = split.map(|(_, rest)| rest);
        split.map_or([0; N], |(chunk, _)| *chunk)
    }

    pub(crate) fn read_u32(&mut self) -> u32 {
        u32::from_le_bytes(self.read_array())
    }

    pub(crate) fn read_u64(&mut self) -> u64 {
        u64::from_le_bytes(self.read_array())
    }

    pub(crate) fn read_instant(&mut self) -> u64 {
        match self.read_u64() {
            NEVER => NEVER,
            left => self.now.saturating_add(left.saturating_sub(self.elapsed)),
        }
    }

    /// The unread bytes.
    pub(crate) fn rest(&self) -> Result<&'a [u8], SnapshotError> {
        self.rest.ok_or(SnapshotError::Damaged)
    }

    pub(crate) fn finish(self) -> Result<(), SnapshotError> {
        if self.rest()?.is_empty() { Ok(()) } else { Err(SnapshotError::Damaged) }
    }
}
