//! The list of a name's origins, through which a command reaches all of their records.

use super::codec::{Bytes, FormatError, MAX_RECORD_LEN, Reader, Writer};

const KIND: u8 = b'O';
const HEADER_LEN: usize = 4;

/// The origins that a fleet has used most recently, as many as fit in one record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Directory<'a> {
    /// Whether the record of a new origin starts with its breaker held open.
    pub is_held_open: bool,
    /// Each origin and a newline, oldest first.
    lines: &'a str,
}

impl<'a> Directory<'a> {
    /// Decodes the value at [`Identity::compute_directory_key`](super::Identity::compute_directory_key).
    pub fn decode(bytes: &'a [u8]) -> Result<Self, FormatError> {
        let Some((&is_held_open @ (0 | 1), lines)) = Reader::open(bytes, KIND)?.rest.split_first() else {
            return Err(FormatError::Damaged);
        };
        let lines = str::from_utf8(lines).map_err(|_| FormatError::Damaged)?;
        Ok(Self { is_held_open: is_held_open == 1, lines })
    }

    /// The origins, oldest first.
    pub fn list_origins(&self) -> impl DoubleEndedIterator<Item = &'a str> + Clone + use<'a> {
        self.lines.split_terminator('\n')
    }

    /// Encodes it with `added` as its newest origin, and without the oldest ones if they no longer fit.
    pub(super) fn encode(&self, added: Option<&str>, bytes: &mut Bytes) {
        let origins = self.list_origins().filter(|origin| Some(*origin) != added).chain(added);
        let mut length = HEADER_LEN + origins.clone().map(|origin| origin.len() + 1).sum::<usize>();
        let mut writer = Writer::new(bytes, KIND, 0);
        writer.write_bytes(&[self.is_held_open.into()]);
        for origin in origins {
            if length > MAX_RECORD_LEN {
                length -= origin.len() + 1;
            } else {
                writer.write_bytes(origin.as_bytes());
                writer.write_bytes(b"\n");
            }
        }
    }
}
