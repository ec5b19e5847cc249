//! The subset of JSON for stored responses, problems and envelopes. It needs no allocator and no `json` feature.

use core::fmt::{self, Write as _};
use core::str::Chars;

/// Each character that has a two-character escape, and the letter after its backslash.
const SHORT_ESCAPES: [(char, char); 7] =
    [('"', '"'), ('\\', '\\'), ('\u{8}', 'b'), ('\u{c}', 'f'), ('\n', 'n'), ('\r', 'r'), ('\t', 't')];

/// Writes a string literal in printable ASCII.
pub(super) fn write_string(out: &mut impl fmt::Write, characters: impl Iterator<Item = char>) -> fmt::Result {
    out.write_char('"')?;
    for character in characters {
        if let Some((_, letter)) = SHORT_ESCAPES.iter().find(|(escaped, _)| *escaped == character) {
            write!(out, "\\{letter}")?;
        } else if matches!(character, ' '..='~') {
            out.write_char(character)?;
        } else {
            character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
        }
    }
    out.write_char('"')
}

/// Passes formatted text to a function, as bytes.
pub(super) struct ByteSink<F>(pub(super) F);

impl<F: FnMut(&[u8])> fmt::Write for ByteSink<F> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0)(text.as_bytes());
        Ok(())
    }
}

/// The text between the quotes of a string literal. `Display` decodes its escapes.
#[derive(Clone, Copy, Debug)]
pub(super) struct JsonString<'a>(&'a str);

impl<'a> JsonString<'a> {
    pub(super) const fn from_escaped(text: &'a str) -> Self {
        Self(text)
    }
}

impl fmt::Display for JsonString<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.0.chars();
        while let Some(character) = characters.next() {
            let decoded = if character == '\\' { decode_escape(&mut characters) } else { Some(character) };
            out.write_char(decoded.unwrap_or(char::REPLACEMENT_CHARACTER))?;
        }
        Ok(())
    }
}

/// Decodes the characters after a backslash. `None` if they are invalid, or an unpaired surrogate.
fn decode_escape(characters: &mut Chars) -> Option<char> {
    match characters.next()? {
        '/' => Some('/'),
        'u' => {
            let high = parse_code_unit(characters)?;
            char::from_u32(high.into()).or_else(|| {
                *characters = characters.as_str().strip_prefix("\\u")?.chars();
                char::decode_utf16([high, parse_code_unit(characters)?]).next()?.ok()
            })
        }
        letter => SHORT_ESCAPES.iter().find(|(_, other)| *other == letter).map(|(escaped, _)| *escaped),
    }
}

fn parse_code_unit(characters: &mut Chars) -> Option<u16> {
    (0..4).try_fold(0, |unit: u16, _| Some((unit << 4) | characters.next()?.to_digit(16)? as u16))
}

/// A cursor over JSON text. Each method skips leading whitespace.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    pub(super) const fn new(text: &'a str) -> Self {
        Self(text)
    }

    pub(super) fn consume_token(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(token)?;
        Some(())
    }

    pub(super) fn parse_u16(&mut self) -> Option<u16> {
        let text = self.0.trim_ascii_start();
        let (digits, rest) = text.split_at_checked(text.bytes().take_while(u8::is_ascii_digit).count())?;
        self.0 = rest;
        digits.parse().ok()
    }

    pub(super) fn parse_string(&mut self) -> Option<JsonString<'a>> {
        self.consume_token("\"")?;
        let mut is_escaped = false;
        let len = self.0.bytes().position(|byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        })?;
        let (text, rest) = self.0.split_at_checked(len)?;
        self.0 = rest.get(1..)?;
        Some(JsonString(text))
    }

    /// Parses an object that is the whole text. Returns the text of the value for each of the `names`.
    pub(super) fn parse_members<const N: usize>(mut self, names: [&str; N]) -> Option<[Option<&'a str>; N]> {
        let mut values = [None; N];
        let mut delimiter = "{";
        while self.consume_token(delimiter).is_some() {
            let name = self.parse_string()?;
            self.consume_token(":")?;
            let text = self.skip_value()?;
            if let Some((_, value)) = names.iter().zip(&mut values).find(|(other, _)| **other == name.0) {
                *value = Some(text);
            }
            delimiter = ",";
        }
        self.consume_token("}")?;
        self.0.trim_ascii().is_empty().then_some(values)
    }

    /// Returns the text of a member's value, which is not validated.
    fn skip_value(&mut self) -> Option<&'a str> {
        let (start, mut depth) = (self.0, 0usize);
        loop {
            let mut characters = self.0.chars();
            match characters.next()? {
                ',' | '}' if depth == 0 => {
                    return Some(start.get(..start.len() - self.0.len())?.trim_ascii());
                }
                '"' => {
                    self.parse_string()?;
                    continue;
                }
                '{' | '[' => depth += 1,
                '}' | ']' => depth = depth.checked_sub(1)?,
                _ => {}
            }
            self.0 = characters.as_str();
        }
    }
}
