//! The format of a stored HTTP response, which is the same in every language.
//!
//! It is a version byte, one line of JSON with `status` and `headers` (a list of pairs), and the body. Version 2
//! is the byte 2 and the digest of the request's credentials, followed by version 1.

use core::fmt;

use super::json::{self, ByteSink, JsonString, Parser};

const VERSION: u8 = 1;
const VERSION_WITH_CREDENTIALS: u8 = 2;
/// Marks a response as a replay, with the value `true`.
pub const REPLAYED_HEADER: &str = "idempotent-replayed";
/// These describe one connection or its framing, so they are not stored.
const HOP_BY_HOP_HEADERS: [&str; 9] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-authenticate",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Whether `Content-Length` describes the body of a response with this `status` (RFC 9110, section 8.6).
///
/// ```
/// use yanagi::idempotency::codec::allows_content_length;
///
/// assert_eq!([200, 204, 304].map(allows_content_length), [true, false, false]);
/// ```
pub const fn allows_content_length(status: u16) -> bool {
    !matches!(status, 204 | 304)
}

/// Passes the prefix to `put` that restricts a response to requests with the same `credentials`, if any.
pub fn encode_credentials(credentials: Option<[u8; 32]>, mut put: impl FnMut(&[u8])) {
    if let Some(credentials) = credentials {
        put(&[VERSION_WITH_CREDENTIALS]);
        put(&credentials);
    }
}

/// Passes the stored form of a response to `put`, in chunks. Header names are converted to lower case.
pub fn encode_response<'a>(
    status: u16,
    headers: impl IntoIterator<Item = (&'a str, &'a str)>,
    body: &[u8],
    mut put: impl FnMut(&[u8]),
) {
    put(&[VERSION]);
    // A `ByteSink` never fails.
    let _ = write_head(&mut ByteSink(&mut put), status, headers);
    put(body);
}

fn write_head<'a>(
    out: &mut impl fmt::Write,
    status: u16,
    headers: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> fmt::Result {
    let is_stored = |name: &str| !HOP_BY_HOP_HEADERS.iter().any(|other| other.eq_ignore_ascii_case(name));
    write!(out, r#"{{"status":{status},"headers":["#)?;
    for (index, (name, value)) in headers.into_iter().filter(|(name, _)| is_stored(name)).enumerate() {
        out.write_str(if index == 0 { "[" } else { ",[" })?;
        json::write_string(out, name.chars().map(|character| character.to_ascii_lowercase()))?;
        out.write_char(',')?;
        json::write_string(out, value.chars())?;
        out.write_char(']')?;
    }
    out.write_str("]}\n")
}

/// A stored response, as it is sent again.
#[derive(Clone, Copy, Debug)]
pub struct Replay<'a> {
    /// The status code.
    pub status: u16,
    /// The complete body.
    pub body: &'a [u8],
    /// The digest of the first request's credentials, if it was stored.
    pub credentials: Option<[u8; 32]>,
    /// Positioned after the `[` that opens the list of headers.
    header_parser: Parser<'a>,
}

impl<'a> Replay<'a> {
    /// Decodes the output of [`encode_response`]. `None` for any other value, such as the result with which
    /// an operator resolved the record.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (credentials, bytes) = match bytes.strip_prefix(&[VERSION_WITH_CREDENTIALS]) {
            Some(rest) => rest.split_first_chunk().map(|(credentials, rest)| (Some(*credentials), rest))?,
            None => (None, bytes),
        };
        let mut parts = bytes.strip_prefix(&[VERSION])?.splitn(2, |byte| *byte == b'\n');
        let (mut parser, body) = (Parser::new(core::str::from_utf8(parts.next()?).ok()?), parts.next()?);
        let (mut status, mut header_parser) = (None, None);
        for delimiter in ["{", ","] {
            parser.consume_token(delimiter)?;
            if parser.consume_token(r#""status""#).is_some() {
                parser.consume_token(":")?;
                status = Some(parser.parse_u16()?);
            } else {
                [r#""headers""#, ":", "["].into_iter().try_for_each(|token| parser.consume_token(token))?;
                header_parser = Some(parser);
                while parse_header(&mut parser).is_some() {}
                parser.consume_token("]")?;
            }
        }
        parser.consume_token("}")?;
        Some(Self { status: status?, body, credentials, header_parser: header_parser? })
    }

    /// The stored names and values, followed by [`REPLAYED_HEADER`]. The host adds `Content-Length`.
    pub fn headers(
        &self,
    ) -> impl Iterator<Item = (impl fmt::Display + use<'a>, impl fmt::Display + use<'a>)> + use<'a> {
        let mut parser = self.header_parser;
        let marker = (JsonString::from_escaped(REPLAYED_HEADER), JsonString::from_escaped("true"));
        core::iter::from_fn(move || parse_header(&mut parser)).chain([marker])
    }
}

/// Parses one pair and the comma after it, if any. `parser` is unchanged on failure.
fn parse_header<'a>(parser: &mut Parser<'a>) -> Option<(JsonString<'a>, JsonString<'a>)> {
    let mut lookahead = *parser;
    lookahead.consume_token("[")?;
    let name = lookahead.parse_string()?;
    lookahead.consume_token(",")?;
    let value = lookahead.parse_string()?;
    lookahead.consume_token("]")?;
    let _ = lookahead.consume_token(",");
    *parser = lookahead;
    Some((name, value))
}
