use core::fmt;

const CAPACITY: usize = 39;
const ELLIPSIS: &str = "...";

/// A policy's name, truncated and stored inline so that errors are `Copy` and allocate nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name {
    len: u8,
    bytes: [u8; CAPACITY],
}

impl Name {
    pub(super) const DEFAULT: Self = Self { len: 0, bytes: [0; CAPACITY] };

    pub(super) fn new(name: &str) -> Self {
        let fits = name.len() <= CAPACITY;
        let max_len = if fits { CAPACITY } else { CAPACITY - ELLIPSIS.len() };
        let prefix = (0..=max_len).rev().find_map(|len| name.get(..len)).unwrap_or_default();
        let text = prefix.bytes().chain(if fits { "" } else { ELLIPSIS }.bytes());
        let mut result = Self::DEFAULT;
        for (slot, byte) in result.bytes.iter_mut().zip(text) {
            (*slot, result.len) = (byte, result.len + 1);
        }
        result
    }

    pub(super) fn as_str(&self) -> &str {
        let bytes = self.bytes.get(..self.len.into()).filter(|bytes| !bytes.is_empty());
        bytes.and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or("default")
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
