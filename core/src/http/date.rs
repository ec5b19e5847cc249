//! The three date formats of RFC 9110, section 5.6.7, and the timestamps of RFC 3339.

use super::header::parse_decimal;
use crate::config::number::parse_digits;

const MONTHS: [&[u8; 3]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];
const MAX_DATE_LEN: usize = 40;

/// Parses an HTTP date into Unix time in milliseconds.
pub(super) fn parse_date(text: &[u8]) -> Option<u64> {
    if text.len() > MAX_DATE_LEN {
        return None;
    }
    let mut fields =
        text.split(|byte| matches!(byte, b' ' | b',' | b'-' | b':')).filter(|field| !field.is_empty());
    let fields: [Option<&[u8]>; 9] = core::array::from_fn(|_| fields.next());
    let (day, month, year, time) = match fields {
        [_, day, month, year, hour, minute, second, Some(b"GMT" | b"UTC"), None]
        | [_, month, day, hour, minute, second, year, None, None] => {
            (day?, month?, year?, [hour?, minute?, second?])
        }
        _ => return None,
    };
    let month = MONTHS.iter().position(|name| name.eq_ignore_ascii_case(month))? as u32;
    let year = match (year.len(), parse_digits(year)? as u32) {
        (2, year @ ..70) => 2000 + year,
        (2, year) => 1900 + year,
        (4, year @ 1970..) => year,
        _ => return None,
    };
    let [Some(hour @ ..24), Some(minute @ ..60), Some(second @ ..=60)] = time.map(parse_digits) else {
        return None;
    };
    let day = parse_digits(day).filter(|day| (1..=31).contains(day))?;
    let days = u64::from(count_days_to_month(year, month)) + day - 1;
    Some((((days * 24 + hour) * 60 + minute) * 60 + second) * 1000)
}

/// Parses an RFC 3339 timestamp in UTC into Unix time in milliseconds.
pub(super) fn parse_timestamp(text: &[u8]) -> Option<u64> {
    let text = text.strip_suffix(b"Z").or_else(|| text.strip_suffix(b"+00:00"))?;
    let mut fields = text.splitn(6, |byte| matches!(byte, b'-' | b'T' | b':'));
    let (
        [
            Some(year @ 1970..=9999),
            Some(month @ 1..=12),
            Some(day @ 1..=31),
            Some(hour @ ..24),
            Some(minute @ ..60),
        ],
        Some(ms @ ..=61_000),
    ) = (core::array::from_fn(|_| parse_digits(fields.next()?)), parse_decimal(fields.next()?, 1000))
    else {
        return None;
    };
    let days = u64::from(count_days_to_month(year as u32, month as u32 - 1)) + day - 1;
    Some(((days * 24 + hour) * 60 + minute) * 60_000 + ms)
}

/// Returns the number of days from the Unix epoch to the first day of `month`, which is zero-based.
fn count_days_to_month(year: u32, month: u32) -> u32 {
    const DAYS_FROM_YEAR_ZERO_TO_EPOCH: u32 = 719_468;
    // Start the year in March, so that the leap day is last and the month lengths follow a fixed pattern.
    let (year, month) = if month < 2 { (year - 1, month + 10) } else { (year, month - 2) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - DAYS_FROM_YEAR_ZERO_TO_EPOCH
}
