use serde_json::{Value, json};
use yanagi::config::Preset;
use yanagi::{Config, Settings, UNLIMITED};
use yanagi_simulator::import::{Imported, import_policies};

const APPSETTINGS: &str = include_str!("../../examples/import/appsettings.json");
const CONTAINER_APP: &str = include_str!("../../examples/import/container-app.yaml");
const SERVICE_CONFIG: &str = include_str!("../../examples/import/service-config.json");

fn import_one(text: &str) -> Imported {
    let [imported] = import_policies(text, None, None).unwrap().try_into().unwrap();
    imported
}

fn import_policy(text: &str) -> Value {
    import_one(text).policy
}

fn parse_config(policy: &Value) -> Config {
    *Settings::from_json(policy.to_string()).unwrap().config()
}

fn get_import_error(text: &str) -> String {
    import_policies(text, None, None).unwrap_err().0
}

fn has_note(imported: &Imported, expected_text: &str) -> bool {
    imported.notes.iter().any(|note| format!("{}: {}", note.key, note.message).contains(expected_text))
}

#[test]
fn dotnet_max_retry_attempts_excludes_first_attempt() {
    let imported = import_one(APPSETTINGS);
    assert_eq!(imported.names, ["Stock.Resilience"]);
    let expected = json!({
        "preset": "dotnet-standard",
        "retry": {"max_attempts": 6, "base": "250ms"},
        "timeout": {"total": "20s", "attempt": "4s"},
        "breaker": {"failure_ratio": 0.25, "open": "15s", "open_cap": "15s"},
    });
    assert_eq!(imported.policy, expected);
    assert!(has_note(&imported, "counts a 429") && has_note(&imported, "POST included"));
}

#[test]
fn dotnet_defaults_equal_preset() {
    let defaults = r#"{"RateLimiter": {"DefaultRateLimiterOptions": {"PermitLimit": 1000, "QueueLimit": 0}},
        "TotalRequestTimeout": {"Timeout": "00:00:30"}, "AttemptTimeout": {"Timeout": "00:00:10"},
        "Retry": {"MaxRetryAttempts": 3, "BackoffType": "Exponential", "UseJitter": true, "Delay": "00:00:02", "MaxDelay": ""},
        "CircuitBreaker": {"FailureRatio": 0.1, "MinimumThroughput": 100, "SamplingDuration": "00:00:30", "BreakDuration": "00:00:05"}}"#;
    assert_eq!(
        *Settings::from_json(import_policy(defaults).to_string()).unwrap().config(),
        Preset::DotnetStandard.config()
    );
}

#[test]
fn dotnet_total_timeout_preserves_default_attempt_timeout() {
    let timeouts = &import_policy(r#"{"TotalRequestTimeout": {"Timeout": "00:05:00"}}"#)["timeout"];
    assert_eq!(*timeouts, json!({"total": "5min", "attempt": "10s"}));
}

#[test]
fn dotnet_keys_ignore_case_and_accept_colon_paths() {
    let loose_json = r#"/* note */ {"a:retry:maxretryattempts": "2", "A": {"RETRY": {"BackoffType": 1, "UseJitter": "False",},},}"#;
    assert_eq!(
        import_policy(loose_json)["retry"],
        json!({"max_attempts": 3, "backoff": "linear", "jitter": "none"})
    );
}

#[test]
fn time_span_parsing_matches_dotnet() {
    let with_delay = |span| format!(r#"{{"Retry": {{"Delay": "{span}"}}}}"#);
    for (span, delay) in [
        ("0:0:1.5", "1.5s"),
        ("00:02", "2min"),
        ("1.00:00:00", "1d"),
        ("0:01:00:00", "1h"),
        ("00:00:00.0000001", "1ms"),
        ("00:00:00", "0ms"),
    ] {
        assert_eq!(import_policy(&with_delay(span))["retry"]["base"], delay);
    }
    for span in
        ["30", "2s", "00:00:90", "24:00:00", "-00:00:01", "00:00:01.00000001", "00:00:01,5", "1:2:3:4:5"]
    {
        assert!(get_import_error(&with_delay(span)).contains("expected a time span"), "{span}");
    }
}

#[test]
fn dotnet_hedging_handler_converts_to_hedge_section() {
    let hedging = import_policy(
        r#"{"Hedging": {"MaxHedgedAttempts": 2}, "Endpoint": {"Timeout": {"Timeout": "00:00:03"}}}"#,
    );
    assert_eq!(hedging["hedge"], json!({"after": "2s", "max": 2}));
    assert_eq!(hedging["timeout"]["attempt"], "3s");

    let has_delay_note = |delay| {
        let file = format!(r#"{{"Hedging": {{"MaxHedgedAttempts": 2, "Delay": "00:00:{delay}"}}}}"#);
        has_note(&import_one(&file), "the delays add up")
    };
    assert_eq!([has_delay_note(15), has_delay_note(16)], [false, true]);
}

#[test]
fn azure_max_retries_excludes_first_attempt() {
    let expected = json!({
        "retry": {"max_attempts": 3, "base": "500ms", "cap": "4s"},
        "http": {"statuses": [429, 503], "connect_timeout": "3s"},
        "timeout": {"total": "20s", "attempt": "20s"},
        "budget": false,
        "breaker": {"consecutive_failures": 7, "failure_ratio": false, "failing_for": false, "open": "15s", "open_cap": "15s"},
        "endpoints": {"eject_after": 7, "eject_for": "15s", "eject_cap": "15s", "max_ejected": "40%"},
        "concurrency": {"max": 64},
    });
    assert_eq!(import_policy(CONTAINER_APP), expected);
    assert_eq!(import_policy(&CONTAINER_APP.replace(' ', "\u{a0}")), expected);
}

#[test]
fn azure_yaml_template_and_cli_output_convert_identically() {
    let yaml = "---\nshared: &shared\n  maxRetries: 9\n  matches: {errors: [5xx]}\nspec:\n  httpRetryPolicy:\n    <<: *shared\n    maxRetries: 1 # note\n...\n";
    let template = r#"{"resources": [{"properties": {"httpRetryPolicy": {"maxRetries": 1}}}]}"#;
    let listed = r#"[{"name": "x", "properties": {"timeoutPolicy": null, "httpRetryPolicy": {"maxRetries": 1, "matches": {"headers": null}}}}]"#;
    assert_eq!(import_policy(yaml)["retry"], json!({"max_attempts": 2, "base": "1s", "cap": "10s"}));
    let pool = import_policy("httpConnectionPool: {http1MaxPendingRequests: 5}");
    assert_eq!(pool["concurrency"], json!({"max": 1024, "queue": 5}));
    assert_eq!([import_policy(template), import_policy(listed)], [import_policy(yaml), import_policy(yaml)]);
}

#[test]
fn empty_azure_section_is_treated_as_absent() {
    let imported = import_policy(
        "httpRetryPolicy: {}\ncircuitBreakerPolicy:\n  consecutiveErrors:\ntcpConnectionPool: {maxConnections: 5}",
    );
    assert_eq!([&imported["retry"], &imported["breaker"]], [false, false]);
}

#[test]
fn grpc_selector_falls_back_from_method_to_service_to_default() {
    let file = r#"{"methodConfig": [{"name": [{}]}, {"name": [{"service": "a"}]}, {"name": [{"service": "a", "method": "Get"}]}]}"#;
    for (method, entry) in [("/a/Get", "a/Get"), ("a/Put", "a"), ("b/Get", "*")] {
        assert_eq!(import_policies(file, None, Some(method)).unwrap()[0].names, [entry]);
    }
}

#[test]
fn grpc_import_returns_one_policy_per_method_config() {
    let [retried, hedged] = import_policies(SERVICE_CONFIG, None, None).unwrap().try_into().unwrap();
    let expected = json!({
        "breaker": false,
        "budget": {"burst": 20, "ratio": 0.2, "per_second": 0},
        "retry": {"max_attempts": 3, "base": "50ms", "cap": "2s", "factor": 1.5},
        "timeout": {"total": "2.5s", "attempt": "2.5s"},
    });
    assert_eq!(retried.policy, expected);
    assert!(has_note(&retried, "Match UNAVAILABLE, RESOURCE_EXHAUSTED"));
    assert_eq!(
        (&hedged.policy["hedge"], &hedged.policy["retry"]),
        (&json!({"after": "30ms", "max": 2}), &json!(false))
    );
    assert_eq!(import_policies(SERVICE_CONFIG, None, Some("shop.Stock/Search")).unwrap(), [hedged]);

    let many =
        import_policies(&SERVICE_CONFIG.replace("\"maxAttempts\": 3", "\"max_attempts\": 9"), None, None)
            .unwrap();
    assert_eq!(many[0].policy["retry"]["max_attempts"], 5);
    assert!(has_note(&many[0], "treat 9 as 5"));
}

#[test]
fn grpc_retry_policy_without_max_attempts_is_bounded_by_its_timeout() {
    let retry = r#""retryPolicy": {"initialBackoff": "0.100s", "maxBackoff": "60s", "backoffMultiplier": 1.3, "retryableStatusCodes": ["UNAVAILABLE"]}"#;
    let timed =
        import_one(&format!(r#"{{"methodConfig": [{{"name": [{{}}], "timeout": "600s", {retry}}}]}}"#));
    let config = parse_config(&timed.policy);
    assert_eq!((config.max_attempts(), config.total_timeout(), config.nested()), (UNLIMITED, 600_000, false));
    assert!(has_note(&timed, "only timeout limits the attempts"));
    let untimed = import_policy(&format!(r#"{{"methodConfig": [{{"name": [{{}}], {retry}}}]}}"#));
    assert_eq!(untimed["retry"]["max_attempts"], 5);
}

#[test]
fn imported_breakers_reject_calls_immediately() {
    for text in [APPSETTINGS, CONTAINER_APP, r#"{"Retry": {"MaxRetryAttempts": 9}}"#] {
        let config = parse_config(&import_policy(text));
        assert!(config.breaker() && !config.breaker_delays_calls() && !config.breaker_per_route(), "{text}");
    }
}

#[test]
fn error_in_unselected_section_is_ignored() {
    let file =
        r#"{"Good": {"Http": {"Retry": {"MaxRetryAttempts": 1}}}, "Bad": {"Retry": {"Delay": "soon"}}}"#;
    assert_eq!(import_policies(file, None, Some("good:http")).unwrap()[0].policy["retry"]["max_attempts"], 2);
    assert_eq!(
        import_policies(file, None, Some("x")).unwrap_err().0,
        r#"no policy is named "x"; the file contains Good.Http, Bad"#
    );
}

#[test]
fn invalid_input_reports_cause() {
    for (text, message) in [
        ("", "the file is empty"),
        ("{}", "nothing to import"),
        (
            r#"{"methodConfig": [{"name": [{}]}, {"name": [{"service": ""}]}]}"#,
            "methodConfig[1]: duplicate name *",
        ),
        ("{\n\"a\": 1\n\"b\": 2}", "invalid JSON at line 2"),
        ("a: [1\nb: 2", "invalid YAML at line 2"),
        ("resource p 'Microsoft.App/containerApps/resiliencyPolicies@1' = {\n}", "Bicep is not supported"),
        (r#"{"Retry": {"Delay": "0:0:1", "Count": 3}}"#, "Retry.Count: unknown key"),
        (r#"{"Retry": {"Delay": "0:0:1", "delay": "0:0:2"}}"#, "Retry.delay: duplicate key"),
        (
            r#"{"AttemptTimeout": {"Timeout": "0:1:0"}}"#,
            "AttemptTimeout: 1min is longer than TotalRequestTimeout",
        ),
        (
            r#"{"httpRetryPolicy": {"maxRetries": "[parameters('n')]"}}"#,
            "in place of this template expression",
        ),
        ("outboundPolicy:\n  httpRetryPolicy: {maxRetries: 5}", "a Dapr component's policy"),
        ("httpRetryPolicy:\n  maxRetrys: 9", "httpRetryPolicy.maxRetrys: unknown key"),
        (
            r#"{"methodConfig": [{"retryPolicy": {"maxAttempts": 2}}]}"#,
            "methodConfig[0].retryPolicy.initialBackoff: missing",
        ),
        (r#"{"methodConfig": [{"timeout": "100ms"}]}"#, "methodConfig[0].timeout:"),
        (
            r#"{"methodConfig": [{"retryPolicy": {}, "hedgingPolicy": {}}]}"#,
            "only one of retryPolicy and hedgingPolicy",
        ),
    ] {
        assert!(get_import_error(text).contains(message), "{text}: {}", get_import_error(text));
    }
}

#[test]
fn input_exceeding_limits_is_rejected() {
    let aliases: String = (1..40).map(|it| format!("k{it}: &a{it} [*a{0}, *a{0}]\n", it - 1)).collect();
    assert!(get_import_error(&format!("k0: &a0 x\n{aliases}")).contains("alias expansion exceeds 2 MiB"));
    assert!(get_import_error(&"- ".repeat(100_000)).contains("nesting depth exceeds 64 levels"));
    let deep_aliases: String = (1..99).map(|it| format!("k{it}: &a{it} [[*a{}]]\n", it - 1)).collect();
    assert!(
        get_import_error(&format!("k0: &a0 x\n{deep_aliases}")).contains("nesting depth exceeds 64 levels")
    );
    assert!(get_import_error(&format!(r#"{{"{}": 1}}"#, "a:".repeat(100_000))).contains("nothing to import"));
    assert!(
        get_import_error(&format!(r#"{{"methodConfig": [{}]}}"#, "{},".repeat(1001)))
            .contains("at most 1000 policies")
    );
}
