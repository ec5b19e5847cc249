//! Random policy documents that are valid.

use super::Random;

/// Each key with the values that it may be given.
type Section = (&'static str, &'static [(&'static str, &'static [&'static str])]);

const BASIC: &[Section] = &[
    (
        "retry",
        &[
            ("max_attempts", &["1", "2", "7", "\"unlimited\""]),
            ("backoff", &["\"constant\"", "\"linear\"", "\"exponential\""]),
            ("base", &["\"0ms\"", "\"15ms\"", "\"1s\""]),
            ("factor", &["1", "1.6", "3"]),
            ("cap", &["\"1s\"", "\"1 min\""]),
            ("jitter", &["\"none\"", "\"full\"", "\"equal\"", "\"decorrelated\""]),
            ("nested", &["true", "false"]),
        ],
    ),
    (
        "timeout",
        &[
            ("total", &["\"3s\"", "\"2min\"", "\"unlimited\""]),
            ("attempt", &["\"100ms\"", "\"2s\""]),
            ("extend", &["true", "false"]),
        ],
    ),
    (
        "budget",
        &[("ratio", &["0", "0.6", "\"25%\""]), ("burst", &["1", "3", "10"]), ("per_second", &["0.3", "5"])],
    ),
    (
        "breaker",
        &[
            ("failure_ratio", &["0.5", "false"]),
            ("min_calls", &["2", "8"]),
            ("window", &["\"2s\"", "\"1min\""]),
            ("failing_for", &["\"0s\"", "\"250ms\"", "false"]),
            ("consecutive_failures", &["3", "12"]),
            ("slow_call", &["\"1s\""]),
            ("open", &["\"50ms\"", "\"2s\""]),
            ("open_cap", &["\"2s\"", "\"20s\""]),
            ("probes", &["2", "10"]),
            ("successes_to_close", &["2", "3"]),
            ("max_wait", &["\"3s\"", "\"15s\"", "\"unlimited\""]),
            // Never zero, so that a `drivers` scenario has the same steps in blocking and asynchronous drivers.
            ("max_waiters", &["1", "3"]),
            ("max_blocking_waiters", &["1", "\"unlimited\""]),
            ("per_route", &["true"]),
        ],
    ),
];

const ATTACHED: &[Section] = &[
    (
        "concurrency",
        &[
            ("max", &["1", "2", "4"]),
            ("queue", &["0", "3"]),
            ("adaptive", &["true"]),
            ("queue_in_total", &["false"]),
        ],
    ),
    ("rate", &[("limit", &["1", "3", "7"]), ("per", &["\"300ms\"", "\"5s\""]), ("burst", &["1", "4"])]),
    ("hedge", &[("after", &["\"0ms\"", "\"20ms\"", "\"p50\"", "\"p95\""]), ("max", &["2", "4"])]),
    (
        "endpoints",
        &[
            ("rise", &["1"]),
            ("fall", &["1", "2"]),
            ("eject_after", &["1", "2", "false"]),
            ("slow_start", &["\"0s\"", "\"3s\""]),
        ],
    ),
];

pub(super) fn generate_document(rng: &mut Random, attached: bool) -> String {
    let mut members = Vec::new();
    if rng.is_one_in(8) {
        let presets: &[&str] = if attached { &["batch", "dotnet-standard"] } else { &["device", "database"] };
        members.push(format!("\"preset\":\"{}\"", rng.pick(presets)));
    }
    for (section, keys) in BASIC.iter().chain(if attached { ATTACHED } else { &[] }) {
        match rng.draw_up_to(11) {
            0 if *section != "endpoints" => members.push(format!("\"{section}\":false")),
            0..4 => {}
            _ => {
                let mut chosen = Vec::new();
                for (key, values) in *keys {
                    if rng.is_one_in(2) {
                        chosen.push(format!("\"{key}\":{}", rng.pick(values)));
                    }
                }
                members.push(format!("\"{section}\":{{{}}}", chosen.join(",")));
            }
        }
    }
    format!("{{{}}}", members.join(","))
}
