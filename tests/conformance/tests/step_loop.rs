use yanagi::Settings;
use yanagi::idempotency::durable;
use yanagi_conformance::replay::Replay;

#[test]
fn every_scenario_gives_its_steps() {
    let mut steps = 0;
    for scenario in yanagi_conformance::load_scenarios() {
        let mut replay = Replay::new(&scenario);
        for line in &scenario.lines {
            assert_eq!(
                replay.apply_input(&line.input, line.time).text,
                line.output,
                "{}: {line:?}",
                scenario.name
            );
            steps += 1;
        }
    }
    assert!(steps > 100_000);
}

#[test]
fn every_document_gives_its_message_or_fingerprint() {
    let lines =
        include_str!("../documents.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    for line in lines {
        let (json, expected) = line.split_once(" => ").unwrap();
        match Settings::from_json(json) {
            Ok(settings) => assert_eq!(format!("ok {}", settings.config().fingerprint()), expected, "{json}"),
            Err(error) => assert_eq!(error.to_string(), expected, "{json}"),
        }
    }
}

#[test]
fn generated_steps_match_pinned_digest() {
    let digest = durable::compute_fingerprint(yanagi_conformance::generate::generate_scenarios().as_bytes());
    let pinned = include_str!("../generated.sha256").trim();
    assert_eq!(hex::encode(digest), pinned, "if the change is intended, run: make conformance-digest");
}
