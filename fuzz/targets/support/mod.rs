#![allow(dead_code, reason = "each target uses a part")]

use yanagi::components::HeapAttachments;
use yanagi::{Call, CallOptions, Config, Outcome, Policy, Step};

pub fn wrap_in_envelope(kind: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = [b"YNG", &[kind, 1][..], payload].concat();
    bytes.extend(crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&bytes).to_le_bytes());
    bytes
}

pub fn run_failing_calls(config: &Config) {
    let mut policy = Policy::new(config, 1).attach(HeapAttachments::default());
    let (mut call, mut now) = (Call::new(), 0);
    let mut step = policy.start(&mut call, CallOptions::new(), now);
    for _ in 0..20 {
        step = match step {
            Step::Attempt(attempt) => {
                policy.report(&mut call, attempt.number, Outcome::Transient.into(), now)
            }
            Step::Wait(wait) => {
                now += u64::from(wait.ms);
                policy.resume(&mut call, now)
            }
            Step::End(_) => policy.start(&mut call, CallOptions::new(), now),
        };
    }
}
