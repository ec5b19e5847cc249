//! The syntax of the `Idempotency-Key` header.

/// The maximum length of a key, in characters.
pub const MAX_KEY_LEN: usize = 255;

/// Parses a header value: a bare key, or an RFC 8941 string, whose parameters are ignored. `None` if it is invalid.
pub fn parse_key(value: &[u8]) -> Option<heapless::String<MAX_KEY_LEN>> {
    let (is_quoted, text) = match value.trim_ascii() {
        [b'"', rest @ ..] => (true, rest),
        bare => (false, bare),
    };
    let (mut bytes, mut key) = (text.iter(), heapless::String::new());
    let mut is_terminated = !is_quoted;
    while let Some(byte) = bytes.next() {
        let byte = match byte {
            b'\\' if is_quoted => bytes.next().filter(|escaped| matches!(escaped, b'"' | b'\\')),
            // A comma outside the quotes means that two headers were joined.
            b'"' => {
                is_terminated = is_quoted
                    && matches!(bytes.as_slice(), [] | [b';', ..])
                    && bytes.all(|byte| *byte != b',');
                break;
            }
            b',' if !is_quoted => None,
            b' '..=b'~' => Some(byte),
            _ => None,
        };
        key.push(char::from(*byte?)).ok()?;
    }
    (is_terminated && !key.is_empty()).then_some(key)
}
