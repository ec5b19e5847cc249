use core::hash::Hasher;

use super::error::{ConfigError, Problem};
use super::keys::Key;
use super::kind::{Kind, is_same_word};
use super::number::parse_scaled;
use super::{Config, Origin, Value, methods, statuses};

pub(super) const MAX_NAME_LEN: usize = 128;
pub(super) const MAX_ORIGINS_LEN: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct KeySet(u128);

impl KeySet {
    pub(super) fn contains(self, key: Key) -> bool {
        self.0 >> key as u8 & 1 == 1
    }

    fn insert(&mut self, key: Key) {
        self.0 |= 1 << key as u8;
    }
}

/// A builder for a policy document: [`set`](Self::set) each key, then [`finish`](Self::finish).
///
/// ```
/// let mut document = yanagi::Document::new();
/// document.set("retry.max_attempts", "3")?.set("timeout.total", "2s")?.set("breaker", false)?;
/// assert_eq!(document.finish()?.config().total_timeout(), 2000);
/// # Ok::<(), yanagi::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    pub(super) values: Config,
    pub(super) written: KeySet,
    /// The keys set since the document was created or amended, to detect duplicates.
    pub(super) seen: KeySet,
    pub(super) name: heapless::String<MAX_NAME_LEN>,
    /// Each origin in normalised form, followed by a space.
    pub(super) origins: heapless::String<MAX_ORIGINS_LEN>,
}

impl Default for Document {
    fn default() -> Self {
        Self::new()
    }
}

impl Document {
    /// An empty document.
    pub const fn new() -> Self {
        Self {
            values: Config::DEFAULT,
            written: KeySet(0),
            seen: KeySet(0),
            name: heapless::String::new(),
            origins: heapless::String::new(),
        }
    }

    /// Sets the key at `path`, such as `"retry.base"`. Setting a key enables its section.
    pub fn set<'a>(&mut self, path: &str, value: impl Into<Value<'a>>) -> Result<&mut Self, ConfigError> {
        self.set_value(path, value.into()).map(|()| self)
    }

    /// Adds an item to the list that was [`set`](Self::set) at `path`.
    pub fn push<'a>(&mut self, path: &str, item: impl Into<Value<'a>>) -> Result<&mut Self, ConfigError> {
        self.push_value(path, item.into()).map(|()| self)
    }

    fn set_value(&mut self, path: &str, value: Value) -> Result<(), ConfigError> {
        // Editors find the JSON Schema through this key.
        if let ("$schema", Value::Text(_)) = (path, value) {
            return Ok(());
        }
        let key = find_key(path)?;
        if self.seen.contains(key) {
            return Err(ConfigError::for_key(key, Problem::Duplicate));
        }
        let word = key.kind().parse_value(value).ok_or_else(|| ConfigError::for_value(key, value))?;
        if let Some(section) = key.section().filter(|section| section.kind() == Kind::Section) {
            if self.seen.contains(section) && self.values.get(section) == 0 {
                return Err(ConfigError::for_key(key, Problem::SectionOff));
            }
            self.write(section, 1);
        }
        match (key.kind(), value) {
            (Kind::Section, _) if word == 0 => {
                if let Some(member) = key.members().find(|member| self.seen.contains(*member)) {
                    return Err(ConfigError::for_key(member, Problem::SectionOff));
                }
            }
            (Kind::Text, Value::Text(name)) => {
                let printable = !name.is_empty() && !name.chars().any(char::is_control);
                let name = name.try_into().ok().filter(|_| printable);
                self.name = name.ok_or_else(|| ConfigError::for_value(key, value))?;
            }
            (Kind::Origins, _) => self.origins.clear(),
            (Kind::Statuses, _) => self.values.statuses = Default::default(),
            _ => {}
        }
        self.seen.insert(key);
        self.write(key, word);
        Ok(())
    }

    fn push_value(&mut self, path: &str, item: Value) -> Result<(), ConfigError> {
        let key = find_key(path)?;
        if !self.seen.contains(key) {
            self.set_value(path, Value::List)?;
        }
        let added = match (key.kind(), item) {
            (Kind::Origins, Value::Text(text)) => self.add_origin(text),
            (Kind::Statuses, Value::Text(text) | Value::Number(text)) => self.add_statuses(text),
            (Kind::Methods, Value::Text(text)) => methods::get_method_bit(text.trim_ascii())
                .map(|bit| self.write(key, self.values.get(key) | bit)),
            _ => None,
        };
        added.ok_or_else(|| ConfigError::for_value(key, item))
    }

    fn add_origin(&mut self, text: &str) -> Option<()> {
        let start = self.origins.len();
        let appended = Origin::append_pattern(text.trim_ascii(), &mut self.origins);
        let (earlier, origin) = self.origins.split_at_checked(start)?;
        let is_duplicate = earlier.split(' ').any(|known| known == origin);
        let mut hasher = siphasher::sip::SipHasher13::new();
        hasher.write(origin.as_bytes());
        if appended.is_none() || is_duplicate || self.origins.push(' ').is_err() {
            self.origins.truncate(start);
            return appended.filter(|()| is_duplicate);
        }
        // A sum, so that the fingerprint does not depend on their order.
        self.write(Key::PropagateTo, self.values.get(Key::PropagateTo).wrapping_add(hasher.finish() as u32));
        Some(())
    }

    fn add_statuses(&mut self, text: &str) -> Option<()> {
        let mut range = match text.as_bytes().trim_ascii() {
            [b'5', b'x' | b'X', b'x' | b'X'] => 500..=599,
            number => u16::try_from(parse_scaled(number, 1)?).ok().map(|status| status..=status)?,
        };
        range.try_for_each(|status| statuses::insert_status(&mut self.values.statuses, status))
    }

    fn write(&mut self, key: Key, word: u32) {
        self.values.set(key, word);
        self.written.insert(key);
    }
}

fn find_key(path: &str) -> Result<Key, ConfigError> {
    Key::from_path(path).ok_or_else(|| ConfigError::for_unknown_key(path))
}

impl Key {
    pub(super) fn from_path(path: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|key| is_same_word(key.path(), path))
    }

    /// The part of its path after the section.
    pub(super) fn name(self) -> &'static str {
        // `rsplit` would add a kilobyte of reverse searcher to the WebAssembly module.
        self.path().split_once('.').map_or(self.path(), |(_, name)| name)
    }

    pub(super) fn section(self) -> Option<Self> {
        let before = Self::ALL.get(..self as usize)?;
        before.iter().rev().copied().find(|key| key.kind().is_object()).filter(|_| self.path().contains('.'))
    }

    pub(super) fn members(self) -> impl Iterator<Item = Self> {
        Self::iter_section(Some(self))
    }

    /// The keys of a section, or of the top level.
    pub(super) fn iter_section(section: Option<Self>) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |key| key.section() == section)
    }
}
