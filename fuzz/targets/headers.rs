//! Parses the input's lines as header values, and the whole input as an idempotency key, a URL and SQL.
#![no_main]

use yanagi::database::Dialect;
use yanagi::http::{Origin, Request, Response, parse_incoming_timeout};
use yanagi::idempotency::middleware::parse_key;
use yanagi::{Config, MAX_DURATION, UNLIMITED};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let mut lines = text.split(|byte| *byte == b'\n');
    let [first, second, third] = [(); 3].map(|()| lines.next());
    let response = Response {
        status: 503,
        retry_after: first,
        date: second,
        retry_after_ms: third,
        should_retry: first,
        ..Response::default()
    };
    let report = Request::new(&Config::DEFAULT, "GET", false).classify(&Config::DEFAULT, &response, 1 << 40);
    assert!(report.hint_ms < UNLIMITED);
    assert!(parse_incoming_timeout(second, first, third).is_none_or(|ms| ms <= MAX_DURATION));

    if let Some(key) = parse_key(text) {
        let quoted = format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
        assert_eq!(parse_key(quoted.as_bytes()), Some(key));
    }
    if let Ok(sql) = str::from_utf8(text) {
        for dialect in Dialect::ALL {
            assert!(
                dialect.may_end_transaction(&format!("{sql}\n;COMMIT")),
                "a prefix must not hide a COMMIT"
            );
            assert!(
                dialect.may_commit(&format!("{sql}\n;DELETE FROM t"), true),
                "a prefix must not hide a write"
            );
        }
    }
    if let Some(origin) = str::from_utf8(text).ok().and_then(Origin::from_url) {
        assert!(!origin.as_str().contains(['@', '?', '#']));
        assert_eq!(Origin::from_url(origin.as_str()), Some(origin));
    }
});
