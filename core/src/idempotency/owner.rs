//! Performs an execution's [`Operation`]s on a durable store, as compare-and-swaps.
//!
//! A store replaces the value of a key if it is the expected one, and otherwise returns the actual value. An
//! [`Owner`] predicts the value (none for a claim, its own last write afterwards), and decides again after a
//! conflict. A new key therefore costs two round trips, and a duplicate one. A guard adds one to a new key.

use super::durable::{self, Body, Contents, DurableRecord, Metadata, RecordError, Stored};
use super::execution::Operation;
use super::guard::DurableGuard;
use super::{Answer, Change, Effect, Record, Retention, Status, transition};

/// The limit on conflicts in one operation. Each is another owner's progress, so only a faulty store reaches it.
pub const MAX_CONFLICTS: u32 = 100;

/// A stored record without its contents.
type Header = (DurableRecord, Option<Metadata>);

/// One execution's access to its record. `now` is Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    token: [u8; 16],
    fingerprint: [u8; 32],
    legacy_fingerprint: Option<[u8; 32]>,
    credentials: Option<[u8; 32]>,
    retention: Retention,
    has_store_expiry: bool,
    effect: Effect,
    /// The effect in the record that this owner took over.
    earlier_effect: Option<Effect>,
    predicted: Option<Header>,
    predicted_guard: Option<Header>,
    is_guard_deleted: bool,
}

/// The state of an operation whose compare-and-swap is in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingSwap {
    operation: Operation,
    stage: Stage,
    new: Option<Header>,
    conflict_count: u32,
}

/// The purpose of a compare-and-swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Changes the record. The operation has this answer if the swap is applied.
    WriteRecord(Answer),
    /// Follows a claim of the record. It replaces even a matching guard, which fails a former owner's deletion.
    ClaimGuard(DurableGuard),
    /// Rewrites the record unchanged, because only its current owner may delete the guard. The
    /// guard's value is predicted first, so that any later owner's claim fails the deletion.
    VerifyOwner(DurableGuard, Option<Header>),
    /// Precedes the release of the record.
    DeleteGuard(DurableGuard),
}

impl PendingSwap {
    /// The store key for this swap, if it is not the record's own.
    pub const fn guard_key(&self) -> Option<[u8; 32]> {
        match self.stage {
            Stage::ClaimGuard(guard) | Stage::DeleteGuard(guard) => Some(guard.key),
            Stage::WriteRecord(_) | Stage::VerifyOwner(..) => None,
        }
    }
}

/// The store's reply to a compare-and-swap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    /// The value was the expected one, and has been replaced.
    Swapped,
    /// The actual value, which is unchanged.
    Conflict(Option<&'a [u8]>),
}

/// The host's next action for an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "the core does not allocate")]
pub enum Progress<'a> {
    /// Send a compare-and-swap, and pass its reply to [`Owner::handle_reply`]. `None` is no value.
    Swap {
        /// The value to compare with.
        expected: Option<Stored<'a>>,
        /// The value to store.
        new: Option<Stored<'a>>,
        /// The argument for `handle_reply`. See also [`PendingSwap::guard_key`].
        pending: PendingSwap,
    },
    /// The operation's answer, and the record that this operation read or wrote, if any.
    Answer(Answer, Option<Stored<'a>>),
}

impl Owner {
    /// `token` must be random, and new for each execution. `fingerprint` is that of the payload.
    pub const fn new(token: [u8; 16], fingerprint: [u8; 32], retention: Retention) -> Self {
        Self {
            token,
            fingerprint,
            legacy_fingerprint: None,
            credentials: None,
            retention: retention.to_durable(),
            has_store_expiry: false,
            effect: Effect::Unrecorded,
            earlier_effect: None,
            predicted: None,
            predicted_guard: None,
            is_guard_deleted: false,
        }
    }

    /// Also claims a guard for the request's `credentials`, if there are any.
    pub const fn with_credentials(self, credentials: Option<[u8; 32]>) -> Self {
        Self { credentials, ..self }
    }

    /// Also matches a record with the `fingerprint` that an earlier release computed for the same payload.
    pub const fn with_legacy_fingerprint(self, fingerprint: [u8; 32]) -> Self {
        Self { legacy_fingerprint: Some(fingerprint), ..self }
    }

    /// For a store that treats expired records as absent. A done record that it returns is live whatever `now` is.
    pub const fn with_store_expiry(self) -> Self {
        Self { has_store_expiry: true, ..self }
    }

    /// Sets the effect that `Abandon` records.
    pub const fn set_effect(&mut self, effect: Effect) {
        self.effect = effect;
    }

    /// Starts `operation`. `contents` has the labels and, for `Complete`, the result.
    pub fn start_operation<'a>(
        &mut self,
        operation: Operation,
        contents: Contents<'a>,
        now: u64,
    ) -> Progress<'a> {
        let stage = Stage::WriteRecord(Answer::Stale);
        let pending = PendingSwap { operation, stage, new: None, conflict_count: 0 };
        if operation == Operation::TakeUnknown {
            // Swapping no value for no value is a read.
            return Progress::Swap { expected: None, new: None, pending };
        }
        match self.decide_swap(pending, self.predict_record(contents), contents, now) {
            Progress::Answer(answer, _) => Progress::Answer(answer, None),
            swap => swap,
        }
    }

    /// Continues an operation, with the same `contents`. After an error, the operation has failed.
    pub fn handle_reply<'a>(
        &mut self,
        mut pending: PendingSwap,
        reply: Reply<'a>,
        contents: Contents<'a>,
        now: u64,
    ) -> Result<Progress<'a>, RecordError> {
        let Reply::Conflict(value) = reply else { return Ok(self.finish_swap(pending, contents, now)) };
        let actual = match value {
            None => None,
            Some(value) if pending.operation == Operation::TakeUnknown => {
                // The owner's own write is not unknown, but must be recognized below.
                let own = Stored::decode(value).ok().filter(|stored| Some(to_header(*stored)) == pending.new);
                own.or(durable::decode_unknown(value, contents.scope, now)?)
            }
            Some(value) => Some(Stored::decode(value)?),
        };
        // A client that sent the swap twice conflicts with its own first write.
        if actual.map(to_header) == pending.new {
            return Ok(self.finish_swap(pending, contents, now));
        }
        pending.conflict_count += 1;
        if pending.conflict_count >= MAX_CONFLICTS {
            return Err(RecordError::TooManyConflicts);
        }
        Ok(match pending.stage {
            Stage::WriteRecord(_) | Stage::VerifyOwner(..) => {
                self.predicted = actual.map(to_header);
                self.decide_swap(pending, actual, contents, now)
            }
            Stage::ClaimGuard(guard) => self.claim_guard(pending, guard, actual, now),
            Stage::DeleteGuard(_) => {
                self.predicted_guard = actual.map(to_header);
                self.decide_swap(pending, self.predict_record(contents), contents, now)
            }
        })
    }

    /// Continues after a swap that the store applied.
    fn finish_swap<'a>(&mut self, pending: PendingSwap, contents: Contents<'a>, now: u64) -> Progress<'a> {
        match pending.stage {
            Stage::WriteRecord(answer) => {
                self.predicted = pending.new;
                if answer == Answer::Fresh
                    && pending.operation != Operation::TakeUnknown
                    && self.credentials.is_some()
                {
                    return self.claim_guard(
                        pending,
                        DurableGuard::new(&contents, &self.fingerprint),
                        None,
                        now,
                    );
                }
                Progress::Answer(answer, pending.new.map(|header| to_stored(header, contents)))
            }
            Stage::ClaimGuard(_) => Progress::Answer(Answer::Fresh, None),
            Stage::VerifyOwner(guard, predicted_guard) => {
                let expected = predicted_guard.map(|header| to_stored(header, Contents::EMPTY));
                create_swap(pending, Stage::DeleteGuard(guard), expected, None)
            }
            Stage::DeleteGuard(_) => {
                (self.predicted_guard, self.is_guard_deleted) = (None, true);
                self.decide_swap(pending, self.predict_record(contents), contents, now)
            }
        }
    }

    fn predict_record<'a>(&self, contents: Contents<'a>) -> Option<Stored<'a>> {
        self.predicted.map(|header| to_stored(header, Contents { kind: Body::Empty, body: &[], ..contents }))
    }

    fn decide_swap<'a>(
        &mut self,
        pending: PendingSwap,
        current: Option<Stored<'a>>,
        contents: Contents<'a>,
        now: u64,
    ) -> Progress<'a> {
        let operation = pending.operation;
        let fingerprint = match (operation, current.map(|stored| stored.record.fingerprint)) {
            (Operation::TakeUnknown, None) => return Progress::Answer(Answer::Stale, None),
            (Operation::TakeUnknown, Some(stored)) => stored,
            (_, Some(stored)) if Some(stored) == self.legacy_fingerprint => stored,
            _ => self.fingerprint,
        };
        let record = current.map(|stored| self.apply_store_expiry(stored.record));
        let request = operation.to_request(fingerprint);
        let (answer, change) = transition(record.as_ref(), request, self.token, &self.retention, now);
        let new = match change {
            Change::Keep => return Progress::Answer(answer, current),
            Change::Put(record) => Some(self.create_record(operation, record, current, contents, now)),
            Change::Delete => match current.and_then(|stored| self.find_guard_to_delete(&stored)) {
                Some(guard) => {
                    let stage = Stage::VerifyOwner(guard, self.predicted_guard);
                    return create_swap(pending, stage, current, current);
                }
                None => None,
            },
        };
        // A claim whose reply is lost may have been applied, and the rollback must then find it.
        if operation.is_claim() {
            self.predicted = new.map(to_header);
        }
        create_swap(pending, Stage::WriteRecord(answer), current, new)
    }

    /// Adds the metadata and contents to `record`. What an earlier owner recorded survives a take-over.
    fn create_record<'a>(
        &mut self,
        operation: Operation,
        record: DurableRecord,
        current: Option<Stored<'a>>,
        mut contents: Contents<'a>,
        now: u64,
    ) -> Stored<'a> {
        let unfinished = current.filter(|stored| stored.record.status != Status::Done);
        if let Some(earlier) = unfinished.filter(|stored| stored.record.owner != self.token) {
            self.earlier_effect = Some(earlier.effect());
        }
        if let (Some(earlier), []) = (unfinished, contents.function) {
            contents.function = earlier.contents.function;
        }
        let effect = match (operation, self.effect) {
            (Operation::Abandon, Effect::Observed) => Effect::Observed,
            (Operation::Abandon, effect) => self.earlier_effect.unwrap_or(effect),
            _ => Effect::Unrecorded,
        };
        let has_guard = self.credentials.is_some() || unfinished.is_some_and(|stored| stored.has_guard());
        to_stored((record, Some(Metadata { written_at: now, effect, has_guard })), contents)
    }

    fn claim_guard<'a>(
        &mut self,
        pending: PendingSwap,
        guard: DurableGuard,
        current: Option<Stored<'a>>,
        now: u64,
    ) -> Progress<'a> {
        let record =
            guard.create_record(&self.credentials.unwrap_or_default(), self.token, &self.retention, now);
        let live = current.filter(|stored| now < self.apply_store_expiry(stored.record).until);
        if live.is_some_and(|stored| stored.record.fingerprint != record.fingerprint) {
            self.predicted_guard = live.map(to_header);
            return Progress::Answer(Answer::CallerMismatch, None);
        }
        let header =
            (record, Some(Metadata { written_at: now, effect: Effect::Unrecorded, has_guard: false }));
        (self.predicted_guard, self.is_guard_deleted) = (Some(header), false);
        create_swap(pending, Stage::ClaimGuard(guard), current, Some(to_stored(header, Contents::EMPTY)))
    }

    fn find_guard_to_delete(&self, stored: &Stored) -> Option<DurableGuard> {
        (stored.has_guard() && !self.is_guard_deleted)
            .then(|| DurableGuard::new(&stored.contents, &stored.record.fingerprint))
            .filter(|guard| self.predicted_guard.is_none_or(|(record, _)| guard.matches_record(&record)))
    }

    fn apply_store_expiry(&self, record: DurableRecord) -> DurableRecord {
        let is_live = self.has_store_expiry && record.status == Status::Done;
        Record { until: if is_live { u64::MAX } else { record.until }, ..record }
    }
}

fn create_swap<'a>(
    pending: PendingSwap,
    stage: Stage,
    expected: Option<Stored<'a>>,
    new: Option<Stored<'a>>,
) -> Progress<'a> {
    Progress::Swap { expected, new, pending: PendingSwap { stage, new: new.map(to_header), ..pending } }
}

fn to_header(stored: Stored) -> Header {
    (stored.record, stored.metadata)
}

fn to_stored((record, metadata): Header, contents: Contents) -> Stored {
    Stored::new(record, metadata, contents)
}
