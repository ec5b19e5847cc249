//! Decimal numbers and durations, read exactly.

const UNITS: &[(&[&str], u64)] = &[
    (&["ms", "msec", "millisecond"], 1),
    (&["s", "sec", "second"], 1000),
    (&["m", "min", "minute"], 60_000),
    (&["h", "hr", "hour"], 3_600_000),
    (&["d", "day"], 86_400_000),
];

/// `text` times `scale`, if `text` is a decimal number and the product is a whole `u64`.
pub(crate) fn parse_scaled(text: &[u8], scale: u64) -> Option<u64> {
    let mut parts = text.splitn(2, |byte| matches!(byte, b'e' | b'E'));
    let (digits, exponent) = (parts.next()?, parts.next());
    let mut power = match exponent {
        None => 0,
        Some([b'-', rest @ ..]) => -i64::from(u16::try_from(parse_digits(rest)?).ok()?),
        Some([b'+', rest @ ..] | rest) => i64::from(u16::try_from(parse_digits(rest)?).ok()?),
    };
    let mut parts = digits.splitn(2, |byte| *byte == b'.');
    let (integer, mut fraction) = (parts.next()?, parts.next().unwrap_or_default());
    if integer.is_empty() && fraction.is_empty() {
        return None;
    }
    while let [rest @ .., b'0'] = fraction {
        fraction = rest;
    }
    power -= fraction.len() as i64;
    let mut value = append_digits(append_digits(0, integer)?, fraction)?.checked_mul(scale)?;
    while power != 0 && value != 0 {
        value = if power > 0 { value.checked_mul(10)? } else { (value % 10 == 0).then_some(value / 10)? };
        power -= power.signum();
    }
    Some(value)
}

/// One or more digits and nothing else.
pub(crate) fn parse_digits(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() { None } else { append_digits(0, digits) }
}

fn append_digits(start: u64, digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(start, |value, digit| {
        value.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| digit - b'0')?.into())
    })
}

/// The milliseconds in a duration such as `"250ms"`, `"1.5s"`, `"5 min"` or `"1h 30m"`.
/// A number with no unit, or a fraction of a millisecond, is not a duration.
pub fn parse_duration(text: &str) -> Option<u64> {
    let mut rest = text.as_bytes().trim_ascii();
    let mut total = 0u64;
    loop {
        let (number, after_number) = split_while(rest, |byte| byte.is_ascii_digit() || byte == b'.');
        let (unit, after_unit) = split_while(after_number.trim_ascii(), |byte| byte.is_ascii_alphabetic());
        let (_, scale) = UNITS.iter().find(|(names, _)| names.iter().any(|name| is_unit(unit, name)))?;
        total = total.checked_add(parse_scaled(number, *scale)?)?;
        rest = after_unit.trim_ascii();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

fn is_unit(written: &[u8], name: &str) -> bool {
    let singular = match written {
        [rest @ .., b's' | b'S'] if rest.len() > 1 && !rest.eq_ignore_ascii_case(b"ms") => rest,
        _ => written,
    };
    singular.eq_ignore_ascii_case(name.as_bytes())
}

fn split_while(bytes: &[u8], keep: fn(u8) -> bool) -> (&[u8], &[u8]) {
    let end = bytes.iter().take_while(|byte| keep(**byte)).count();
    bytes.split_at_checked(end).unwrap_or((bytes, &[]))
}
