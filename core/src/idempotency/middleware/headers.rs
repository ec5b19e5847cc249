//! Lookup in a list of header names and values.

/// Every value of the header `name`, in order.
pub(super) fn find_values<'a>(
    headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    name: &str,
) -> impl Iterator<Item = &'a [u8]> {
    headers.filter(move |(other, _)| other.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
}

/// The `Content-Length`, unless it is absent, repeated or not a number. It saturates at `u64::MAX`.
pub(super) fn parse_content_length<'a>(headers: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Option<u64> {
    let mut values = find_values(headers, "content-length");
    let digits = values.next()?.trim_ascii();
    let is_valid = values.next().is_none() && !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    is_valid.then(|| {
        digits
            .iter()
            .fold(0, |total: u64, digit| total.saturating_mul(10).saturating_add((digit - b'0').into()))
    })
}
