use yanagi::Outcome::{Ambiguous, Permanent, Success, Throttled, Transient};
use yanagi::http::server::{
    Admission, ErrorAction, Exchange, Failure, FailureKind, HandlerResponse, IncomingRequest,
};
use yanagi::http::{self, Origin, Request, Response};
use yanagi::{CallOptions, Config, Ending, MAX_DURATION, NestedCalls, Reason, Report, Settings, UNLIMITED};

use crate::support::{create_policy, parse_config, run_scripted_call};

/// The Unix time of Sun, 06 Nov 1994 08:49:37 GMT.
const REFERENCE_UNIX_MS: u64 = 784_111_777_000;

fn classify_response(config: &Config, method: &str, response: Response) -> Report {
    Request::new(config, method, false).classify(config, &response, 0)
}

fn build_response(status: u16) -> Response<'static> {
    Response { status, ..Response::default() }
}

fn parse_hint(retry_after: &str, unix_ms: u64) -> Option<u32> {
    Response { retry_after: Some(retry_after.as_bytes()), ..build_response(503) }.parse_hint_ms(unix_ms)
}

#[test]
fn statuses_map_to_outcomes() {
    for (outcome, statuses) in [
        (Success, &[200, 304, 399, 400, 404, 409, 499, 600][..]),
        (Ambiguous, &[408, 500, 502, 503, 504, 599]),
        (Throttled, &[429]),
    ] {
        for code in statuses {
            assert_eq!(
                classify_response(&Config::DEFAULT, "GET", build_response(*code)),
                outcome.into(),
                "{code}"
            );
        }
    }
    assert!(Request::needs_response_headers(400) && !Request::needs_response_headers(399));
    assert_ne!(classify_response(&Config::DEFAULT, "GET", build_response(501)).outcome, Ambiguous);
    assert_ne!(classify_response(&Config::DEFAULT, "GET", build_response(505)).outcome, Ambiguous);
}

#[test]
fn server_error_outside_configured_statuses_is_permanent() {
    let config = parse_config(r#"{"http":{"statuses":[404]}}"#);
    assert_eq!(classify_response(&config, "GET", build_response(404)), Ambiguous.into());
    assert_eq!(classify_response(&config, "GET", build_response(503)), Permanent.into());
    assert_eq!(classify_response(&config, "POST", build_response(503)), Report::new(Permanent).unknown(true));
    assert_eq!(classify_response(&config, "POST", build_response(429)), Permanent.into());
}

#[test]
fn method_or_idempotency_key_makes_request_idempotent() {
    let classify_request = |json, method, has_key| {
        let request = Request::new(&parse_config(json), method, has_key);
        (request.idempotent, request.needs_key, request.read_only)
    };
    assert_eq!(classify_request("{}", "get", false), (true, false, true));
    assert_eq!(classify_request("{}", "PUT", false), (true, false, false));
    assert_eq!(classify_request("{}", "POST", false), (false, false, false));
    assert_eq!(classify_request("{}", "PURGE", false), (false, false, false));
    assert_eq!(classify_request("{}", "PATCH", true), (true, false, false));
    let generating = r#"{"http":{"generate_key":true}}"#;
    assert_eq!(classify_request(generating, "POST", false), (true, true, false));
    assert_eq!(classify_request(generating, "POST", true), (true, false, false));
    assert_eq!(classify_request(generating, "PUT", false), (true, false, false));
}

#[test]
fn status_409_is_throttled_only_with_key_and_hint() {
    let hinted = Response { retry_after: Some(b"1"), ..build_response(409) };
    let classify_keyed =
        |response| Request::new(&Config::DEFAULT, "POST", true).classify(&Config::DEFAULT, &response, 0);
    assert_eq!(classify_keyed(hinted), Report::new(Throttled).hint(1000));
    assert_eq!(classify_keyed(build_response(409)), Success.into());
    assert_eq!(classify_response(&Config::DEFAULT, "PUT", hinted), Success.into());
}

#[test]
fn unprocessed_statuses_are_retried_only_if_429_or_the_status_is_listed() {
    let hinted = Response { retry_after: Some(b"1"), ..build_response(403) };
    let classify_all = |json| {
        [hinted, build_response(421), build_response(425)]
            .map(|response| classify_response(&parse_config(json), "POST", response).outcome)
    };
    assert_eq!(classify_all(r#"{"http":{"statuses":[429]}}"#), [Throttled, Transient, Transient]);
    assert_eq!(classify_all(r#"{"http":{"statuses":[403,425]}}"#), [Throttled, Success, Transient]);
    assert_eq!(classify_all(r#"{"http":{"statuses":[503]}}"#), [Permanent, Success, Success]);
}

#[test]
fn earlier_request_makes_safe_failure_ambiguous() {
    let outcomes = [Success, Transient, Throttled, Permanent]
        .map(|outcome| http::classify_after_earlier_request(Report::new(outcome).hint(5)));
    assert_eq!(
        outcomes,
        [Success, Ambiguous, Ambiguous, Permanent].map(|outcome| Report::new(outcome).hint(5))
    );
}

#[test]
fn sdk_headers_are_parsed() {
    assert_eq!([&b"0"[..], b" 2", b""].map(http::is_sdk_retry), [false, true, false]);
    assert_eq!(
        [&b"600"[..], b"0.25", b"0", b"None", b"99999999999"].map(http::parse_sdk_timeout),
        [Some(600_000), Some(250), None, None, Some(MAX_DURATION)]
    );
}

#[test]
fn should_retry_false_marks_report_spent() {
    let is_spent = |value| {
        classify_response(
            &Config::DEFAULT,
            "GET",
            Response { should_retry: Some(value), ..build_response(503) },
        )
        .spent
    };
    assert_eq!([&b"false"[..], b" False ", b"true", b""].map(is_spent), [true, true, false, false]);
}

#[test]
fn retry_after_parses_seconds_dates_and_milliseconds() {
    assert_eq!(parse_hint(" 120 ", 0), Some(120_000));
    assert_eq!(["0.5", "2.128", "2.12801"].map(|value| parse_hint(value, 0)), [500, 2128, 2129].map(Some));
    for date in
        ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"]
    {
        assert_eq!(parse_hint(date, REFERENCE_UNIX_MS - 5000), Some(5000), "{date}");
        assert_eq!(parse_hint(date, 0), None, "{date} must be ignored without a wall clock");
    }
    for (date, unix_seconds) in [
        ("Tue, 29 Feb 2000 00:00:00 GMT", 951_782_400),
        ("Friday, 01-Jan-27 00:00:00 GMT", 1_798_761_600),
        ("Tue,            29 Feb 2000 00:00:00 GMT", 951_782_400),
        ("Mon, 01 Mar 2100 23:59:59 GMT", 4_107_628_799),
    ] {
        assert_eq!(parse_hint(date, unix_seconds * 1000 - 7), Some(7), "{date}");
    }
    let skewed = Response {
        retry_after: Some(b"Sun, 06 Nov 1994 08:49:37 GMT"),
        date: Some(b"Sun, 06 Nov 1994 08:49:30 GMT"),
        ..build_response(503)
    };
    assert_eq!(skewed.parse_hint_ms(REFERENCE_UNIX_MS + 3_600_000), Some(7000));
    let parse_precise_hint = |value| Response { retry_after_ms: Some(value), ..skewed }.parse_hint_ms(0);
    assert_eq!(
        [&b"250"[..], b"250.01", b"250.0", b"soon"].map(parse_precise_hint),
        [250, 251, 250, 7000].map(Some)
    );
}

#[test]
fn malformed_hint_is_ignored_and_oversized_hint_ends_call() {
    for value in [
        "inf",
        "-5",
        "0.",
        ".5",
        "",
        "1e3",
        "Sun, 06 Nov 1994 08:49:36 GMT",
        "Sun, 32 Nov 1994 08:49:37 GMT",
        "Sun, 06 Nov 1994 24:49:37 GMT",
        "Sun, 06 Nov 0001 08:49:37 GMT",
        "Sun, 07 Nov 1994 08:49:37 PST",
        "Sun,               07 Nov 1994 08:49:37 GMT",
    ] {
        assert_eq!(parse_hint(value, REFERENCE_UNIX_MS), None, "{value}");
    }
    for value in ["9999999999", &"9".repeat(400)] {
        assert_eq!(parse_hint(value, REFERENCE_UNIX_MS), Some(UNLIMITED - 1));
        let report = Report::new(Throttled).hint(parse_hint(value, REFERENCE_UNIX_MS).unwrap());
        let mut now = 0;
        let ending =
            run_scripted_call(&mut create_policy("{}"), CallOptions::new(), &mut now, |_, _| (0, report));
        assert_eq!((ending.reason, ending.retry_after_ms, now), (Reason::Deadline, Some(UNLIMITED - 1), 0));
    }
}

#[test]
fn timeouts_are_parsed_and_forwarded_with_margin() {
    assert_eq!([100, 10_000, UNLIMITED].map(http::compute_forwarded_timeout), [Some(90), Some(9950), None]);
    let connecting = [(UNLIMITED, 100), (20, 100), (20, 0), (UNLIMITED, UNLIMITED)];
    assert_eq!(
        connecting.map(|(limit, remaining)| http::limit_connect_timeout(limit, remaining)),
        [90, 20, 1, UNLIMITED]
    );
    assert_eq!(http::parse_incoming_timeout(Some(b" 900"), Some(b"1S"), Some(b"800")), Some(800));
    assert_eq!(http::parse_incoming_timeout(Some(b"0"), None, None), Some(0));
    assert_eq!(http::parse_incoming_timeout(Some(b"-1"), Some(b"123456789S"), Some(b"0")), None);
    assert_eq!(http::parse_incoming_timeout(Some(&[b'9'; 400]), None, None), Some(MAX_DURATION));
    let parse_grpc_timeout = |value: &str| http::parse_incoming_timeout(None, Some(value.as_bytes()), None);
    assert_eq!(
        ["2H", "2M", "2S", "2m", "2500u", "25000000n"].map(parse_grpc_timeout),
        [7_200_000, 120_000, 2000, 2, 2, 25].map(Some)
    );
    assert_eq!(["", "S", "2", "2s", "1.5S"].map(parse_grpc_timeout), [None; 5]);
}

#[test]
fn propagate_to_matches_only_listed_origins() {
    let json =
        r#"{"http":{"propagate_to":["https://api.example","https://*.inner.example","http://[::1]:81"]}}"#;
    let settings = Settings::from_json(json).unwrap();
    for url in ["HTTPS://me:pw@API.example:443/a?b", "https://a.b.inner.example#", "http://[::1]:81/"] {
        assert!(settings.propagates_to(url), "{url}");
    }
    for url in [
        "http://api.example",
        "https://api.example:8443",
        "https://api.example.other.example",
        "https://api.example@other.example",
        "https://other.example\\@api.example",
        "https://inner.example",
        "https://winner.example",
        "http://a.inner.example",
        "https://other.example/.inner.example",
        "http://[::1]",
        "/a",
    ] {
        assert!(!settings.propagates_to(url), "{url}");
    }
    assert_eq!(Origin::from_url("http://me:pw@Host:80/a?token=1").unwrap().as_str(), "http://host");
    assert_eq!(
        ["http://", "http://a:65536", "http://a b", "http://[g]", "ftp://a"].map(Origin::from_url),
        [const { None }; 5]
    );
}

#[test]
fn rejection_maps_to_status_and_retry_after() {
    let get_status = |reason, method| {
        http::select_rejection_status(&Ending::new(reason, 0), &Request::new(&Config::DEFAULT, method, false))
    };
    let reasons = [Reason::Overloaded, Reason::RateLimited, Reason::CircuitOpen, Reason::Deadline];
    assert_eq!(reasons.map(|reason| get_status(reason, "GET")), [429, 429, 503, 504]);
    assert_eq!(reasons.map(|reason| get_status(reason, "POST")), [503, 503, 503, 504]);
    assert_eq!([200, 408, 429, 499, 500].map(http::is_retryable_status), [false, true, true, false, true]);
    let mut ending = Ending::new(Reason::CircuitOpen, 0);
    assert_eq!(http::compute_retry_after_seconds(&ending), 1);
    ending.retry_after_ms = Some(2001);
    assert_eq!(http::compute_retry_after_seconds(&ending), 3);
}

#[test]
fn redirect_status_determines_next_request() {
    use http::Body::{Buffered, Stream, TooLarge};
    let classify_redirect = |status, method, body, redirect_count| {
        http::Redirect::from_status(status, method, body, redirect_count)
            .map(|it| (it.processed, it.becomes_get, it.followable))
    };
    for (status, method, body, expected) in [
        (301, "post", Buffered, (true, true, true)),
        (302, "PATCH", Buffered, (true, false, true)),
        (302, "PATCH", TooLarge, (true, false, false)),
        (302, "POST", TooLarge, (true, true, true)),
        (302, "POST", Stream, (true, true, false)),
        (303, "PUT", Stream, (true, true, true)),
        (303, "GET", Buffered, (true, false, true)),
        (303, "HEAD", Buffered, (true, false, true)),
        (307, "POST", Buffered, (false, false, true)),
        (308, "POST", Stream, (false, false, false)),
    ] {
        assert_eq!(classify_redirect(status, method, body, 19), Some(expected), "{status} {method} {body:?}");
    }
    assert_eq!(classify_redirect(307, "GET", Buffered, 20), Some((false, false, false)));
    assert_eq!([201, 300, 304].map(|status| classify_redirect(status, "POST", Buffered, 0)), [None; 3]);
    assert_eq!(http::Body::MAX_BUFFERED_BYTES, 1 << 20);
}

#[test]
fn request_id_must_be_short_visible_ascii() {
    assert_eq!(http::parse_request_id(b" trace-1 "), Some("trace-1"));
    assert!(http::parse_request_id(&[b'x'; 200]).is_some());
    assert_eq!(
        [&b""[..], b"a b", b"a\nb", "é".as_bytes(), &[b'x'; 201]].map(http::parse_request_id),
        [None; 5]
    );
}

#[test]
fn propagation_headers_omit_unlimited_timeout_and_invalid_request_id() {
    let format_headers = |remaining_ms, request_id| -> Vec<String> {
        let headers = http::build_propagation_headers(2, remaining_ms, request_id);
        headers.map(|(name, value)| format!("{name}: {value}")).collect()
    };
    assert_eq!(
        format_headers(1000, "id"),
        ["x-request-timeout-ms: 950", "x-request-attempt: 2", "x-request-id: id"]
    );
    assert_eq!(format_headers(UNLIMITED, "a\nb"), ["x-request-attempt: 2"]);
}

#[test]
fn base_url_has_no_credentials_query_or_fragment() {
    for url in ["http://a", "HTTPS://a:8443/v1/", "https://a/@scope", "https://柳.example"] {
        assert!(http::is_base_url(url), "{url}");
    }
    for url in ["a:80", "ftp://a", "http://", "http://user@a", "http://a?b", "http://a/#b"] {
        assert!(!http::is_base_url(url), "{url}");
    }
}

#[test]
fn longest_matching_base_url_is_stripped() {
    let strip_base = |url| http::strip_base_url(url, &["http://a", "http://a/v1"]);
    assert_eq!(
        ["http://a/v1/x", "http://a/v1?q", "http://a/v10", "http://a", "http://ab"].map(strip_base),
        [Some("/x"), Some("?q"), Some("/v10"), Some(""), None]
    );
}

const GET_REQUEST: IncomingRequest = IncomingRequest {
    method: Some("GET"),
    header_values: [None; 5],
    invocation_remaining_ms: UNLIMITED,
    invocation_id: None,
};
const TIMEOUT_ERROR: Failure = Failure { kind: FailureKind::Timeout, wrapped: false, ending: None };

#[test]
fn invocation_limits_timeout_and_supplies_fallback_request_id() {
    let invocation =
        IncomingRequest { invocation_remaining_ms: 3000, invocation_id: Some(b"aws"), ..GET_REQUEST };
    assert_eq!(
        Exchange::handle_request(&invocation).1,
        Admission::Run { timeout_ms: 2950, request_id: Some("aws") }
    );
    let header_values = [Some(&b"900"[..]), None, None, None, Some(b"caller")];
    assert_eq!(
        Exchange::handle_request(&IncomingRequest { header_values, ..invocation }).1,
        Admission::Run { timeout_ms: 900, request_id: Some("caller") }
    );
}

#[test]
fn non_http_invocation_never_gets_a_reply() {
    let invocation = IncomingRequest { method: None, invocation_remaining_ms: 0, ..GET_REQUEST };
    let (exchange, admission) = Exchange::handle_request(&invocation);
    assert_eq!(admission, Admission::Run { timeout_ms: 0, request_id: None });
    assert_eq!(
        exchange.handle_error(&TIMEOUT_ERROR, NestedCalls::new()),
        ErrorAction { reply: None, log: true }
    );
    let response =
        HandlerResponse { status: 500, failure: Some(TIMEOUT_ERROR), ..HandlerResponse::default() };
    assert_eq!(exchange.handle_response(&response, NestedCalls::new()), None);
}

#[test]
fn error_after_headers_is_logged_unless_the_response_reported_it() {
    for (sent_status, wrapped, log) in [(504, false, false), (504, true, true), (200, false, true)] {
        let (mut exchange, _) = Exchange::handle_request(&GET_REQUEST);
        exchange.handle_headers_sent(sent_status);
        let action = exchange.handle_error(&Failure { wrapped, ..TIMEOUT_ERROR }, NestedCalls::new());
        assert_eq!(action, ErrorAction { reply: None, log });
    }
}

#[test]
fn ending_without_attempts_is_a_rejection_only_for_admission_reasons() {
    let (exchange, _) = Exchange::handle_request(&GET_REQUEST);
    let get_status = |reason| {
        let response = HandlerResponse { status: 500, ..HandlerResponse::default() };
        exchange.handle_response(&response, Some(Ending::new(reason, 0)).into()).map(|reply| reply.status)
    };
    let reasons =
        [Reason::Overloaded, Reason::Deadline, Reason::Misuse, Reason::Cancelled, Reason::OutcomeUnknown];
    assert_eq!(reasons.map(get_status), [Some(429), Some(504), None, None, None]);
}

#[test]
fn progress_restarts_only_an_unwritten_timeout() {
    let written = parse_config(r#"{"timeout": {"attempt": "10s"}}"#);
    assert_eq!(http::compute_timeout_after_progress(&Config::DEFAULT, 10_000, UNLIMITED), Some(10_000));
    assert_eq!(http::compute_timeout_after_progress(&Config::DEFAULT, 10_000, 700), Some(700));
    assert_eq!(http::compute_timeout_after_progress(&Config::DEFAULT, UNLIMITED, 700), None);
    assert_eq!(http::compute_timeout_after_progress(&written, 10_000, UNLIMITED), None);
}

#[test]
fn failure_is_client_side_after_waiting_half_the_timeout() {
    assert!(http::is_client_side_failure(5000, 10_000));
    assert!(!http::is_client_side_failure(4999, 10_000));
    assert!(!http::is_client_side_failure(0, 1));
}
