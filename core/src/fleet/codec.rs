//! The header and integer encoding of a fleet's records.
//!
//! In memory, an instant is on the process's own clock. A record stores it relative to the time of the write.

use core::fmt;

/// The maximum size of a record.
pub const MAX_RECORD_LEN: usize = 2048;
const VERSION: u8 = 1;
/// Decoded integers are at most this, so that no sum of them overflows.
pub(super) const MAX_INTEGER: i64 = 1 << 52;
/// An instant before every other, for an event that has not occurred.
pub(super) const LONG_AGO: i64 = -4 * MAX_INTEGER;

pub(super) type Bytes = heapless::Vec<u8, MAX_RECORD_LEN>;

/// Why a stored value could not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormatError {
    /// The bytes are not a record of this kind.
    Damaged,
    /// The record has a newer format version.
    Newer,
}

impl fmt::Display for FormatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Damaged => "the stored value is not a fleet record",
            Self::Newer => "the fleet record was written by a newer version of yanagi",
        })
    }
}

impl core::error::Error for FormatError {}

pub(super) fn to_instant(now: u64) -> i64 {
    now.min(MAX_INTEGER as u64) as i64
}

/// A finite duration, which is zero if `ms` is negative.
pub(super) fn to_duration(ms: i64) -> u32 {
    ms.clamp(0, i64::from(crate::UNLIMITED) - 1) as u32
}

/// Output beyond [`MAX_RECORD_LEN`] is dropped. The capacities of a record's lists keep it below that.
pub(super) struct Writer<'a> {
    bytes: &'a mut Bytes,
    now: i64,
}

impl<'a> Writer<'a> {
    /// The first byte is printable, which no version of an idempotency record is.
    pub(super) fn new(bytes: &'a mut Bytes, kind: u8, now: i64) -> Self {
        bytes.clear();
        let mut writer = Self { bytes, now };
        writer.write_bytes(&[b'Y', kind, VERSION]);
        writer
    }

    pub(super) fn write_bytes(&mut self, bytes: &[u8]) {
        let _ = self.bytes.extend_from_slice(bytes);
    }

    /// Writes unsigned LEB128.
    pub(super) fn write_integer(&mut self, value: impl Into<i64>) {
        let mut value = value.into().clamp(0, MAX_INTEGER);
        while value >= 0x80 {
            self.write_bytes(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.write_bytes(&[value as u8]);
    }

    /// Writes 0 for [`LONG_AGO`], an odd number for the future, and an even one for the past.
    pub(super) fn write_instant(&mut self, instant: i64) {
        self.write_integer(match instant - self.now {
            ahead @ 0.. => 2 * ahead + 1,
            behind if behind > -MAX_INTEGER / 2 => -2 * behind,
            _ => 0,
        });
    }
}

pub(super) struct Reader<'a> {
    pub(super) rest: &'a [u8],
    /// The time of the write, on the reader's clock.
    pub(super) written_at: i64,
}

impl<'a> Reader<'a> {
    pub(super) fn open(bytes: &'a [u8], kind: u8) -> Result<Self, FormatError> {
        match bytes {
            [b'Y', found, version, ..] if *found == kind && *version > VERSION => Err(FormatError::Newer),
            [b'Y', found, VERSION, rest @ ..] if *found == kind && bytes.len() <= MAX_RECORD_LEN => {
                Ok(Self { rest, written_at: 0 })
            }
            _ => Err(FormatError::Damaged),
        }
    }

    pub(super) fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*array)
    }

    pub(super) fn read_integer(&mut self) -> Option<i64> {
        let mut value = 0;
        for shift in (0..56).step_by(7) {
            let [byte] = self.read_array()?;
            value |= i64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (value <= MAX_INTEGER).then_some(value);
            }
        }
        None
    }

    pub(super) fn read_u32(&mut self) -> Option<u32> {
        self.read_integer()?.try_into().ok()
    }

    pub(super) fn read_instant(&mut self) -> Option<i64> {
        Some(match self.read_integer()? {
            0 => LONG_AGO,
            code if code % 2 == 1 => self.written_at + code / 2,
            code => self.written_at - code / 2,
        })
    }
}
