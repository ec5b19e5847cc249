use yanagi::{Rng, Settings};
use yanagi_simulator::metric::Metric;
use yanagi_simulator::{Assumptions, Contender, Explanation, Scenario, explain_policies, simulate_scenario};

const SEPARATE_PROCESSES: Assumptions = Assumptions { in_process: false, calls_per_second: 100.0 };
const IN_PROCESS: Assumptions = Assumptions { in_process: true, ..SEPARATE_PROCESSES };

fn explain_documents(documents: &[&str], assumptions: Assumptions) -> Explanation {
    let layers: Vec<_> =
        documents.iter().map(|it| ("inner".into(), Settings::from_json(it).unwrap())).collect();
    explain_policies(&layers, assumptions).unwrap()
}

fn get_warnings(documents: &[&str], assumptions: Assumptions) -> Vec<(usize, &'static str)> {
    explain_documents(documents, assumptions)
        .warnings
        .iter()
        .map(|warning| (warning.layer, warning.code))
        .collect()
}

#[test]
fn three_layers_send_4_attempts_with_spent_mark_and_64_without() {
    let case = explain_documents(&["{}"; 3], SEPARATE_PROCESSES).immediate_failure;
    assert_eq!((case.with_spent_mark.attempts, case.with_spent_mark.time), (4.0, 1400.0));
    assert_eq!((case.without_spent_mark.attempts, case.without_spent_mark.time), (64.0, 29_400.0));
}

#[test]
fn hang_multiplies_attempts_unless_deadlines_propagate() {
    assert_eq!(explain_documents(&["{}"; 3], SEPARATE_PROCESSES).hangs.with_spent_mark.attempts, 27.0);
    assert_eq!(explain_documents(&["{}"; 3], IN_PROCESS).hangs.with_spent_mark.attempts, 3.0);
    let propagating = r#"{"http": {"propagate_to": ["https://api.example.com"]}}"#;
    assert_eq!(
        explain_documents(&[propagating, propagating, "{}"], SEPARATE_PROCESSES)
            .hangs
            .with_spent_mark
            .attempts,
        3.0
    );
}

#[test]
fn wait_schedule_stops_at_deadline() {
    let document = r#"{"retry": {"max_attempts": 9, "base": "1s"}, "timeout": {"total": "5s"}}"#;
    let layer = &explain_documents(&[document], SEPARATE_PROCESSES).to_json()["layers"][0];
    assert_eq!(layer["attempts"], 4);
    assert_eq!(
        layer["waits"].to_string(),
        r#"[{"min":500,"max":1000},{"min":1000,"max":2000},{"min":2000,"max":4000}]"#
    );
}

#[test]
fn unlimited_retries_have_infinite_bound() {
    let worst = explain_documents(&["{}", r#"{"retry": {"max_attempts": "unlimited"}}"#], SEPARATE_PROCESSES)
        .worst
        .with_spent_mark;
    assert_eq!((worst.attempts, worst.time), (f64::INFINITY, 30_000.0));
}

#[test]
fn each_warning_is_reported_only_for_affected_policies() {
    let (short_timeout, keyed) = (r#"{"timeout": {"total": "5s"}}"#, r#"{"http": {"generate_key": true}}"#);
    assert_eq!(get_warnings(&["{}", short_timeout], SEPARATE_PROCESSES), []);
    assert_eq!(get_warnings(&["{}", "{}"], IN_PROCESS), []);
    assert_eq!(get_warnings(&["{}", "{}"], SEPARATE_PROCESSES), [(0, "inner_deadline")]);
    assert_eq!(get_warnings(&[keyed, "{}"], IN_PROCESS), []);
    assert_eq!(get_warnings(&[keyed, keyed], IN_PROCESS), [(0, "unsafe_retry_in_layers")]);
    assert_eq!(
        get_warnings(&[r#"{"retry": {"nested": true}}"#, short_timeout], SEPARATE_PROCESSES),
        [(0, "nested_retries")]
    );
    for (document, code) in [
        (r#"{"breaker": {"failure_ratio": false, "failing_for": false}}"#, "breaker_never_opens"),
        (
            r#"{"breaker": {"failing_for": false, "min_calls": 200}, "rate": {"limit": 5}}"#,
            "breaker_never_opens",
        ),
        (r#"{"http": {"methods": ["GET", "POST"]}}"#, "unsafe_retry"),
        (r#"{"retry": {"max_attempts": 20}, "timeout": {"total": "30s"}}"#, "unreachable_attempts"),
        (r#"{"budget": {"burst": 0}}"#, "unreachable_attempts"),
        (r#"{"timeout": false}"#, "no_timeout"),
        (r#"{"retry": {"jitter": "none"}}"#, "no_jitter"),
    ] {
        assert_eq!(get_warnings(&[document], SEPARATE_PROCESSES), [(0, code)], "{document}");
    }
    assert_eq!(get_warnings(&[r#"{"retry": {"max_attempts": 20}}"#], SEPARATE_PROCESSES), []);
}

#[test]
fn breaker_with_min_calls_never_opens_at_low_rate() {
    let opens = |preset: &str, calls_per_second| {
        let found = get_warnings(
            &[&format!(r#"{{"preset": "{preset}"}}"#)],
            Assumptions { calls_per_second, ..SEPARATE_PROCESSES },
        );
        !found.contains(&(0, "breaker_never_opens"))
    };
    assert!(opens("dotnet-standard", 5.0) && !opens("dotnet-standard", 0.5) && opens("default", 0.1));
}

#[test]
fn simulated_attempts_never_exceed_worst_case_bound() {
    let mut rng = Rng::new(1);
    let mut tight_bound_count = 0;
    for _ in 0..300 {
        let mut draw = |low, high| rng.draw_between(low, high);
        let (in_process, uses_spent_mark, share) = (draw(0, 1) == 1, draw(0, 3) > 0, draw(0, 60));
        let layer = |_| {
            let (attempt, hedge) =
                (draw(100, 1500), ["false", r#"{"after": "80ms"}"#][(draw(0, 5) == 0) as usize]);
            format!(
                r#"{{"retry": {{"max_attempts": {}, "base": "{}ms", "nested": {}}}, "breaker": false, "hedge": {hedge},
                "timeout": {{"attempt": "{attempt}ms", "total": "{}ms"}}}}"#,
                draw(1, 4),
                draw(0, 100),
                draw(0, 5) == 0,
                attempt + draw(0, 3000),
            )
        };
        let documents: Vec<_> = (0..3).map(layer).collect();
        let documents: Vec<_> = documents.iter().map(String::as_str).collect();
        let worst = explain_documents(&documents, Assumptions { in_process, ..SEPARATE_PROCESSES }).worst;
        let bound = if uses_spent_mark { worst.with_spent_mark } else { worst.without_spent_mark };

        let scenario = format!(
            r#"{{"version": 1, "duration": "1ms", "chain": {{"spent_mark": {uses_spent_mark}, "deadlines": {in_process}}},
            "clients": {{"calls_per_second": 0, "bursts": [{{"at": "0s", "calls": 1}}]}}, "service": {{"latency": "1ms"}},
            "faults": [{{"kind": "hang", "share": "{share}%"}}, {{"kind": "fail", "share": "20%", "retry_after": "700ms"}},
            {{"kind": "fail"}}]}}"#
        );
        let configs = documents.iter().map(|it| *Settings::from_json(it).unwrap().config()).collect();
        let results = simulate_scenario(
            &Scenario::from_json(&scenario, "").unwrap(),
            &Contender::Policies(configs),
            0..40,
            &mut |_| Ok(()),
        );
        let max_attempts = results.unwrap().get_statistics(Metric::AttemptsPerCall).unwrap().max;
        assert!(
            max_attempts <= bound.attempts,
            "{max_attempts} attempts against {bound:?}: {documents:?} {scenario}"
        );
        tight_bound_count += u32::from(max_attempts == bound.attempts);
    }
    assert!(tight_bound_count > 50, "the bound is too loose: {tight_bound_count} chains reached it");
}
