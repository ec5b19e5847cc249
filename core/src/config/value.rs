/// One value of a policy document, as a JSON parser or a host's own types give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// `null`, which no key accepts.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number, as decimal text, so that it is read exactly.
    Number(&'a str),
    /// A string.
    Text(&'a str),
    /// An object, whose members follow under longer paths.
    Object,
    /// A list, whose items follow through [`Document::push`](super::Document::push).
    List,
    /// Anything else, as a description for the error message.
    Other(&'a str),
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}
