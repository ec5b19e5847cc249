//! JSON text into a [`Document`], with no allocator. Every language reads text through here, so
//! positions, repeated keys and messages agree.

use heapless::string::StringView;
use hifijson::escape::Lex as _;
use hifijson::num::LexWrite as _;
use hifijson::str::LexWrite as _;
use hifijson::token::Lex as _;
use hifijson::{Expect, Read, SliceLexer};

use super::error::{ConfigError, Problem};
use super::origin::MAX_ORIGIN_LEN;
use super::{Config, Document, MAX_DOCUMENT_LEN, Settings, Value};

/// What every level of the recursion shares, so that its stack frames are small.
struct Parser<'a> {
    document: &'a mut Document,
    /// The buffers are longer than any path and any value that the schema takes.
    path: heapless::String<96>,
    text: heapless::String<{ MAX_ORIGIN_LEN + 32 }>,
    /// The cause of a [`ParseError::Setting`].
    error: ConfigError,
}

enum ParseError {
    Syntax(&'static str),
    Setting,
}

impl From<Expect> for ParseError {
    fn from(expected: Expect) -> Self {
        Self::Syntax(match expected {
            Expect::Value => "expected a value",
            Expect::ValueOrEnd => "expected a value or a closing bracket",
            Expect::CommaOrEnd => "expected a comma or a closing bracket",
            Expect::String => "expected a key in double quotes",
            Expect::Colon => "expected a colon",
            Expect::Eof => "expected the end of the document",
        })
    }
}

impl From<hifijson::str::Error> for ParseError {
    fn from(error: hifijson::str::Error) -> Self {
        Self::Syntax(match error {
            hifijson::str::Error::Control | hifijson::str::Error::Eof => "expected a closing quote",
            hifijson::str::Error::Escape(_) => "expected a valid escape",
            hifijson::str::Error::Utf8(_) => NOT_UTF8,
        })
    }
}

const NOT_UTF8: &str = "expected UTF-8 text";

impl Settings {
    /// Reads a whole policy document from JSON text in UTF-8.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        let mut document = Document::new();
        document.read_json(json.as_ref())?;
        document.finish()
    }
}

impl Config {
    /// Reads a policy document like [`Settings::from_json`], with less stack, and keeps only its config.
    ///
    /// # Errors
    /// [`ConfigError`] if `json` is not a valid policy document.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        Document::new().read_json(json.as_ref())?.resolve()
    }
}

impl Document {
    /// Writes every key of a JSON object. A byte order mark is ignored.
    pub fn read_json(&mut self, json: &[u8]) -> Result<&mut Self, ConfigError> {
        if json.len() > MAX_DOCUMENT_LEN {
            return Err(ConfigError::for_oversized_document());
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        if let Err(error) = core::str::from_utf8(json) {
            return Err(create_syntax_error(json, error.valid_up_to(), NOT_UTF8));
        }
        let mut lexer = SliceLexer::new(json);
        let (path, text, error) = (Default::default(), Default::default(), ConfigError::for_non_object());
        let mut parser = Parser { document: self, path, text, error };
        let read = lexer.exactly_one(SliceLexer::ws_peek, |next, lexer| match next {
            b'{' => parser.read_members(lexer),
            _ => peek_value(next, lexer, &mut parser.text).and(Err(ParseError::Setting)),
        });
        match read {
            Ok(()) => Ok(self),
            Err(ParseError::Setting) => Err(parser.error),
            Err(ParseError::Syntax(cause)) => {
                let offset = json.len() - lexer.as_slice().len();
                Err(create_syntax_error(json, offset, diagnose_common_mistake(json, offset).unwrap_or(cause)))
            }
        }
    }
}

impl Parser<'_> {
    /// Reads the object at `self.path`. Recursion is bounded by the schema's depth, since an object anywhere else is
    /// rejected unparsed.
    fn read_members(&mut self, lexer: &mut SliceLexer) -> Result<(), ParseError> {
        if !self.path.is_empty() {
            append(&mut self.path, ".");
        }
        let prefix_len = self.path.len();
        lexer.discarded().seq(b'}', SliceLexer::ws_peek, |next, lexer| {
            if next != b'"' {
                return Err(Expect::String.into());
            }
            self.path.truncate(prefix_len);
            read_string(lexer, &mut self.path)?;
            lexer.expect(SliceLexer::ws_peek, b':').ok_or(Expect::Colon)?;
            let next = lexer.ws_peek().ok_or(Expect::Value)?;
            self.read_value(next, lexer, false)?;
            match next {
                b'{' => self.read_members(lexer),
                b'[' => lexer
                    .discarded()
                    .seq(b']', SliceLexer::ws_peek, |next, lexer| self.read_value(next, lexer, true)),
                _ => Ok(()),
            }
        })
    }

    /// Sets the key at `self.path`, or adds an item to its list. Inlined, it would enlarge each level's frame.
    #[inline(never)]
    fn read_value(&mut self, next: u8, lexer: &mut SliceLexer, is_item: bool) -> Result<(), ParseError> {
        self.text.clear();
        let (path, value) = (&self.path, peek_value(next, lexer, &mut self.text)?);
        let written = if is_item { self.document.push(path, value) } else { self.document.set(path, value) };
        written.map(drop).map_err(|error| {
            self.error = error;
            ParseError::Setting
        })
    }
}

/// Reads a scalar, or stops at the opening bracket of an object or a list.
fn peek_value<'a, 'json: 'a>(
    next: u8,
    lexer: &mut SliceLexer<'json>,
    text: &'a mut StringView,
) -> Result<Value<'a>, ParseError> {
    match next {
        b'{' => Ok(Value::Object),
        b'[' => Ok(Value::List),
        b'"' => read_string(lexer, text).map(|()| Value::Text(text)),
        b'-' | b'0'..=b'9' => {
            let number =
                lexer.num_bytes().validated().ok().and_then(|(bytes, _)| core::str::from_utf8(bytes).ok());
            number.map(Value::Number).ok_or(ParseError::Syntax("expected a digit"))
        }
        _ => {
            // Parse a copy, so that an error points at the start of the token.
            let mut ahead = SliceLexer::new(lexer.as_slice());
            let value = ahead.null_or_bool().ok_or(Expect::Value)?;
            *lexer = ahead;
            Ok(value.map_or(Value::Null, Value::Bool))
        }
    }
}

fn read_string(lexer: &mut SliceLexer, text: &mut StringView) -> Result<(), ParseError> {
    use hifijson::str::Error;
    let read = lexer.discarded().str_fold(
        text,
        |bytes, text| core::str::from_utf8(bytes).map(|piece| append(text, piece)).map_err(Error::Utf8),
        |lexer, text| {
            let next = lexer.take_next().ok_or(Error::Eof)?;
            append(text, lexer.escape(next)?.encode_utf8(&mut [0; 4]));
            Ok(())
        },
    );
    Ok(read.map(drop)?)
}

/// Text that does not fit ends in an ellipsis, which no key or value matches.
fn append(text: &mut StringView, piece: &str) {
    for character in piece.chars() {
        let fits = text.len() + 8 <= text.capacity();
        let _ = text.push(if fits { character } else { '…' });
    }
}

/// Describes a common mistake, such as a comment or a trailing comma, if one stopped the parser at `offset`.
fn diagnose_common_mistake(json: &[u8], offset: usize) -> Option<&'static str> {
    let (before, after) = json.split_at_checked(offset)?;
    match (before.trim_ascii_end(), after) {
        ([], []) => Some("the document is empty"),
        (_, [b'/', b'/' | b'*', ..] | [b'#', ..]) => Some("JSON has no comments"),
        ([.., b','], [b'}' | b']', ..]) => Some("JSON allows no comma before a closing bracket"),
        _ => None,
    }
}

fn create_syntax_error(json: &[u8], offset: usize, cause: &'static str) -> ConfigError {
    let (mut line, mut column) = (1, 1);
    for byte in json.iter().take(offset) {
        match byte {
            b'\n' => (line, column) = (line + 1, 1),
            // UTF-8 continuation bytes.
            0x80..0xC0 => {}
            _ => column += 1,
        }
    }
    ConfigError::for_document(Problem::Syntax { cause, line, column })
}
