use std::ops::Range;

/// A service fault, and the periods in which it is active.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    /// The fraction of requests that the fault affects.
    pub share: f64,
    pub at: u64,
    /// `None` means that the fault never ends.
    pub length: Option<u64>,
    pub every: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// The service responds with `status`, and with a retry hint unless `hint` is zero.
    ErrorResponse { status: u16, hint: u32 },
    /// The connection is refused, so nothing is sent.
    Refuse,
    /// The service never responds.
    Hang,
    /// The service responds after `latency`.
    Slow { latency: u64 },
    /// The service stops processing, and requests accumulate in its queue.
    Stall,
}

impl Fault {
    /// Creates a fault that affects every request for the whole run.
    pub fn new_permanent(kind: FaultKind) -> Self {
        Self { kind, share: 1.0, at: 0, length: None, every: None }
    }

    /// Returns the end time of the occurrence that is active at `now`, if any.
    pub fn get_active_end(&self, now: u64) -> Option<u64> {
        let elapsed = now.checked_sub(self.at)?;
        let offset = self.every.map_or(elapsed, |every| elapsed % every);
        self.length.map_or(Some(u64::MAX), |length| (offset < length).then(|| now + length - offset))
    }

    /// Returns the occurrences that start before `duration`, truncated at `duration`.
    pub fn get_spans(&self, duration: u64) -> impl DoubleEndedIterator<Item = Range<u64>> {
        let (every, length) = (self.every.unwrap_or(duration), self.length.unwrap_or(duration));
        (0..duration.saturating_sub(self.at).div_ceil(every)).map(move |index| {
            let start = self.at + index * every;
            start..duration.min(start + length)
        })
    }
}
