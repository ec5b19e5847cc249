//! A document is either rejected with a short message, or round-trips through JSON and the binary form, and can run a call.
#![no_main]

mod support;

use yanagi::{Config, Settings};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let settings = match Settings::from_json(json) {
        Ok(settings) => settings,
        Err(error) => return assert!(error.to_string().len() < 400),
    };
    let mut printed = String::new();
    settings.write_json(&mut printed).unwrap();
    let reloaded = Settings::from_json(&printed).unwrap();
    assert_eq!((reloaded.config(), reloaded.name()), (settings.config(), settings.name()), "{printed}");

    let mut encoded = [0; Config::MAX_ENCODED_LEN];
    settings.config().encode(&mut encoded).unwrap();
    assert_eq!(Config::decode(&encoded).as_ref(), Ok(settings.config()));

    support::run_failing_calls(settings.config());
});
