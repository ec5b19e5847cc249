//! Imports the standard resilience and hedging handlers of Microsoft.Extensions.Http.Resilience. Keys,
//! ranges and the rejection of unknown keys match its options classes and Polly's.

use yanagi::bindings::Duration;
use yanagi::config::Preset;

use super::builder::{MILLION, PolicyBuilder};
use super::search::{FoundPolicy, find_members, get_path_names, search_tree};
use super::{sections, timespan};
use crate::Result;
use crate::text::{Field, Fields, Node};

const DAY_MS: u64 = 86_400_000;
const INT_MAX: u32 = i32::MAX as u32;
const SECTIONS: &[&str] =
    &["RateLimiter", "TotalRequestTimeout", "Retry", "CircuitBreaker", "AttemptTimeout", "Hedging"];
/// An application may have an unrelated `Retry` section, so a handler must also contain one of these keys.
const OPTIONS: &[&str] = &[
    "DefaultRateLimiterOptions",
    "Timeout",
    "MaxRetryAttempts",
    "BackoffType",
    "UseJitter",
    "Delay",
    "MaxDelay",
    "ShouldRetryAfterHeader",
    "FailureRatio",
    "MinimumThroughput",
    "SamplingDuration",
    "BreakDuration",
    "MaxHedgedAttempts",
];

pub(super) fn find_policies(root: &Node) -> Result<Vec<FoundPolicy>> {
    let has_options =
        |node: &Node| find_members(node, SECTIONS).any(|it| find_members(it, OPTIONS).next().is_some());
    let is_handler = |node: &Node| has_options(node) || find_members(node, &["Endpoint"]).any(has_options);
    let root = sections::expand_sections(root.clone(), 0);
    let found = |field: &Field| FoundPolicy { names: get_path_names(field), builder: convert_policy(field) };
    Ok(search_tree(&root, &is_handler)?.iter().map(found).collect())
}

fn convert_policy(field: &Field) -> Result<PolicyBuilder> {
    let (mut builder, mut handler) = (PolicyBuilder::new(), field.to_object()?);
    builder.set_value("preset", Preset::DotnetStandard.name());
    let total = read_timeout(handler.get_section("TotalRequestTimeout")?)?
        .unwrap_or(Preset::DotnetStandard.config().total_timeout().into());
    if find_members(field.node, &["Hedging", "Endpoint"]).next().is_some() {
        convert_hedging(&mut builder, handler.get_section("Hedging")?, total)?;
        let mut endpoint = handler.get_section("Endpoint")?;
        convert_attempt_strategies(&mut builder, &mut endpoint, "Timeout", total)?;
        endpoint.deny_unknown_keys()?;
    } else {
        convert_retry(&mut builder, handler.get_section("Retry")?)?;
        convert_attempt_strategies(&mut builder, &mut handler, "AttemptTimeout", total)?;
    }
    builder.add_note(
        &field.path,
        "As in .NET, every method is retried, POST included. If your code calls \
        DisableForUnsafeHttpMethods, set http.methods to GET, HEAD, OPTIONS and TRACE.",
    );
    handler.deny_unknown_keys().map(|()| builder)
}

fn convert_retry(builder: &mut PolicyBuilder, mut retry: Fields) -> Result<()> {
    let key = retry.field.path.clone();
    match retry.read_optional("MaxRetryAttempts", |field| field.to_integer(1..=INT_MAX))? {
        Some(1_000_000_000..) => builder.set_value("retry.max_attempts", "unlimited"),
        Some(retries) => builder.set_value("retry.max_attempts", retries + 1),
        None => {}
    }
    let [constant, linear, exponential] = ["constant", "linear", "exponential"].map(|word| (word, word));
    let types = [constant, linear, exponential, ("0", "constant"), ("1", "linear"), ("2", "exponential")];
    let backoff = retry.read_optional("BackoffType", |field| field.to_enum(&types))?;
    if let Some(backoff) = backoff {
        builder.set_value("retry.backoff", backoff);
    }
    let (delay, cap) = (read_time_span(&mut retry, "Delay", 0)?, read_time_span(&mut retry, "MaxDelay", 0)?);
    if delay.is_some() || cap.is_some() {
        builder.set_delays(delay.unwrap_or(Preset::DotnetStandard.config().base().into()), cap);
    }
    match (retry.read_optional("UseJitter", |field| field.to_bool())?, backoff) {
        (Some(false), _) => builder.set_value("retry.jitter", "none"),
        (_, None | Some("exponential")) => {
            builder.add_note(
                &key,
                "Polly's jitter curve has no equivalent. Full jitter has a slightly lower total delay.",
            );
        }
        _ => {
            builder.set_value("retry.jitter", "equal");
            builder.add_note(&key, "Polly waits 75% to 125% of each delay; equal jitter waits 50% to 100%.");
        }
    }
    builder.add_note(
        &key,
        match retry.read_optional("ShouldRetryAfterHeader", |field| field.to_bool())? {
            Some(false) => "Retry-After cannot be ignored: it is always the minimum retry delay.",
            _ => "Retry-After is the minimum retry delay; in .NET it replaces the backoff.",
        },
    );
    finish_strategy(retry)
}

fn convert_hedging(builder: &mut PolicyBuilder, mut hedging: Fields, total: u64) -> Result<()> {
    let hedges = hedging.read_optional("MaxHedgedAttempts", |field| field.to_integer(1..=10))?.unwrap_or(1);
    // A negative delay means one attempt at a time.
    let read =
        |text: &str| Some((text.starts_with('-'), timespan::parse_time_span(text.trim_start_matches('-'))?));
    match hedging
        .read_optional("Delay", |field| field.parse_scalar("a time span such as \"00:00:02\"", read))?
        .unwrap_or((false, 2000))
    {
        (true, 1..) => builder.set_immediate_retries(hedges),
        (_, delay) => {
            builder.set_hedging(hedges, delay, true, &hedging.field.path);
            if u64::from(hedges) * delay > total {
                let problem = ".NET rejects these values at startup: the delays add up to more than TotalRequestTimeout.";
                builder.add_note(&hedging.field.path, problem);
            }
        }
    }
    builder.add_note(
        &hedging.field.path,
        ".NET keeps a limiter and a breaker for each authority, and routes hedges \
        between them. A policy has one of each; configure endpoints to distribute attempts.",
    );
    finish_strategy(hedging)
}

/// Converts the timeout, breaker and limiter that both handlers apply.
fn convert_attempt_strategies(
    builder: &mut PolicyBuilder,
    parent: &mut Fields,
    timeout_key: &'static str,
    total: u64,
) -> Result<()> {
    let (preset, section) = (Preset::DotnetStandard.config(), parent.get_section(timeout_key)?);
    let field = section.field.clone();
    // Set both timeouts, since the default of each is derived from the other.
    let attempt = read_timeout(section)?.unwrap_or(preset.attempt_timeout().into());
    if attempt > total {
        let (attempt, total) = (Duration(attempt), Duration(total));
        return Err(field.create_error(format_args!(
            "{attempt} is longer than TotalRequestTimeout, which is {total}; .NET also rejects this"
        )));
    }
    builder.set_duration("timeout.total", total);
    builder.set_duration("timeout.attempt", attempt);
    convert_breaker(builder, parent.get_section("CircuitBreaker")?, attempt)?;
    convert_limiter(builder, parent.get_section("RateLimiter")?)
}

fn convert_breaker(builder: &mut PolicyBuilder, mut breaker: Fields, attempt_timeout: u64) -> Result<()> {
    let key = breaker.field.path.clone();
    if let Some(ratio) = breaker.read_optional("FailureRatio", |field| field.to_number(0.0..=1.0))? {
        builder.set_decimal("breaker.failure_ratio", ratio.max(1e-6));
    }
    if let Some(calls) = breaker.read_optional("MinimumThroughput", |field| field.to_integer(2..=INT_MAX))? {
        builder.set_clamped("breaker.min_calls", calls, 1000 * MILLION, &key);
    }
    let window = read_time_span(&mut breaker, "SamplingDuration", 500)?;
    if let Some(window) = window {
        builder.set_duration("breaker.window", window);
    }
    if window.unwrap_or(Preset::DotnetStandard.config().window().into()) < 2 * attempt_timeout {
        builder.add_note(
            &key,
            ".NET rejects these values at startup: SamplingDuration is less than twice the attempt timeout.",
        );
    }
    if let Some(open) = read_time_span(&mut breaker, "BreakDuration", 500)? {
        builder.set_duration("breaker.open", open);
        builder.set_duration("breaker.open_cap", open);
    }
    builder.add_note(&key, ".NET counts a 429 against the breaker; this policy does not.");
    finish_strategy(breaker)
}

fn convert_limiter(builder: &mut PolicyBuilder, mut limiter: Fields) -> Result<()> {
    let mut options = limiter.get_section("DefaultRateLimiterOptions")?;
    let key = options.field.path.clone();
    for (name, min, path) in [("PermitLimit", 1, "concurrency.max"), ("QueueLimit", 0, "concurrency.queue")] {
        if let Some(count) = options.read_optional(name, |field| field.to_integer(min..=INT_MAX))? {
            builder.set_clamped(path, count, MILLION, &key);
        }
    }
    let orders = [("OldestFirst", false), ("NewestFirst", true), ("0", false), ("1", true)];
    if options.read_optional("QueueProcessingOrder", |field| field.to_enum(&orders))? == Some(true) {
        builder.add_note(&key, "NewestFirst has no equivalent: the queue is FIFO.");
    }
    // The limiter is outside the total timeout.
    if options
        .read_optional("QueueLimit", |field| field.to_integer(0..=INT_MAX))?
        .is_some_and(|limit| limit > 0)
    {
        builder.set_value("concurrency.queue_in_total", false);
    }
    options.deny_unknown_keys().and(finish_strategy(limiter))
}

fn read_timeout(mut section: Fields) -> Result<Option<u64>> {
    let timeout = read_time_span(&mut section, "Timeout", 10)?;
    finish_strategy(section).map(|()| timeout)
}

/// .NET configuration represents null as an empty string.
fn read_time_span(fields: &mut Fields, name: &'static str, min: u64) -> Result<Option<u64>> {
    let allowed = format!(
        "a time span such as \"00:00:30\", from {} to 1 day (a bare number counts days)",
        Duration(min)
    );
    let configured = fields.get_optional(name)?.filter(|field| field.to_text() != Ok(""));
    configured
        .map(|field| {
            field.parse_scalar(&allowed, |text| {
                timespan::parse_time_span(text).filter(|ms| (min..=DAY_MS).contains(ms))
            })
        })
        .transpose()
}

/// Every strategy may have a name, for .NET's own telemetry.
fn finish_strategy(mut strategy: Fields) -> Result<()> {
    strategy.get_optional("Name")?;
    strategy.deny_unknown_keys()
}
