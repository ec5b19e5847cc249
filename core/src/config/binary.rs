//! The binary form of a [`Config`], for devices that receive a policy and have no JSON parser.
//!
//! The [envelope](crate::snapshot) holds one entry for each word that differs from its default: a 16-bit id, then
//! the value in LEB128. An id is a hash of the key's path, so it does not depend on the order of the key table.
//!
//! A new key needs no new version: an absent key takes its default, and an unknown one is rejected, never ignored.
//! A change to a default or to the meaning of a word does need one.

use core::fmt;

use super::keys::Key;
use super::kind::{Keyword, Kind, QUANTILE_BASE};
use super::{ALL_METHODS, Config};
use crate::backoff::{FACTOR_ONE, convert_millionths_to_factor};
use crate::snapshot::{self, Reader, SnapshotError, Writer};
use crate::{MAX_DURATION, UNLIMITED};

/// Why an encoded config was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum DecodeError {
    /// The bytes are truncated or corrupted, or are not an encoded config.
    Damaged,
    /// It has a format version, a key or a value that this release does not support.
    Newer,
}

impl DecodeError {
    /// The error message, which is the same in every language.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Damaged => "the encoded config is damaged",
            Self::Newer => {
                "the encoded config has a version, key or value that needs a newer version of yanagi"
            }
        }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl core::error::Error for DecodeError {}

impl Config {
    /// A buffer size that fits any [encoded](Self::encode) config.
    pub const MAX_ENCODED_LEN: usize = snapshot::OVERHEAD + Self::WORDS * (2 + 5);

    /// The tag of a generated C constant. Its layout may change in any release, so the lower 16 bits identify the
    /// release. The upper 16 bits are constant.
    #[doc(hidden)]
    pub const STAMP: u32 = {
        let version_hash = hash_bytes(HASH_SEED, env!("CARGO_PKG_VERSION").as_bytes());
        0x7963_0000
            | hash_words(hash_words(version_hash, &Self::DEFAULT.words), &Self::DEFAULT.statuses) >> 16
    };

    /// Writes the binary form into `out`, and returns its length.
    ///
    /// # Errors
    /// [`SnapshotError::TooSmall`] if it does not fit in `out`.
    ///
    /// ```
    /// use yanagi::Config;
    ///
    /// let config = yanagi::config::Preset::Device.config();
    /// let mut buffer = [0; Config::MAX_ENCODED_LEN];
    /// let len = config.encode(&mut buffer)?;
    /// assert_eq!(Config::decode(&buffer[..len])?, config);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn encode(&self, out: &mut [u8]) -> Result<usize, SnapshotError> {
        snapshot::write(snapshot::Kind::Config, 0, out, |writer| {
            for ((id, word), default) in WORD_IDS.iter().zip(self.to_words()).zip(Self::DEFAULT.to_words()) {
                if word != default {
                    writer.write_bytes(&id.to_le_bytes());
                    write_varint(writer, word);
                }
            }
        })
    }

    /// Reads the binary form that [`encode`](Self::encode) or `yanagi check --encode` wrote. Padding after it is
    /// ignored.
    ///
    /// # Errors
    /// [`DecodeError`] if `bytes` is damaged, or needs a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut config = Self::DEFAULT;
        config.apply_encoded(bytes).map(|()| config)
    }

    /// Decodes in place, which takes half the stack. `self` must be the default, and is unspecified after an error.
    #[doc(hidden)]
    pub fn apply_encoded(&mut self, bytes: &[u8]) -> Result<(), DecodeError> {
        let payload = Reader::open(snapshot::Kind::Config, bytes, 0, 0).and_then(|reader| reader.rest());
        let mut rest = payload.map_err(|error| match error {
            SnapshotError::Newer => DecodeError::Newer,
            _ => DecodeError::Damaged,
        })?;
        while !rest.is_empty() {
            let (id, value) = rest.split_first_chunk().ok_or(DecodeError::Damaged)?;
            let word;
            (word, rest) = read_varint(value).ok_or(DecodeError::Damaged)?;
            let index = WORD_IDS.iter().position(|known| known.to_le_bytes() == *id);
            index.and_then(|index| self.set_valid_word(index, word)).ok_or(DecodeError::Newer)?;
        }
        Ok(())
    }

    /// Stores `word` at `index`, unless no document could produce it.
    fn set_valid_word(&mut self, index: usize, word: u32) -> Option<()> {
        let target = match WORD_KEYS.get(index) {
            Some(key) => self.words.get_mut(index).filter(|_| is_valid_word(key.kind(), word)),
            None => self.statuses.get_mut(index - Key::WORD_COUNT),
        };
        target.map(|target| *target = word)
    }
}

/// The first key that is stored in each word.
#[allow(clippy::indexing_slicing, reason = "evaluated at compile time")]
const WORD_KEYS: [Key; Key::WORD_COUNT] = {
    let (mut keys, mut rest) = ([Key::Name; Key::WORD_COUNT], Key::ALL);
    while let [earlier @ .., key] = rest {
        (keys[key.get_word_index()], rest) = (*key, earlier);
    }
    keys
};

/// The id of each word. Those of the status set count up from the id of its key.
#[allow(clippy::indexing_slicing, reason = "evaluated at compile time")]
static WORD_IDS: [u16; Config::WORDS] = {
    let (mut ids, mut index) = ([0; Config::WORDS], 0);
    while index < ids.len() {
        ids[index] = match index.checked_sub(Key::WORD_COUNT) {
            None => hash_path(WORD_KEYS[index].path()),
            Some(offset) => hash_path(Key::Statuses.path()).wrapping_add(offset as u16),
        };
        let mut earlier = 0;
        while earlier < index {
            assert!(ids[earlier] != ids[index], "two keys have the same id: rename the new key");
            earlier += 1;
        }
        index += 1;
    }
    ids
};

const fn hash_path(path: &str) -> u16 {
    (hash_bytes(HASH_SEED, path.as_bytes()) >> 16) as u16
}

const HASH_SEED: u32 = 0x811C_9DC5;

/// 32-bit FNV-1a.
const fn hash_bytes(mut hash: u32, mut bytes: &[u8]) -> u32 {
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = ((hash ^ *byte as u32).wrapping_mul(0x0100_0193), rest);
    }
    hash
}

const fn hash_words(mut hash: u32, mut words: &[u32]) -> u32 {
    while let [word, rest @ ..] = words {
        (hash, words) = (hash_bytes(hash, &word.to_le_bytes()), rest);
    }
    hash
}

fn is_valid_word(kind: Kind, word: u32) -> bool {
    const MIN_FACTOR: u32 = convert_millionths_to_factor(1_010_000);
    match kind {
        Kind::Group | Kind::Text | Kind::Statuses => word == 0,
        Kind::Section | Kind::Flag => word <= 1,
        Kind::Word(words) => (word as usize) < words.len(),
        Kind::Number { min, max, or, .. } => {
            (min..=max).contains(&word) || (word == UNLIMITED && or != Keyword::None)
        }
        Kind::Factor => word == FACTOR_ONE || (MIN_FACTOR..=100 * FACTOR_ONE).contains(&word),
        Kind::Thousandths => word <= 1_000_000_000,
        Kind::DelayOrQuantile => {
            word <= MAX_DURATION || (QUANTILE_BASE + 500..QUANTILE_BASE + 1000).contains(&word)
        }
        Kind::Origins => true,
        Kind::Methods => word <= ALL_METHODS,
    }
}

fn write_varint(writer: &mut Writer, mut value: u32) {
    while value >= 0x80 {
        writer.write_bytes(&[value as u8 | 0x80]);
        value >>= 7;
    }
    writer.write_bytes(&[value as u8]);
}

/// Returns the value and the bytes after it, or `None` if it is truncated or exceeds 32 bits.
fn read_varint(mut bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte;
        (byte, bytes) = bytes.split_first().filter(|(byte, _)| shift < 28 || **byte < 16)?;
        value |= u32::from(byte & 0x7F) << shift;
        if *byte < 0x80 {
            return Some((value, bytes));
        }
        shift += 7;
    }
}
