use yanagi::http::method_uses_key;
use yanagi::idempotency::durable::{MAX_RESULT_LEN, compute_fingerprint};
use yanagi::idempotency::execution::Step;
use yanagi::idempotency::middleware::AdmissionStep::{Claim, ReadBody, Reject};
use yanagi::idempotency::middleware::{
    Admission, BodyError, DEFAULT_BODY_LIMIT, Problem, Recorder, parse_key,
};

type Headers<'a> = &'a [(&'a str, &'a str)];

fn iterate_bytes(headers: Headers<'_>) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
    headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()))
}

fn create_admission(headers: Headers, can_read_to_end: bool) -> Admission {
    Admission::new(
        "POST",
        iterate_bytes(&[headers, &[("Idempotency-Key", "k")]].concat()),
        10,
        can_read_to_end,
    )
}

fn create_recorder(status: u16, headers: Headers) -> Recorder {
    let mut recorder = Recorder::new();
    recorder.handle_head(status, iterate_bytes(headers));
    recorder
}

#[test]
fn keys_are_bare_or_quoted() {
    for (value, expected) in [
        (" k-1 ", "k-1"),
        ("\"k-1\"", "k-1"),
        ("\"k;1\";v=2", "k;1"),
        (r#""a,\"b\\""#, r#"a,"b\"#),
        (r"a\b", r"a\b"),
    ] {
        assert_eq!(parse_key(value.as_bytes()).as_deref(), Some(expected));
    }
    assert!(parse_key(&[b'k'; 255]).is_some());
    let invalid_keys = ["", "\"\"", "\"a", "a, b", r#""a\b""#, "é", "a\tb", &"k".repeat(256)];
    let invalid_quoting = [r#""a"b"#, r#"a""#, r#"a";v"#, r#""a", "b""#, r#""a";v, "b""#];
    for value in invalid_keys.into_iter().chain(invalid_quoting) {
        assert_eq!(parse_key(value.as_bytes()), None, "{value}");
    }
}

#[test]
fn only_post_and_patch_use_a_key() {
    assert_eq!(["post", "PATCH", "PUT"].map(method_uses_key), [true, true, false]);
}

#[test]
fn body_is_read_within_its_framing_and_limit() {
    assert_eq!(DEFAULT_BODY_LIMIT, 1 << 20);
    for (header, can_read_to_end, expected) in [
        (("content-length", " 10 "), false, ReadBody { max_len: 10 }),
        (("content-length", "11"), true, Reject(Problem::BODY_TOO_LARGE)),
        (("content-length", "99999999999999999999999"), true, Reject(Problem::BODY_TOO_LARGE)),
        (("content-length", "-1"), false, ReadBody { max_len: 0 }),
        (("transfer-encoding", "chunked"), true, ReadBody { max_len: 11 }),
        (("transfer-encoding", "chunked"), false, Reject(Problem::LENGTH_REQUIRED)),
    ] {
        assert_eq!(create_admission(&[header], can_read_to_end).poll_step(), expected, "{header:?}");
    }
    for (len, expected) in
        [(3, Reject(Problem::BODY_TRUNCATED)), (4, Claim), (11, Reject(Problem::BODY_TOO_LARGE))]
    {
        let mut admission = create_admission(&[("content-length", "4")], true);
        admission.handle_body(len);
        assert_eq!(admission.poll_step(), expected);
    }
}

#[test]
fn record_key_hashes_credentials_in_the_stored_order() {
    for (headers, identity) in [
        (&[("x-access-token", "t"), ("Cookie", "s=1"), ("Authorization", "Bearer a")][..], "Bearer a\nt"),
        (&[("authorization", ""), ("cookie", "s=1"), ("cookie", "u=2")], "s=1; u=2"),
        (&[("x-api-key", "a"), ("x-api-key", "b")], "a,b"),
        (&[("x-auth-token", "4"), ("x-api-token", "3"), ("apikey", "2"), ("api-key", "1")], "1\n2\n3\n4"),
    ] {
        let expected = format!("{}\nk", hex::encode(compute_fingerprint(identity.as_bytes())));
        assert_eq!(create_admission(headers, true).record_key().to_string(), expected);
    }
}

#[test]
fn caller_name_replaces_credentials() {
    let mut admission = create_admission(&[("authorization", "Bearer a")], true);
    admission.handle_caller(b"abc");
    let expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\nk";
    assert_eq!(admission.record_key().to_string(), expected);
    admission.handle_caller(b"");
    assert_eq!(admission.record_key().to_string(), "\nk");
}

#[test]
fn problems_have_their_documented_statuses() {
    let request_problems =
        [Problem::MISSING_KEY, Problem::INVALID_KEY, Problem::BODY_TRUNCATED, Problem::LENGTH_REQUIRED];
    assert_eq!(request_problems.map(|problem| problem.status), [400, 400, 400, 411]);
    assert_eq!([Problem::BODY_TOO_LARGE.status, Problem::RESPONSE_LOST.status], [413, 500]);
    let steps = [Step::InFlight, Step::Mismatch, Step::Unknown, Step::Full, Step::TimedOut];
    let problems =
        steps.map(|step| Problem::from_step(step).map(|problem| (problem.status, problem.is_retryable)));
    assert_eq!(problems, [(409, true), (422, false), (500, false), (503, true), (503, true)].map(Some));
    assert_eq!([Step::Replay, Step::Succeeded, Step::Failed].map(Problem::from_step), [None; 3]);
}

#[test]
fn problem_body_escapes_the_documentation_url() {
    let body = Problem::MISMATCH.to_json(Some("/docs?\"")).to_string();
    assert!(body.starts_with(r#"{"type":"/docs?\"","status":422,"title":"#), "{body}");
    assert!(Problem::MISMATCH.to_json(Some("")).to_string().starts_with(r#"{"status":422,"#));
}

#[test]
fn response_is_complete_at_its_content_length() {
    let mut recorder = create_recorder(200, &[("Content-Length", "5")]);
    assert_eq!((recorder.handle_chunk(3), recorder.is_complete()), (3, false));
    assert_eq!(recorder.check_body(), Err(BodyError::Unfinished));
    assert_eq!((recorder.handle_chunk(3), recorder.is_complete(), recorder.check_body()), (2, true, Ok(())));
    for (status, expected) in [(200, Err(BodyError::Truncated)), (304, Ok(()))] {
        let mut recorder = create_recorder(status, &[("content-length", "5")]);
        recorder.handle_end();
        assert_eq!(recorder.check_body(), expected);
    }
}

#[test]
fn handler_runs_five_minutes_after_the_first_disconnect() {
    let mut recorder = Recorder::new();
    assert_eq!(recorder.poll_timeout(), None);
    recorder.handle_disconnect(7);
    recorder.handle_disconnect(9);
    assert_eq!(recorder.poll_timeout(), Some(300_007));
    recorder.handle_end();
    assert_eq!(recorder.poll_timeout(), Some(7));
}

#[test]
fn handler_stops_at_disconnect_if_its_response_cannot_be_stored() {
    let mut large = create_recorder(200, &[("content-type", "text/plain")]);
    assert_eq!((large.handle_chunk(MAX_RESULT_LEN), large.is_worth_finishing()), (MAX_RESULT_LEN, true));
    assert_eq!((large.handle_chunk(1), large.check_body()), (0, Err(BodyError::TooLarge)));
    let events = create_recorder(200, &[("Content-Type", " Text/Event-Stream ; charset=utf-8")]);
    for mut recorder in [large, events, create_recorder(101, &[])] {
        recorder.handle_disconnect(7);
        assert_eq!((recorder.is_worth_finishing(), recorder.poll_timeout()), (false, Some(7)));
    }
}

#[test]
fn credential_is_hashed_at_any_position_and_name_length() {
    let long_name = "x-user-".repeat(30);
    for (name, other_count) in
        [("X_Remote_User", 0), ("x-user", 126), ("x-user", 127), (long_name.as_str(), 0)]
    {
        let hash_credentials = |value: &str| {
            let others = std::iter::repeat_n(("accept", "*"), other_count);
            let headers = others.chain([("idempotency-key", "k"), (name, value)]);
            let headers = headers.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
            Admission::new("POST", headers, 0, true).credentials().unwrap()
        };
        assert_ne!(hash_credentials("ann"), hash_credentials("bob"), "{name} after {other_count} headers");
    }
}
