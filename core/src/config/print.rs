//! Settings as text. Nothing here uses `format_args!`, which would cost every target kilobytes.

use core::fmt::{self, Write};

use super::keys::Key;
use super::kind::{Keyword, Kind, QUANTILE_BASE, Unit};
use super::{Config, METHODS, get_method_bit, has_status};
use crate::UNLIMITED;
use crate::backoff::FACTOR_ONE;

/// Milliseconds, printed in the largest unit that keeps them exact, as a document would have them.
#[derive(Clone, Copy, Debug)]
pub struct Duration(pub u64);

impl Duration {
    /// Prints it.
    pub fn write(self, out: &mut dyn Write) -> fmt::Result {
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min")];
        let (value, decimal_places, unit) =
            match units.iter().find(|(ms, _)| self.0 != 0 && self.0.checked_rem(*ms) == Some(0)) {
                Some((ms, unit)) => (self.0.checked_div(*ms).unwrap_or(0), 0, *unit),
                None if self.0 >= 1000 => (self.0, 3, "s"),
                None => (self.0, 0, "ms"),
            };
        write_decimal(out, value, decimal_places)?;
        out.write_str(unit)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f)
    }
}

/// Text, printed as a JSON string.
#[derive(Clone, Copy, Debug)]
pub struct Quoted<'a>(pub &'a str);

impl Quoted<'_> {
    /// Prints it.
    pub fn write(self, out: &mut dyn Write) -> fmt::Result {
        out.write_str("\"")?;
        for character in self.0.chars() {
            match character {
                '"' => out.write_str("\\\""),
                '\\' => out.write_str("\\\\"),
                ..' ' => {
                    out.write_str(if character < '\x10' { "\\u000" } else { "\\u001" })?;
                    out.write_char(char::from_digit(character as u32 & 15, 16).unwrap_or('0'))
                }
                _ => out.write_char(character),
            }?;
        }
        out.write_str("\"")
    }
}

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f)
    }
}

pub(super) fn write_all(out: &mut dyn Write, pieces: &[&str]) -> fmt::Result {
    pieces.iter().try_for_each(|piece| out.write_str(piece))
}

/// `value` divided by ten to the power of `decimal_places`, with no trailing zeros.
pub(super) fn write_decimal(out: &mut dyn Write, value: u64, decimal_places: u32) -> fmt::Result {
    if decimal_places > 0 && value.is_multiple_of(10) {
        return write_decimal(out, value / 10, decimal_places - 1);
    }
    write_digits(out, value, decimal_places)
}

fn write_digits(out: &mut dyn Write, value: u64, decimal_places: u32) -> fmt::Result {
    if value >= 10 || decimal_places > 0 {
        write_digits(out, value / 10, decimal_places.saturating_sub(1))?;
    }
    if decimal_places == 1 {
        out.write_str(".")?;
    }
    out.write_char((b'0' + (value % 10) as u8).into())
}

pub(super) fn write_joined<T>(
    out: &mut dyn Write,
    items: impl Iterator<Item = T>,
    print: fn(&mut dyn Write, T) -> fmt::Result,
) -> fmt::Result {
    for (index, item) in items.enumerate() {
        out.write_str(if index == 0 { "" } else { ", " })?;
        print(out, item)?;
    }
    Ok(())
}

pub(super) fn write_list<T>(
    out: &mut dyn Write,
    items: impl Iterator<Item = T>,
    print: fn(&mut dyn Write, T) -> fmt::Result,
) -> fmt::Result {
    out.write_str("[")?;
    write_joined(out, items, print)?;
    out.write_str("]")
}

/// The value of `key` as JSON. A config does not hold the name or the origins, so they print as their defaults.
pub(super) fn write_setting(out: &mut dyn Write, config: &Config, key: Key) -> fmt::Result {
    let word = config.get(key);
    match key.kind() {
        Kind::Section | Kind::Flag => out.write_str(if word == 0 { "false" } else { "true" }),
        Kind::Group => out.write_str("{}"),
        Kind::Text => out.write_str("\"default\""),
        Kind::Origins => out.write_str("[]"),
        Kind::Word(words) => Quoted(words.get(word as usize).unwrap_or(&"")).write(out),
        Kind::Number { or: Keyword::Unlimited, .. } if word == UNLIMITED => out.write_str("\"unlimited\""),
        Kind::Number { or: Keyword::False, .. } if word == UNLIMITED => out.write_str("false"),
        Kind::Number { unit, .. } => write_quantity(out, unit, word),
        Kind::Factor => {
            write_decimal(out, (u64::from(word) * 1_000_000 + u64::from(FACTOR_ONE / 2)) >> 24, 6)
        }
        Kind::Thousandths => write_decimal(out, word.into(), 3),
        Kind::DelayOrQuantile if word >= QUANTILE_BASE => {
            out.write_str("\"p")?;
            write_decimal(out, (word - QUANTILE_BASE).into(), 1)?;
            out.write_str("\"")
        }
        Kind::DelayOrQuantile => write_quantity(out, Unit::Milliseconds, word),
        Kind::Statuses => {
            let statuses = (400..600).filter(|status| has_status(&config.statuses, *status));
            write_list(out, statuses, |out, status| write_decimal(out, status.into(), 0))
        }
        Kind::Methods => {
            let chosen = |method: &&&str| get_method_bit(method).is_some_and(|bit| word & bit != 0);
            write_list(out, METHODS.iter().filter(chosen), |out, method| Quoted(method).write(out))
        }
    }
}

pub(super) fn write_quantity(out: &mut dyn Write, unit: Unit, word: u32) -> fmt::Result {
    match unit {
        Unit::Count => write_decimal(out, word.into(), 0),
        Unit::Millionths => write_decimal(out, word.into(), 6),
        Unit::Milliseconds => {
            out.write_str("\"")?;
            Duration(word.into()).write(out)?;
            out.write_str("\"")
        }
    }
}

/// Describes the values that a key of this kind accepts.
pub(super) fn write_allowed_values(out: &mut dyn Write, kind: Kind) -> fmt::Result {
    match kind {
        Kind::Section => out.write_str("an object, true or false"),
        Kind::Group => out.write_str("an object"),
        Kind::Text => out.write_str("text of 1 to 128 bytes with no control characters"),
        Kind::Flag => out.write_str("true or false"),
        Kind::Word(words) => {
            out.write_str("one of ")?;
            write_joined(out, words.iter(), |out, word| Quoted(word).write(out))
        }
        Kind::Number { unit, min, max, or } => {
            out.write_str(match unit {
                Unit::Count => "a whole number from ",
                Unit::Milliseconds => "a duration with its unit, in whole milliseconds, from ",
                Unit::Millionths => "a ratio such as 0.1 or \"10%\", to 6 decimals, from ",
            })?;
            write_quantity(out, unit, min)?;
            out.write_str(" to ")?;
            write_quantity(out, unit, max)?;
            out.write_str(match or {
                Keyword::None => "",
                Keyword::Unlimited => ", or \"unlimited\"",
                Keyword::False => ", or false",
            })
        }
        Kind::Factor => out.write_str("1, or a number from 1.01 to 100, to 6 decimals"),
        Kind::Thousandths => out.write_str("a number from 0 to 1000000, to 3 decimals"),
        Kind::DelayOrQuantile => out.write_str("a duration with its unit, or a quantile from \"p50\" to \"p99.9\""),
        Kind::Origins => out.write_str(
            "a list of origins such as \"https://api.example.com\" or \"https://*.example.com\", 2048 bytes in all",
        ),
        Kind::Statuses => out.write_str("a list of statuses from 400 to 599, or \"5xx\""),
        Kind::Methods => {
            out.write_str("a list of ")?;
            write_joined(out, METHODS.iter(), |out, method| out.write_str(method))
        }
    }
}
