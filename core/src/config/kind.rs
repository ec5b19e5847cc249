//! What each kind of key accepts.

use super::Value;
use super::number::{parse_duration, parse_scaled};
use crate::backoff::convert_millionths_to_factor;
use crate::{MAX_DURATION, UNLIMITED};

/// `hedge.after` stores a quantile as this plus its thousandths, which exceeds every valid duration.
pub(crate) const QUANTILE_BASE: u32 = 4_000_000_000;

/// The keyword, if any, that a numeric key also accepts. Either is stored as [`UNLIMITED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keyword {
    None,
    Unlimited,
    False,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Count,
    Milliseconds,
    Millionths,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// An object that `false` disables.
    Section,
    /// An object that cannot be disabled.
    Group,
    Text,
    Flag,
    Word(&'static [&'static str]),
    Number {
        unit: Unit,
        min: u32,
        max: u32,
        or: Keyword,
    },
    Factor,
    Thousandths,
    DelayOrQuantile,
    Origins,
    Statuses,
    Methods,
}

impl Kind {
    pub(super) const fn count(min: u32, max: u32) -> Self {
        Self::Number { unit: Unit::Count, min, max, or: Keyword::None }
    }

    pub(super) const fn duration(min: u32) -> Self {
        Self::Number { unit: Unit::Milliseconds, min, max: MAX_DURATION, or: Keyword::None }
    }

    pub(super) const fn ratio(min: u32) -> Self {
        Self::Number { unit: Unit::Millionths, min, max: 1_000_000, or: Keyword::None }
    }

    pub(super) const fn or_unlimited(self) -> Self {
        self.with_keyword(Keyword::Unlimited)
    }

    pub(super) const fn or_false(self) -> Self {
        self.with_keyword(Keyword::False)
    }

    const fn with_keyword(self, or: Keyword) -> Self {
        match self {
            Self::Number { unit, min, max, .. } => Self::Number { unit, min, max, or },
            other => other,
        }
    }

    pub(super) const fn is_object(self) -> bool {
        matches!(self, Self::Section | Self::Group)
    }

    /// The 32-bit word that stores `value`, if it is valid for this kind. Lists and text are stored elsewhere.
    pub(super) fn parse_value(self, value: Value) -> Option<u32> {
        let text = match value {
            Value::Text(text) | Value::Number(text) => text.trim_ascii(),
            _ => "",
        };
        let within = |number: Option<u64>, min: u32, max: u32| {
            u32::try_from(number?).ok().filter(|number| (min..=max).contains(number))
        };
        match (self, value) {
            (Self::Section, Value::Object) => Some(1),
            (Self::Group, Value::Object) | (Self::Text, Value::Text(_)) => Some(0),
            (Self::Origins | Self::Statuses | Self::Methods, Value::List) => Some(0),
            (Self::Section | Self::Flag, _) => parse_flag(value).map(u32::from),
            (Self::Word(words), _) => {
                words.iter().position(|word| is_same_word(word, text)).map(|index| index as u32)
            }
            (Self::Number { or: Keyword::Unlimited, .. }, _) if is_same_word(text, "unlimited") => {
                Some(UNLIMITED)
            }
            (Self::Number { or: Keyword::False, .. }, _) if parse_flag(value) == Some(false) => {
                Some(UNLIMITED)
            }
            (Self::Number { unit, min, max, .. }, _) => within(unit.read(text), min, max),
            (Self::Factor, _) => within(parse_scaled(text.as_bytes(), 1_000_000), 1_000_000, 100_000_000)
                .filter(|factor| !(1_000_001..1_010_000).contains(factor))
                .map(convert_millionths_to_factor),
            (Self::Thousandths, _) => within(parse_scaled(text.as_bytes(), 1000), 0, 1_000_000_000),
            (Self::DelayOrQuantile, _) => match text.as_bytes() {
                [b'p' | b'P', percent @ ..] => {
                    within(parse_scaled(percent, 10), 500, 999).map(|thousandths| QUANTILE_BASE + thousandths)
                }
                _ => within(parse_duration(text), 0, MAX_DURATION),
            },
            _ => None,
        }
    }
}

impl Unit {
    fn read(self, text: &str) -> Option<u64> {
        match (self, text.as_bytes()) {
            (Self::Count, number) => parse_scaled(number, 1),
            (Self::Milliseconds, _) => parse_duration(text),
            (Self::Millionths, [percent @ .., b'%']) => parse_scaled(percent.trim_ascii(), 10_000),
            (Self::Millionths, number) => parse_scaled(number, 1_000_000),
        }
    }
}

/// Accepts text too, since settings often come from environment variables.
fn parse_flag(value: Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(flag),
        Value::Text(text) if is_same_word(text, "true") => Some(true),
        Value::Text(text) if is_same_word(text, "false") => Some(false),
        _ => None,
    }
}

/// Compares keys or keywords, ignoring case, `_`, `-` and spaces.
pub(super) fn is_same_word(one: &str, other: &str) -> bool {
    fn normalize_word(word: &str) -> impl Iterator<Item = u8> {
        word.bytes().filter(|byte| !matches!(byte, b'_' | b'-' | b' ')).map(|byte| byte.to_ascii_lowercase())
    }
    normalize_word(one).eq(normalize_word(other))
}
