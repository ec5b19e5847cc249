use yanagi_simulator::{MAX_FILE_LEN, Scenario};

fn parse_scenario(members: &str) -> Result<Scenario, String> {
    Scenario::from_json(&format!(r#"{{"version": 1, "duration": "10s", {members}}}"#), "test")
        .map_err(|error| error.0)
}

#[test]
fn loose_syntax_parses_like_strict_json() {
    let loose_json = "\u{feff}// a note\r\n{\"Version\": \"1\", \"DURATION\": \"10 sec\", \"service\": null,\r\n\
        \"Clients\": {\"callsPerSecond\": \"5\",}, \"faults\": [{\"kind\": \"Fail\", \"share\": \"99.8 %\"},]}";
    let clean =
        parse_scenario(r#""clients": {"calls_per_second": 5}, "faults": [{"kind": "fail", "share": 0.998}]"#);
    assert_eq!(Scenario::from_json(loose_json, "test").unwrap(), clean.unwrap());
}

#[test]
fn invalid_value_error_names_its_key() {
    for (members, message) in [
        (r#""fault": []"#, "fault: unknown key; expected one of version, duration, name"),
        (r#""Duration": "5s""#, "Duration: duplicate key"),
        (
            r#""service": {"latency": 20}"#,
            r#"service.latency: "20" is not allowed; expected a duration with its unit"#,
        ),
        (
            r#""faults": [{"kind": "fail", "share": 20}]"#,
            r#"faults[0].share: "20" is not allowed; expected a ratio"#,
        ),
        (r#""faults": [{"kind": "fail", "share": "NaN"}]"#, "faults[0].share:"),
        (
            r#""faults": [{"kind": "melt"}]"#,
            r#"faults[0].kind: "melt" is not allowed; expected one of fail, throttle"#,
        ),
        (r#""faults": [{"kind": "slow"}]"#, "faults[0].latency: missing"),
        (r#""faults": [{"kind": "hang", "retry_after": "1s"}]"#, "faults[0].retry_after: unknown key"),
        (r#""faults": [{"kind": "fail", "at": "10s"}]"#, "faults[0].at:"),
        (r#""faults": [{"kind": "fail", "every": "1s"}]"#, r#"faults[0].every: requires the key "for""#),
        (r#""faults": [{"kind": "fail", "for": "2s", "every": "1s"}]"#, "faults[0].every:"),
        (r#""measure": {"from": "5s", "to": "5s"}"#, "measure.to:"),
        (r#""targets": {"recovery": {"at_most": "1s"}}"#, "targets.recovery: requires at least one fault"),
        (r#""targets": {"success": {}}"#, "targets.success: expected at_least or at_most"),
        (r#""clients": {"calls_per_second": 0}"#, "clients: calls_per_second is 0 and bursts is empty"),
        (r#""clients": {"count": 1.5}"#, "clients.count:"),
        (r#""clients": {"count": 100000}"#, "clients: a run would make 100000000 calls; the maximum is"),
        (r#""name" "x""#, "invalid JSON at line 1, column 42"),
    ] {
        let error = parse_scenario(members).unwrap_err();
        assert!(error.starts_with(message), "{members}: {error}");
    }
}

#[test]
fn version_is_checked_first() {
    let error = |text| Scenario::from_json(text, "test").unwrap_err().0;
    assert_eq!(
        error(r#"{"version": 2, "novel": 1}"#),
        "version: 2 requires a newer yanagi; this release supports version 1"
    );
    assert!(error(r#"{"retry": {}}"#).starts_with("version: missing"));
}

#[test]
fn input_exceeding_limits_is_rejected() {
    assert!(parse_scenario(&" ".repeat(MAX_FILE_LEN)).unwrap_err().contains("at most 1 MiB"));
    assert!(
        parse_scenario(&format!(r#""name": {}"#, "[".repeat(100_000)))
            .unwrap_err()
            .starts_with("invalid JSON")
    );
    let faults = vec![r#"{"kind": "fail"}"#; 101].join(",");
    assert_eq!(
        parse_scenario(&format!(r#""faults": [{faults}]"#)).unwrap_err(),
        "faults[100]: too many faults; the maximum is 100"
    );
}
