//! Imports a gRPC service config, as defined by gRFC A6 and `service_config.proto`: one policy per method
//! config.

use std::collections::HashSet;

use serde_json::json;
use yanagi::grpc::Code;

use super::builder::PolicyBuilder;
use super::search::{FoundPolicy, check_policy_count, find_members, search_tree};
use crate::Result;
use crate::text::{Field, Fields, Node, is_same_name, truncate_text};

/// gRPC clients clamp `maxAttempts` to this value.
const MAX_ATTEMPTS: u32 = 5;

pub(super) fn find_policies(root: &Node) -> Result<Vec<FoundPolicy>> {
    let mut found = Vec::new();
    for service in search_tree(root, &|node| find_members(node, &["methodConfig"]).next().is_some())? {
        let mut service = service.to_object()?;
        let (methods, mut shared) = (service.get_items("methodConfig")?, PolicyBuilder::new());
        check_policy_count(found.len() + methods.len())?;
        shared.set_value("breaker", false);
        convert_throttling(&mut shared, service.get_optional("retryThrottling")?)?;
        if let Some(first) = service.get_unread_members().next() {
            shared.add_note(&first.path, "Omitted: only methodConfig and retryThrottling are imported.");
        }
        let mut seen_names = HashSet::new();
        for method in methods {
            let mut method = method.to_object()?;
            let names = read_names(&mut method)?;
            if let Some(name) = names.iter().find(|name| !seen_names.insert(name.to_string())) {
                return Err(method
                    .field
                    .create_error(format_args!("duplicate name {}", truncate_text(name))));
            }
            found.push(FoundPolicy { names, builder: convert_policy(shared.clone(), method) });
        }
    }
    Ok(found)
}

/// Returns `service/method`, `service`, or `*` for the default. An unnamed entry is identified by its path.
fn read_names(method: &mut Fields) -> Result<Vec<String>> {
    let name = |field: &Field| {
        let mut name = field.to_object()?;
        let mut part = |key| name.read_optional(key, |field| field.to_text()).map(Option::unwrap_or_default);
        Ok(match (part("service")?, part("method")?) {
            ("", "") => "*".into(),
            ("", _) => return Err(field.create_error("method is set but service is missing")),
            (service, "") => service.into(),
            (service, method) => format!("{service}/{method}"),
        })
    };
    let names = method.get_items("name")?.iter().map(name).collect::<Result<Vec<_>>>()?;
    Ok(if names.is_empty() { vec![truncate_text(&method.field.path)] } else { names })
}

/// Returns `name`, followed for a method by the names that gRPC falls back to: its service, then the
/// default.
pub(super) fn get_fallback_names(name: &str) -> impl Iterator<Item = &str> {
    let name = name.trim_start_matches('/');
    std::iter::once(name).chain(name.split_once('/').into_iter().flat_map(|(service, _)| [service, "*"]))
}

fn convert_policy(mut builder: PolicyBuilder, mut method: Fields) -> Result<PolicyBuilder> {
    if method.get_items("name")?.is_empty() {
        builder.add_note(&method.field.path, "The entry has no name, so gRPC applies it to no method.");
    }
    let timeout = method.read_optional("timeout", |field| parse_proto_duration(&field, 1))?;
    match (method.get_optional("retryPolicy")?, method.get_optional("hedgingPolicy")?) {
        (Some(_), Some(field)) => {
            return Err(field.create_error("only one of retryPolicy and hedgingPolicy may be set"));
        }
        (Some(field), None) => convert_retry(&mut builder, field.to_object()?, timeout.is_some())?,
        (None, Some(field)) => convert_hedging(&mut builder, field.to_object()?)?,
        (None, None) => builder.set_value("retry", false),
    }
    match timeout {
        // One deadline spans all attempts, and one attempt may use all of it.
        Some(timeout) => {
            ["timeout.total", "timeout.attempt"].into_iter().for_each(|it| builder.set_duration(it, timeout))
        }
        None => builder.set_value("timeout", false),
    }
    builder.add_unread_key_notes(&method);
    Ok(builder)
}

fn convert_retry(builder: &mut PolicyBuilder, mut retry: Fields, has_timeout: bool) -> Result<()> {
    let key = retry.field.path.clone();
    // gRFC A6 requires `maxAttempts`, but the service configs that vendors publish often omit it.
    if let Some(field) = retry.get_optional("maxAttempts")? {
        let attempts = read_max_attempts(builder, &field)?;
        builder.set_value("retry.max_attempts", attempts);
    } else if has_timeout {
        builder.set_value("retry", json!({"max_attempts": "unlimited", "nested": false}));
        builder.add_note(&key, "maxAttempts is not set, so only timeout limits the attempts.");
    } else {
        builder.set_value("retry.max_attempts", MAX_ATTEMPTS);
        builder.add_note(&key, format!("Neither maxAttempts nor timeout is set, so gRPC's maximum of {MAX_ATTEMPTS} attempts applies."));
    }
    let (first, max_delay) = (
        parse_proto_duration(&retry.get_required("initialBackoff")?, 1)?,
        parse_proto_duration(&retry.get_required("maxBackoff")?, 1)?,
    );
    builder.set_delays(first, Some(max_delay));
    let field = retry.get_required("backoffMultiplier")?;
    let configured = field.parse_scalar("a number greater than 0", |text| {
        text.parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0)
    })?;
    let factor = if configured < 1.01 { 1.0 } else { configured.min(100.0) };
    builder.set_decimal("retry.factor", factor);
    if factor != configured {
        builder.add_note(
            &field.path,
            format!("retry.factor must be 1 or from 1.01 to 100, so {configured} was clamped to {factor}."),
        );
    }
    builder.add_note(&key, "gRPC waits 80% to 120% of each delay; equal jitter waits 50% to 100%.");
    let field = retry.get_required("retryableStatusCodes")?;
    if !add_status_code_note(builder, &field)? {
        return Err(field.create_error("expected at least one gRPC status code"));
    }
    builder.add_unread_key_notes(&retry);
    Ok(())
}

fn convert_hedging(builder: &mut PolicyBuilder, mut hedging: Fields) -> Result<()> {
    let hedges = read_max_attempts(builder, &hedging.get_required("maxAttempts")?)? - 1;
    let delay = hedging.read_optional("hedgingDelay", |field| parse_proto_duration(&field, 0))?.unwrap_or(0);
    let after_failure = hedging
        .read_optional("nonFatalStatusCodes", |field| add_status_code_note(builder, &field))?
        .unwrap_or(false);
    builder.set_hedging(hedges, delay, after_failure, &hedging.field.path);
    builder.add_unread_key_notes(&hedging);
    Ok(())
}

fn convert_throttling(builder: &mut PolicyBuilder, field: Option<Field>) -> Result<()> {
    let Some(field) = field else {
        builder.set_value("budget", false);
        return Ok(());
    };
    let mut throttling = field.to_object()?;
    let tokens = throttling.get_required("maxTokens")?.to_number(0.001..=1000.0)?;
    let ratio = throttling.get_required("tokenRatio")?.to_number(0.001..=1000.0)?;
    // gRPC retries only while more than half of `maxTokens` remain, and truncates `tokenRatio` to three
    // decimals.
    builder.set_value("budget.burst", (tokens / 2.0).ceil() as u32);
    builder.set_decimal("budget.ratio", ((ratio * 1000.0 + 1e-6).floor() / 1000.0).min(1.0));
    builder.set_value("budget.per_second", 0);
    builder.add_note(&field.path, "gRPC charges every failure, across a server's methods. A budget charges only failed \
        retries of one policy, and earns at most one token per success, so it allows more retries under partial failure.");
    Ok(())
}

fn read_max_attempts(builder: &mut PolicyBuilder, field: &Field) -> Result<u32> {
    let configured = field.to_integer(2..=u32::MAX)?;
    if configured > MAX_ATTEMPTS {
        builder.add_note(
            &field.path,
            format!("gRPC clients treat {configured} as {MAX_ATTEMPTS} by default, and so does the imported policy."),
        );
    }
    Ok(configured.min(MAX_ATTEMPTS))
}

/// Returns whether `list` contains any status code.
fn add_status_code_note(builder: &mut PolicyBuilder, list: &Field) -> Result<bool> {
    let read = |text: &str| match text.parse::<usize>() {
        Ok(number) => Code::NAMES.get(number).copied(),
        Err(_) => Code::NAMES.iter().copied().find(|code| is_same_name(code, text)),
    };
    let codes = list
        .to_list()?
        .iter()
        .map(|field| field.parse_scalar("a gRPC status code", read))
        .collect::<Result<Vec<_>>>()?;
    if !codes.is_empty() {
        builder.add_note(
            &list.path,
            format!(
                "A policy has no setting for gRPC status codes. Match {} in `on` or `classify`.",
                codes.join(", ")
            ),
        );
    }
    Ok(!codes.is_empty())
}

/// Parses a proto3 duration, rounded up to milliseconds.
fn parse_proto_duration(field: &Field, min: u64) -> Result<u64> {
    let allowed =
        format!("seconds such as \"0.1s\", {} and up to 45 days", if min == 0 { "from 0" } else { "over 0" });
    field.parse_scalar(&allowed, |text| {
        let seconds: f64 = text.strip_suffix('s')?.parse().ok().filter(|seconds| *seconds >= 0.0)?;
        let ms = ((seconds * 1e9).round() as u64).div_ceil(1_000_000);
        (min..=yanagi::MAX_DURATION.into()).contains(&ms).then_some(ms)
    })
}
