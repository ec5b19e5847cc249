use crate::{Error, Result};

/// The maximum size in bytes of a scenario file or a file to import.
pub const MAX_FILE_LEN: usize = 1 << 20;

/// Scalars are kept as strings, since quoted and unquoted numbers are equivalent in every supported format.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Object(Vec<(String, Node)>),
}

/// Checks `text` against `MAX_FILE_LEN`, and removes its byte order mark.
pub(super) fn check_length_and_strip_bom(text: &str) -> Result<&str> {
    if text.len() > MAX_FILE_LEN {
        return Err(Error(format!("file size may be at most {} MiB", MAX_FILE_LEN >> 20)));
    }
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Compares names ignoring case, `_`, `-` and spaces, as the policy parser does.
pub(crate) fn is_same_name(left: &str, right: &str) -> bool {
    fn normalize_name(word: &str) -> impl Iterator<Item = u8> {
        word.bytes().filter(|byte| !b"_- ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    normalize_name(left).eq(normalize_name(right))
}

/// Truncates `text` to 80 characters for an error message.
pub(crate) fn truncate_text(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
