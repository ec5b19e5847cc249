//! An optional [`Ending`] crosses the boundary as three words: flags, attempts and `retry_after_ms`.

use yanagi::{Ending, Reason, UNLIMITED};

/// The bits of the flags that hold the reason. If they are all set, there is no ending.
pub const REASON_MASK: u32 = 15;
pub const SPENT: u32 = 16;
pub const UNKNOWN: u32 = 32;
pub const TIMED_OUT: u32 = 64;

pub fn encode_ending(ending: Option<Ending>) -> [u32; 3] {
    let Some(ending) = ending else { return [REASON_MASK, 0, 0] };
    let flags = ending.reason as u32
        | (u32::from(ending.spent) * SPENT)
        | (u32::from(ending.unknown) * UNKNOWN)
        | (u32::from(ending.timed_out) * TIMED_OUT);
    [flags, ending.attempts, ending.retry_after_ms.unwrap_or(UNLIMITED)]
}

pub fn decode_ending(flags: u32, attempts: u32, retry_after_ms: u32) -> Option<Ending> {
    let mut ending = Ending::new(Reason::from_number(flags & REASON_MASK)?, attempts);
    ending.retry_after_ms = (retry_after_ms != UNLIMITED).then_some(retry_after_ms);
    ending.spent = flags & SPENT != 0;
    ending.unknown = flags & UNKNOWN != 0;
    ending.timed_out = flags & TIMED_OUT != 0;
    Some(ending)
}

const _: () = assert!(Reason::ALL.len() <= REASON_MASK as usize, "every Reason must fit below REASON_MASK");
