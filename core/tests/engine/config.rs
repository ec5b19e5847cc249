use std::io::ErrorKind;

use yanagi::bindings::{Duration, Quoted};
use yanagi::config::{MAX_DOCUMENT_LEN, Preset, parse_duration, write_json_schema, write_reference};
use yanagi::{Config, Document, Settings, UNLIMITED, Value};

use crate::support::parse_config;

fn get_error_message(json: impl AsRef<[u8]>) -> String {
    Settings::from_json(json).unwrap_err().to_string()
}

#[test]
fn a_file_saved_on_windows_loads() {
    let clean = "{\n  \"retry\": {\"base\": \"1s\"}\n}\n";
    assert_eq!(parse_config(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), parse_config(clean));
}

#[test]
fn json_syntax_error_reports_position() {
    let error = Settings::from_json("{\r\n  \"retry\": {\r\n    \"base\" \"1s\"").unwrap_err();
    assert_eq!((error.position(), error.key()), (Some((3, 12)), None));
    assert_eq!(get_error_message(""), "invalid JSON at line 1, column 1: the document is empty");
    assert_eq!(
        get_error_message(b"{\"name\":\"caf\xe9\"}"),
        "invalid JSON at line 1, column 13: expected UTF-8 text"
    );
}

#[test]
fn a_document_may_be_64_kib_and_no_more() {
    let padded = |len: usize| format!("{{{}}}", " ".repeat(len - 2));
    assert_eq!(parse_config(&padded(MAX_DOCUMENT_LEN)), Config::DEFAULT);
    assert_eq!(get_error_message(padded(MAX_DOCUMENT_LEN + 1)), "a policy document may be at most 64 KiB");
}

#[test]
#[cfg(unix)]
fn infinite_file_is_rejected_at_size_limit() {
    let error = Settings::load("/dev/zero").unwrap_err();
    assert_eq!((error.kind(), error.to_string().contains("64 KiB")), (ErrorKind::InvalidData, true));
}

#[test]
fn deep_or_long_input_gets_a_short_message() {
    assert!(
        get_error_message(format!(r#"{{"retry":{}"#, "[".repeat(60_000)))
            .starts_with("retry: a list is not allowed")
    );
    let long = get_error_message(format!(r#"{{"{}":1}}"#, "k".repeat(60_000)));
    assert!(long.starts_with(&format!("{}...: unknown key", "k".repeat(56))), "{long}");
    assert!(get_error_message(r#"{"a\nb":1}"#).starts_with("a?b: unknown key"));
}

#[test]
fn durations_accept_common_spellings() {
    for (text, ms) in [
        ("250ms", 250),
        ("1.5s", 1500),
        (" 5 min ", 300_000),
        ("2 Minutes", 120_000),
        ("24h", 86_400_000),
        ("7d", 604_800_000),
        ("1h 30m", 5_400_000),
        (".5 secs", 500),
    ] {
        assert_eq!(parse_duration(text), Some(ms), "{text}");
        assert_eq!(parse_duration(&Duration(ms).to_string()), Some(ms));
    }
    for text in
        ["", "5", "s", "-1s", "1,5s", "1.2.3s", "0.1ms", "5 mss", "5ss", "1h 30", "99999999999999999999d"]
    {
        assert_eq!(parse_duration(text), None, "{text}");
    }
}

#[test]
fn numbers_are_read_exactly_in_any_notation() {
    for ratio in ["0.07", "7e-2", "0.0700000000000000000000000", "0.007E+1", "\"7%\"", "\"7 %\""] {
        assert_eq!(
            parse_config(&format!(r#"{{"budget":{{"ratio":{ratio}}}}}"#)).budget_ratio(),
            70_000,
            "{ratio}"
        );
    }
    assert!(
        get_error_message(r#"{"budget":{"ratio":0.0000001}}"#)
            .starts_with("budget.ratio: 0.0000001 is not allowed")
    );
}

#[test]
fn default_never_overrides_written_value() {
    let timeouts = |json| (parse_config(json).total_timeout(), parse_config(json).attempt_timeout());
    assert_eq!(timeouts(r#"{"timeout":{"total":"2s"}}"#), (2000, 2000));
    assert_eq!(timeouts(r#"{"timeout":{"total":"5min"}}"#), (300_000, 100_000));
    assert_eq!(timeouts(r#"{"timeout":{"total":"unlimited"}}"#), (UNLIMITED, UNLIMITED));
    assert_eq!(timeouts(r#"{"timeout":{"attempt":"1s"}}"#), (30_000, 1000));
    assert_eq!(timeouts(r#"{"timeout":{"attempt":"1min"}}"#), (180_000, 60_000));
    assert_eq!(timeouts(r#"{"timeout":{"attempt":"unlimited"}}"#), (UNLIMITED, UNLIMITED));
    assert_eq!(timeouts(r#"{"timeout":{"total":"5s","attempt":"5s"}}"#), (5000, 5000));
    assert_eq!(timeouts(r#"{"retry":{"base":"1min"}}"#), (190_000, 10_000));
    assert_eq!(timeouts(r#"{"timeout":false}"#), (UNLIMITED, UNLIMITED));
    assert_eq!(parse_config(r#"{"retry":{"base":"1min"}}"#).cap(), 60_000);
    assert_eq!(parse_config(r#"{"rate":{"limit":7}}"#).rate_burst(), UNLIMITED);
    assert!(!parse_config(r#"{"retry":{"max_attempts":"unlimited","nested":false}}"#).nested());
}

#[test]
fn written_total_timeout_bounds_the_schedule_that_defaults_yield_to() {
    let get_limits =
        |json| (parse_config(json).breaker_max_wait(), parse_config(json).breaker_max_blocking_waiters());
    assert_eq!(get_limits(r#"{"retry":{"max_attempts":8}}"#), (25_400, UNLIMITED));
    assert_eq!(get_limits(r#"{"retry":{"max_attempts":8},"timeout":{"total":"5s"}}"#), (15_000, 2));
    assert_eq!(get_limits(r#"{"preset":"dotnet-standard","retry":{"max_attempts":8}}"#), (0, 2));
}

#[test]
fn printed_settings_load_to_the_same_policy() {
    let custom = r#"{"name":"say \"é\"","hedge":{"after":"p99.9"},"retry":{"factor":1.37},"budget":{"per_second":0.25},
        "http":{"propagate_to":["https://*.a.example"],"statuses":[409,503],"methods":["post"]}}"#;
    let presets = Preset::NAMES.iter().map(|name| format!(r#"{{"preset":"{name}"}}"#));
    for json in presets
        .chain([custom.into(), r#"{"retry":false,"timeout":false,"breaker":false,"hedge":true}"#.into()])
    {
        let (settings, mut printed) = (Settings::from_json(&json).unwrap(), String::new());
        settings.write_json(&mut printed).unwrap();
        let loaded = Settings::from_json(&printed).unwrap();
        assert_eq!((loaded.config(), loaded.name()), (settings.config(), settings.name()), "{printed}");
        assert_eq!(Config::from_words(settings.config().to_words()), *settings.config());
    }
}

#[test]
fn overrides_resolve_defaults_again() {
    let base =
        Settings::from_json(r#"{"name":"stock","timeout":{"total":"90s"},"rate":{"limit":5}}"#).unwrap();
    let mut document = base.amend();
    document.set("timeout.total", "6min").unwrap().set("rate", false).unwrap();
    let derived = document.finish().unwrap();
    assert_eq!((derived.name(), Settings::default().name()), ("stock", "default"));
    assert_eq!(*derived.config(), parse_config(r#"{"timeout":{"total":"6min"}}"#));
}

#[test]
fn key_in_disabled_section_is_rejected_in_either_order() {
    let (off, key) = (("rate", Value::Bool(false)), ("rate.limit", Value::Number("5")));
    for (first, second) in [(off, key), (key, off)] {
        let mut document = Document::new();
        let error = document.set(first.0, first.1).unwrap().set(second.0, second.1).unwrap_err();
        assert_eq!(error.to_string(), "rate.limit: cannot be set while its section is false");
    }
}

#[test]
fn flags_may_be_text_as_in_environment_variables() {
    assert!(parse_config(r#"{"rate":"True"}"#).rate() && !parse_config(r#"{"budget":"false"}"#).budget());
    assert!(get_error_message(r#"{"rate":"maybe"}"#).starts_with(r#"rate: "maybe" is not allowed"#));
}

#[test]
fn exponents_and_duplicate_list_items_are_accepted() {
    assert_eq!(parse_config(r#"{"budget":{"burst":5e2}}"#).budget_burst(), 500);
    assert_eq!(
        parse_config(r#"{"http":{"methods":["GET","get"]}}"#),
        parse_config(r#"{"http":{"methods":["GET"]}}"#)
    );
    assert!(
        get_error_message(r#"{"http":{"statuses":[600]}}"#).starts_with("http.statuses: 600 is not allowed")
    );
}

#[test]
fn section_can_be_enabled_after_its_keys() {
    assert_eq!(parse_config(r#"{"rate.limit":5,"rate":true}"#), parse_config(r#"{"rate":{"limit":5}}"#));
}

#[test]
fn key_disabled_by_override_does_not_affect_defaults() {
    let mut document = Settings::from_json(r#"{"timeout":{"total":"1s"}}"#).unwrap().amend();
    document.set("timeout", false).unwrap().set("retry.base", "1s").unwrap();
    assert_eq!(
        *document.finish().unwrap().config(),
        parse_config(r#"{"timeout":false,"retry":{"base":"1s"}}"#)
    );
    assert_eq!(parse_config(r#"{"breaker":{"open_cap":"100ms"}}"#).open(), 100);
}

#[test]
fn an_override_replaces_a_list() {
    let mut document =
        Settings::from_json(r#"{"http":{"propagate_to":["https://old.example"]}}"#).unwrap().amend();
    document.push("http.propagate_to", "https://new.example").unwrap();
    assert!(document.finish().unwrap().origins().eq(["https://new.example"]));
}

#[test]
fn long_host_name_is_not_truncated() {
    let origin = format!("https://{}.example", "a.".repeat(120));
    assert!(
        Settings::from_json(format!(r#"{{"http":{{"propagate_to":["{origin}"]}}}}"#))
            .unwrap()
            .propagates_to(&origin)
    );
}

#[test]
fn text_is_printed_as_json() {
    assert_eq!(Quoted("\\\"\n\u{f}\u{10}\u{1f} é").to_string(), r#""\\\"\u000a\u000f\u0010\u001f é""#);
}

#[test]
fn generated_key_reference_is_up_to_date() {
    let (mut schema, mut table) = (String::new(), String::new());
    write_json_schema(&mut schema).unwrap();
    write_reference(&mut table).unwrap();
    let page = include_str!("../../../docs/reference/policy-keys.md");
    assert_eq!(page[page.find('|').unwrap()..], table, "run: make schema");
    assert_eq!(include_str!("../../../docs/policy.schema.json"), schema, "run: make schema");
}

#[test]
fn every_factor_is_printed_as_it_was_written() {
    for factor in ["1.01", "1.1", "1.371", "1.7", "99.999999"] {
        let (settings, mut printed) =
            (Settings::from_json(format!(r#"{{"retry":{{"factor":{factor}}}}}"#)).unwrap(), String::new());
        settings.write_json(&mut printed).unwrap();
        assert!(printed.contains(&format!(r#""factor": {factor},"#)), "{printed}");
    }
}
