//! Any payload with a valid checksum is either rejected, or decodes to a config that round-trips and can run a call.
#![no_main]

mod support;

use yanagi::Config;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    assert!(Config::decode(payload).is_err() || payload.starts_with(b"YNGC"));
    if let Ok(config) = Config::decode(&support::wrap_in_envelope(b'C', payload)) {
        let mut encoded = [0; Config::MAX_ENCODED_LEN];
        let len = config.encode(&mut encoded).unwrap();
        assert_eq!(Config::decode(&encoded[..len]), Ok(config));
        support::run_failing_calls(&config);
    }
});
