//! Reads the text of a failure to connect, where its error code is missing or ambiguous.

use super::statement::contains_ignoring_case;

/// Each text that reports a rejected login, with its SQLSTATE.
const LOGIN_ERRORS: &[(&str, &str)] = &[
    ("authentication failed", "28P01"),
    ("no password supplied", "28P01"),
    ("pg_hba.conf", "28000"),
    ("certificate verify failed", "28000"),
    ("does not support SSL", "28000"),
    ("is not permitted to log in", "28000"),
    ("permission denied for database", "42501"),
    ("\" does not exist", "3D000"),
    // node-postgres.
    ("SASL: ", "28P01"),
    // PgBouncer.
    ("empty password", "28P01"),
    ("no such user", "28000"),
    ("login rejected", "28000"),
    ("SSL required", "28000"),
    ("no such database", "3D000"),
    ("unsupported startup parameter", "0A000"),
];
/// A login that was rejected for not using TLS, by PostgreSQL 14 and later, earlier versions, and PgBouncer.
const PLAINTEXT_REJECTIONS: &[&str] = &["no encryption", "SSL off", "SSL required"];
const TRANSPORT_ERRORS: &[&str] = &["eof", "syscall", "reset", "closed", "broken", "aborted"];

/// Returns the code by which to classify a failure to connect, given the driver's `code`, which may be empty,
/// and its `message`, which has a line for each connection that the driver tried.
///
/// libpq reports no code, and PgBouncer reports 08P01 for every error. A `message` in another language is not
/// recognised, so that login is retried until the deadline.
pub fn resolve_connect_code<'a>(code: &'a str, message: &str) -> &'a str {
    match code {
        "" | "08P01" | "28000" => parse_postgres_message(message).unwrap_or(code),
        // MySQL's drivers use each of these for both an interrupted handshake and an invalid certificate.
        "2003" if contains_any(message, &["certificate verify failed"]) => "2026",
        "2026" if contains_any(message, TRANSPORT_ERRORS) => "2013",
        _ => code,
    }
}

fn parse_postgres_message(message: &str) -> Option<&'static str> {
    let (mut plaintext_code, mut was_interrupted) = (None, false);
    for line in message.lines() {
        match LOGIN_ERRORS.iter().find(|(pattern, _)| contains_ignoring_case(line, pattern)) {
            Some((_, code)) if contains_any(line, PLAINTEXT_REJECTIONS) => plaintext_code = Some(*code),
            Some((_, code)) => return Some(code),
            None => was_interrupted |= contains_any(line, TRANSPORT_ERRORS),
        }
    }
    // With `sslmode=prefer`, the driver falls back to plaintext after an interrupted TLS handshake.
    plaintext_code.map(|code| if was_interrupted { "08006" } else { code })
}

fn contains_any(text: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| contains_ignoring_case(text, pattern))
}
