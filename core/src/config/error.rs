use core::fmt::{self, Write};

use super::keys::Key;
use super::print::{self, Quoted};
use super::{Config, MAX_DOCUMENT_LEN, Value};

/// Why a policy document is invalid. Its message is the same in every language.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    key: Option<Key>,
    problem: Problem,
    /// The user's input: an unknown key's path, or an invalid value.
    written: Excerpt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "json"), allow(dead_code))]
pub(super) enum Problem {
    UnknownKey,
    BadValue,
    Duplicate,
    SectionOff,
    Exceeds { other: Key, limit: u32 },
    NotAnObject,
    TooLarge,
    Syntax { cause: &'static str, line: u32, column: u32 },
}

/// A prefix of some text, ending in `...` if it was truncated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Excerpt(heapless::String<64, u8>);

impl Write for Excerpt {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.0.len() >= 56 {
                return self.0.push_str("...").map_err(|_| fmt::Error).and(Err(fmt::Error));
            }
            self.0.push(if character.is_control() { '?' } else { character }).map_err(|_| fmt::Error)?;
        }
        Ok(())
    }
}

impl Excerpt {
    fn from_writer(print: impl FnOnce(&mut dyn Write) -> fmt::Result) -> Self {
        let mut excerpt = Self::default();
        // An error only means that the text was truncated.
        let _ = print(&mut excerpt);
        excerpt
    }
}

impl ConfigError {
    /// The error for a document over [`MAX_DOCUMENT_LEN`], for hosts that find out before reading it all.
    #[doc(hidden)]
    pub fn for_oversized_document() -> Self {
        Self::for_document(Problem::TooLarge)
    }

    /// The error for a document that is not an object, for hosts that walk their own values.
    #[doc(hidden)]
    pub fn for_non_object() -> Self {
        Self::for_document(Problem::NotAnObject)
    }

    /// The path of the invalid key, if the error concerns one.
    pub fn key(&self) -> Option<&str> {
        match self.problem {
            Problem::UnknownKey => Some(&self.written.0),
            _ => self.key.map(Key::path),
        }
    }

    /// The line and column, from 1, of a JSON syntax error.
    pub fn position(&self) -> Option<(u32, u32)> {
        match self.problem {
            Problem::Syntax { line, column, .. } => Some((line, column)),
            _ => None,
        }
    }

    /// Writes the message, as `Display` does, without linking the formatting machinery.
    pub fn write(&self, out: &mut dyn Write) -> fmt::Result {
        if let Some(path) = self.key() {
            print::write_all(out, &[path, ": "])?;
        }
        match self.problem {
            Problem::UnknownKey => {
                out.write_str("unknown key; expected one of ")?;
                print::write_joined(out, Key::iter_section(self.key), |out, key| out.write_str(key.name()))
            }
            Problem::BadValue => {
                print::write_all(out, &[&self.written.0, " is not allowed; expected "])?;
                self.key.map_or(Ok(()), |key| print::write_allowed_values(out, key.kind()))
            }
            Problem::Duplicate => out.write_str("duplicate key"),
            Problem::SectionOff => out.write_str("cannot be set while its section is false"),
            Problem::Exceeds { other, limit } => {
                print::write_all(out, &[&self.written.0, " is longer than ", other.path(), ", which is \""])?;
                print::Duration(limit.into()).write(out)?;
                out.write_str("\"")
            }
            Problem::NotAnObject => out.write_str("a policy document must be an object"),
            Problem::TooLarge => {
                out.write_str("a policy document may be at most ")?;
                print::write_decimal(out, MAX_DOCUMENT_LEN as u64 / 1024, 0)?;
                out.write_str(" KiB")
            }
            Problem::Syntax { cause, line, column } => {
                out.write_str("invalid JSON at line ")?;
                print::write_decimal(out, line.into(), 0)?;
                out.write_str(", column ")?;
                print::write_decimal(out, column.into(), 0)?;
                print::write_all(out, &[": ", cause])
            }
        }
    }

    pub(super) fn for_document(problem: Problem) -> Self {
        Self { key: None, problem, written: Excerpt::default() }
    }

    pub(super) fn for_key(key: Key, problem: Problem) -> Self {
        Self { key: Some(key), problem, written: Excerpt::default() }
    }

    pub(super) fn for_unknown_key(path: &str) -> Self {
        let section = path.split_once('.').and_then(|(section, _)| Key::from_path(section));
        let key = section.filter(|section| section.kind().is_object());
        Self { key, problem: Problem::UnknownKey, written: Excerpt::from_writer(|out| out.write_str(path)) }
    }

    pub(super) fn for_value(key: Key, value: Value) -> Self {
        let written = Excerpt::from_writer(|out| match value {
            Value::Null => out.write_str("null"),
            Value::Bool(flag) => out.write_str(if flag { "true" } else { "false" }),
            Value::Number(text) | Value::Other(text) => out.write_str(text),
            Value::Text(text) => Quoted(text).write(out),
            Value::Object => out.write_str("an object"),
            Value::List => out.write_str("a list"),
        });
        Self { key: Some(key), problem: Problem::BadValue, written }
    }

    pub(super) fn for_conflict(config: &Config, key: Key, other: Key) -> Self {
        let written = Excerpt::from_writer(|out| print::write_setting(out, config, key));
        Self { key: Some(key), problem: Problem::Exceeds { other, limit: config.get(other) }, written }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f)
    }
}

impl core::error::Error for ConfigError {}

#[cfg(feature = "defmt")]
impl defmt::Format for ConfigError {
    fn format(&self, f: defmt::Formatter) {
        defmt::write!(f, "{}", defmt::Display2Format(self));
    }
}
