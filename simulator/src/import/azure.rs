//! Imports an Azure Container Apps resiliency policy from the CLI's YAML, `az` output or an ARM template. A
//! key missing from a section gets the Azure CLI's default. Unknown keys in a section are rejected, since a
//! misspelled key would otherwise change the policy silently.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::builder::{MILLION, PolicyBuilder};
use super::search::{FoundPolicy, find_members, get_path_names, search_tree};
use crate::Result;
use crate::text::{Field, Fields, Node};

const SECTIONS: &[&str] = &[
    "timeoutPolicy",
    "httpRetryPolicy",
    "tcpRetryPolicy",
    "circuitBreakerPolicy",
    "httpConnectionPool",
    "tcpConnectionPool",
];
/// A Dapr component's policy nests sections with the same names but different meanings under these keys.
const DAPR: &[&str] = &["inboundPolicy", "outboundPolicy"];

pub(super) fn find_policies(root: &Node) -> Result<Vec<FoundPolicy>> {
    let is_policy = |node: &Node| find_members(node, SECTIONS).chain(find_members(node, DAPR)).any(is_set);
    let found = |field: &Field| FoundPolicy { names: get_path_names(field), builder: convert_policy(field) };
    Ok(search_tree(root, &is_policy)?.iter().map(found).collect())
}

/// The Azure CLI drops a section with no values, and applies defaults only to the others.
fn is_set(node: &Node) -> bool {
    match node {
        Node::Null => false,
        Node::Object(members) => members.iter().any(|(_, value)| is_set(value)),
        _ => true,
    }
}

fn convert_policy(field: &Field) -> Result<PolicyBuilder> {
    if find_members(field.node, DAPR).any(is_set) {
        return Err(field
            .create_error("cannot import a Dapr component's policy; expected a service discovery policy"));
    }
    let (mut builder, mut policy) = (PolicyBuilder::new(), field.to_object()?);
    builder.add_note(
        &field.path,
        "Azure applies this to calls into the app. Use the policy in the app's clients.",
    );
    match policy.get_optional("httpRetryPolicy")?.filter(|field| is_set(field.node)) {
        Some(field) => convert_retry(&mut builder, field.to_object()?)?,
        None => builder.set_value("retry", false),
    }
    match policy.get_optional("timeoutPolicy")?.filter(|field| is_set(field.node)) {
        Some(field) => convert_timeouts(&mut builder, field.to_object()?)?,
        None => builder.add_note("timeoutPolicy", "Not set, so yanagi's default timeouts apply."),
    }
    builder.set_value("budget", false);
    match policy.get_optional("circuitBreakerPolicy")?.filter(|field| is_set(field.node)) {
        Some(field) => convert_breaker(&mut builder, field.to_object()?)?,
        None => builder.set_value("breaker", false),
    }
    if let Some(field) = policy.get_optional("tcpRetryPolicy")?.filter(|field| is_set(field.node)) {
        builder.add_note(&field.path, "No equivalent: a connection retry counts towards retry.max_attempts.");
    }
    convert_pools(
        &mut builder,
        policy.get_section("tcpConnectionPool")?,
        policy.get_section("httpConnectionPool")?,
    )?;
    builder.add_unread_key_notes(&policy);
    Ok(builder)
}

fn read_integer(
    fields: &mut Fields,
    name: &'static str,
    range: std::ops::RangeInclusive<u32>,
) -> Result<Option<u32>> {
    fields.read_optional(name, |field| match field.to_text() {
        Ok(text) if text.starts_with('[') => {
            Err(field.create_expected_error("a number in place of this template expression"))
        }
        _ => field.to_integer(range),
    })
}

fn read_seconds_as_ms(fields: &mut Fields, name: &'static str, recommended: u32) -> Result<u64> {
    Ok(u64::from(read_integer(fields, name, 1..=yanagi::MAX_DURATION / 1000)?.unwrap_or(recommended)) * 1000)
}

fn convert_retry(builder: &mut PolicyBuilder, mut retry: Fields) -> Result<()> {
    builder.set_value(
        "retry.max_attempts",
        read_integer(&mut retry, "maxRetries", 0..=MILLION)?.unwrap_or(3) + 1,
    );
    let mut backoff = retry.get_section("retryBackOff")?;
    let initial_delay =
        read_integer(&mut backoff, "initialDelayInMilliseconds", 0..=yanagi::MAX_DURATION)?.unwrap_or(1000);
    let max_delay =
        read_integer(&mut backoff, "maxIntervalInMilliseconds", 0..=yanagi::MAX_DURATION)?.unwrap_or(10_000);
    builder.set_delays(initial_delay.into(), Some(max_delay.into()));
    builder.add_note(
        &backoff.field.path,
        "Azure does not document how the delay grows. The imported policy doubles it, with equal jitter.",
    );
    builder.add_note(
        &retry.field.path,
        "Azure's policy lists no methods. yanagi retries a POST that may have taken \
        effect only if it has an Idempotency-Key, or is listed in http.methods.",
    );
    convert_matches(builder, retry.get_section("matches")?)?;
    backoff.deny_unknown_keys().and(retry.deny_unknown_keys())
}

fn convert_matches(builder: &mut PolicyBuilder, mut matches: Fields) -> Result<()> {
    let known =
        ["5xx", "retriable-4xx", "retriable-status-codes", "retriable-headers", "reset", "connect-failure"];
    let errors = matches.get_items("errors")?;
    let mut errors =
        errors.iter().map(|field| field.to_enum(&known.map(|it| (it, it)))).collect::<Result<Vec<_>>>()?;
    if errors.is_empty() {
        errors.push("5xx");
    }
    let (key, has) = (matches.field.path.clone(), |error| errors.contains(&error));
    let mut codes = BTreeSet::new();
    for field in matches.get_items("httpStatusCodes")? {
        match field.to_integer(100..=599)? {
            _ if !has("retriable-status-codes") => builder
                .add_note(&field.path, "Omitted because errors does not include retriable-status-codes."),
            ..400 => builder.add_note(&field.path, "Omitted: only statuses of 400 or above can be retried."),
            code => drop(codes.insert(code)),
        }
    }
    if has("retriable-4xx") {
        codes.insert(409);
        builder.add_note(
            &key,
            "retriable-4xx was converted to 409, the only status that Azure documents for it.",
        );
    }
    codes.retain(|code| *code < 500 || !has("5xx"));
    builder.set_value(
        "http.statuses",
        codes.into_iter().map(Value::from).chain(has("5xx").then(|| json!("5xx"))).collect::<Value>(),
    );
    if matches.get_optional("headers")?.is_some() || has("retriable-headers") {
        builder.add_note(&key, "Retrying on a response header has no equivalent. Use a classify function.");
    }
    if !(has("reset") && has("connect-failure")) {
        builder.add_note(&key, "Failed connections and resets are always retried where that is safe.");
    }
    matches.deny_unknown_keys()
}

fn convert_timeouts(builder: &mut PolicyBuilder, mut timeouts: Fields) -> Result<()> {
    let response = read_seconds_as_ms(&mut timeouts, "responseTimeoutInSeconds", 60)?;
    builder.set_duration("timeout.total", response);
    builder.set_duration("timeout.attempt", response);
    builder.set_duration(
        "http.connect_timeout",
        read_seconds_as_ms(&mut timeouts, "connectionTimeoutInSeconds", 5)?,
    );
    builder.add_note(
        &timeouts.field.path,
        "Azure does not document whether the response timeout includes retries. In the imported \
        policy it does; lower timeout.attempt to retry an attempt that hangs.",
    );
    timeouts.deny_unknown_keys()
}

fn convert_breaker(builder: &mut PolicyBuilder, mut breaker: Fields) -> Result<()> {
    let errors = read_integer(&mut breaker, "consecutiveErrors", 1..=MILLION)?.unwrap_or(5);
    let interval = read_seconds_as_ms(&mut breaker, "intervalInSeconds", 10)?;
    let percent = read_integer(&mut breaker, "maxEjectionPercent", 0..=100)?.unwrap_or(100);
    builder.set_value(
        "breaker",
        json!({"consecutive_failures": errors, "failure_ratio": false, "failing_for": false}),
    );
    builder.set_value("endpoints.eject_after", errors);
    for path in ["breaker.open", "breaker.open_cap", "endpoints.eject_for", "endpoints.eject_cap"] {
        builder.set_duration(path, interval);
    }
    // Both Azure and yanagi always allow one endpoint to be ejected.
    builder.set_value("endpoints.max_ejected", format!("{}%", percent.max(1)));
    builder.add_note(
        &breaker.field.path,
        "Azure ejects single replicas. The endpoints section does that if the policy \
        has endpoints; the breaker rejects all calls after the same number of consecutive errors.",
    );
    breaker.deny_unknown_keys()
}

fn convert_pools(builder: &mut PolicyBuilder, mut tcp: Fields, mut http: Fields) -> Result<()> {
    let connections = read_integer(&mut tcp, "maxConnections", 1..=u32::MAX)?;
    let requests = read_integer(&mut http, "http2MaxRequests", 1..=u32::MAX)?;
    let pending = read_integer(&mut http, "http1MaxPendingRequests", 0..=u32::MAX)?;
    let with_default = |configured: Option<u32>| configured.or(requests.or(pending).map(|_| 1024));
    let (requests, pending) = (with_default(requests), with_default(pending));
    let key = if connections.is_some() { &tcp.field.path } else { &http.field.path };
    if let Some(limit) = connections.into_iter().chain(requests).min() {
        builder.set_clamped("concurrency.max", limit, MILLION, key);
        if let Some(pending) = pending {
            builder.set_clamped("concurrency.queue", pending, MILLION, &http.field.path);
        }
        builder.add_note(
            key,
            "A policy limits one process's calls, not connections. concurrency.max is the lower of \
            maxConnections and http2MaxRequests, and concurrency.queue is http1MaxPendingRequests.",
        );
    }
    tcp.deny_unknown_keys().and(http.deny_unknown_keys())
}
