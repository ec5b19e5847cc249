/// Parses a .NET `TimeSpan` to milliseconds, rounded up: `d`, `[d.]h:m`, `[d.]h:m:s[.f]` or `d:h:m:s[.f]`.
pub(super) fn parse_time_span(text: &str) -> Option<u64> {
    let parts: Vec<_> = text.split(':').collect();
    let (days, hours, minutes, seconds) = match parts[..] {
        [days] => (days, "0", "0", "0"),
        [days, hours, minutes, seconds] => (days, hours, minutes, seconds),
        [first, minutes] | [first, minutes, _] => {
            let (days, hours) = first.split_once('.').unwrap_or(("0", first));
            (days, hours, minutes, parts.get(2).copied().unwrap_or("0"))
        }
        _ => return None,
    };
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    let ticks = parse_below(fraction, 10_000_000)? * 10u64.pow(7u32.checked_sub(fraction.len() as u32)?);
    let hours = parse_below(days, 1 << 24)? * 24 + parse_below(hours, 24)?;
    Some(
        ((hours * 60 + parse_below(minutes, 60)?) * 60 + parse_below(seconds, 60)?) * 1000
            + ticks.div_ceil(10_000),
    )
}

fn parse_below(digits: &str, limit: u64) -> Option<u64> {
    digits.parse().ok().filter(|number| *number < limit && !digits.starts_with('+'))
}
