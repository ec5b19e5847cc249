use super::Retention;
use crate::named_enum;

named_enum! {
    /// The state of a record.
    Status {
        /// The owner is running the operation, unless its lease has expired.
        Running = 1 "running",
        /// The operation finished.
        Done = 2 "done",
        /// The operation may or may not have taken effect.
        Unknown = 3 "unknown",
    }
}

named_enum! {
    /// What the owner of an unknown record observed before its handler failed.
    Effect {
        /// Nothing is recorded: the owner is running or died, or the record has version 1.
        Unrecorded = 0 "unrecorded",
        /// No effect was observed. The handler may still have had one outside any policy.
        NotObserved = 1 "not_observed",
        /// The handler called `begin_effect`, or a call that is not idempotent may have taken effect.
        Observed = 2 "observed",
    }
}

/// The state stored for one key. `F` is a payload's fingerprint and `O` an owner's token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Record<F, O> {
    /// The status that was last written: see [`compute_status`](Self::compute_status).
    pub status: Status,
    /// The fingerprint of the payload that first claimed the key.
    pub fingerprint: F,
    /// Only the holder of this token may change the record.
    pub owner: O,
    /// When the lease expires if the record is running, and otherwise when the record expires.
    pub until: u64,
}

impl<F, O> Record<F, O> {
    /// When the record may be deleted; `u64::MAX` if never.
    #[inline]
    pub const fn expires_at(&self, retention: &Retention) -> u64 {
        match self.status {
            Status::Running => self.until.saturating_add(retention.unknown_ttl),
            Status::Done | Status::Unknown => self.until,
        }
    }

    /// The status at `now`: a running record whose lease has expired is unknown.
    #[inline]
    pub const fn compute_status(&self, now: u64) -> Status {
        match self.status {
            Status::Running if now >= self.until => Status::Unknown,
            status => status,
        }
    }
}

/// A request to acquire or update a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Request<F> {
    /// Acquire the record in order to run the operation, for a payload with this fingerprint.
    Claim(F),
    /// Like [`Claim`](Self::Claim), but also acquires an unknown record, in order to rerun or resolve it.
    TakeOver(F),
    /// Extend the lease.
    Renew,
    /// The operation finished.
    Complete,
    /// The operation provably had no effect, so the record is deleted.
    Release,
    /// The operation stopped, and may have taken effect.
    Abandon,
}

named_enum! {
    /// The answer to a [`Request`].
    Answer {
        /// The requester owns the record: run the operation.
        Fresh = 0 "fresh",
        /// Another owner is running the operation.
        InFlight = 1 "in_flight",
        /// The operation has finished: return its result.
        Replay = 2 "replay",
        /// The key was used with a different payload.
        Mismatch = 3 "mismatch",
        /// The owner's lease expired, or its operation failed and may have taken effect.
        Unknown = 4 "unknown",
        /// The store has no record that it may evict.
        Full = 5 "full",
        /// The owner's request was applied.
        Accepted = 6 "accepted",
        /// The requester no longer owns the record.
        Stale = 7 "stale",
        /// Another function wrote the record: see [`check_function`](super::check_function).
        OtherFunction = 8 "other_function",
        /// The requester owns the record, but its guard has other credentials.
        CallerMismatch = 9 "caller_mismatch",
        /// The requester owns the record, but the store has no capacity for its guard.
        GuardFull = 10 "guard_full",
    }
}

/// The change that a store must apply atomically for the answer to be valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Change<F, O> {
    /// No change.
    Keep,
    /// Replace the record that was read with this one.
    Put(Record<F, O>),
    /// Delete the record that was read.
    Delete,
}

/// Decides a request from `owner` against the `current` record for its key.
///
/// Repeating a request with the same token gives the same answer, so a write that a client
/// library sent twice is idempotent.
#[inline]
pub fn transition<F: Copy + PartialEq, O: Copy + PartialEq>(
    current: Option<&Record<F, O>>,
    request: Request<F>,
    owner: O,
    retention: &Retention,
    now: u64,
) -> (Answer, Change<F, O>) {
    let live = current.filter(|record| now < record.expires_at(retention));
    let put_record = |status, fingerprint, lifetime_ms: u64| {
        Change::Put(Record { status, fingerprint, owner, until: now.saturating_add(lifetime_ms) })
    };
    if let Request::Claim(fingerprint) | Request::TakeOver(fingerprint) = request {
        let answer = match live {
            None => Answer::Fresh,
            Some(record) if record.fingerprint != fingerprint => Answer::Mismatch,
            Some(record) if record.status == Status::Running && record.owner == owner => Answer::Fresh,
            Some(record) => match (record.compute_status(now), request) {
                (Status::Running, _) => Answer::InFlight,
                (Status::Done, _) => Answer::Replay,
                (Status::Unknown, Request::TakeOver(_)) => Answer::Fresh,
                (Status::Unknown, _) => Answer::Unknown,
            },
        };
        let change = if answer == Answer::Fresh {
            put_record(Status::Running, fingerprint, retention.lease)
        } else {
            Change::Keep
        };
        return (answer, change);
    }
    // An owner whose lease has expired still knows the outcome, so its requests are accepted until a take-over.
    let Some(record) = live.filter(|record| record.owner == owner) else {
        return (Answer::Stale, Change::Keep);
    };
    let change = match (record.status, request) {
        (Status::Done, Request::Complete) | (Status::Unknown, Request::Abandon) => Change::Keep,
        (Status::Running, Request::Renew) => put_record(Status::Running, record.fingerprint, retention.lease),
        (Status::Running, Request::Abandon) => {
            put_record(Status::Unknown, record.fingerprint, retention.unknown_ttl)
        }
        (Status::Running | Status::Unknown, Request::Complete) => {
            put_record(Status::Done, record.fingerprint, retention.ttl)
        }
        (Status::Running | Status::Unknown, Request::Release) => Change::Delete,
        _ => return (Answer::Stale, Change::Keep),
    };
    (Answer::Accepted, change)
}
