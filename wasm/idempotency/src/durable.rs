//! Operations on a durable store, as compare-and-swaps. `now` is Unix milliseconds.

use wasm_bindgen::prelude::*;
use yanagi::idempotency::durable::{self, Body, Contents, Effect, RecordError, Stored};
use yanagi::idempotency::owner::{self, PendingSwap, Reply};

use crate::execution::to_operation;
use crate::middleware::to_credentials;
use crate::scope::{ScopeConfig, encode_hex};

yanagi_wasm_support::export_constants! {
    const MAX_JSON_DEPTH: usize = durable::MAX_JSON_DEPTH;
    const EFFECTS: &[&str] = Effect::NAMES;
    const RESULT_KINDS: &[&str] = Body::NAMES;
}

/// What a listing shows of an unknown record.
#[wasm_bindgen(getter_with_clone)]
pub struct UnknownSummary {
    /// A prefix of the key.
    #[wasm_bindgen(readonly)]
    pub key: Vec<u8>,
    #[wasm_bindgen(readonly)]
    pub effect: u8,
}

/// Decodes `value` if it is an unknown record of this `scope`.
#[wasm_bindgen(js_name = decodeUnknown)]
pub fn decode_unknown(
    scope: &ScopeConfig,
    value: &[u8],
    now: f64,
) -> Result<Option<UnknownSummary>, JsError> {
    let stored = durable::decode_unknown(value, &scope.name, now as u64).map_err(to_js_error)?;
    Ok(stored.map(|stored| UnknownSummary { key: stored.contents.key.into(), effect: stored.effect() as u8 }))
}

/// See [`owner::Progress`]: an answer, or else the next compare-and-swap.
#[wasm_bindgen(getter_with_clone)]
#[derive(Default)]
pub struct Progress {
    #[wasm_bindgen(readonly)]
    pub answer: Option<u8>,
    /// With `body`, the result in the record that the answer is based on.
    #[wasm_bindgen(readonly)]
    pub kind: u8,
    #[wasm_bindgen(readonly)]
    pub body: Vec<u8>,
    #[wasm_bindgen(readonly, js_name = functionName)]
    pub function: Vec<u8>,
    /// The key of the swap, if it is not the record's own.
    #[wasm_bindgen(readonly, js_name = guardKey)]
    pub guard_key: Option<String>,
    #[wasm_bindgen(readonly)]
    pub expected: Option<Vec<u8>>,
    #[wasm_bindgen(readonly)]
    pub value: Option<Vec<u8>>,
    #[wasm_bindgen(readonly, js_name = expiresAt)]
    pub expires_at: Option<f64>,
    pending: Option<PendingSwap>,
}

impl From<owner::Progress<'_>> for Progress {
    fn from(progress: owner::Progress<'_>) -> Self {
        match progress {
            owner::Progress::Swap { expected, new, pending } => Self {
                guard_key: pending.guard_key().map(|key| encode_hex(&key)),
                expected: expected.map(encode_record),
                value: new.map(encode_record),
                expires_at: new.and_then(|stored| stored.expires_at()).map(|at| at as f64),
                pending: Some(pending),
                ..Self::default()
            },
            owner::Progress::Answer(answer, stored) => Self {
                answer: Some(answer as u8),
                kind: stored.map_or(Body::Empty, |stored| stored.contents.kind) as u8,
                function: stored.map(|stored| stored.contents.function.into()).unwrap_or_default(),
                body: stored.map(|stored| stored.contents.body.into()).unwrap_or_default(),
                ..Self::default()
            },
        }
    }
}

/// The owned form of [`Contents`].
struct OwnedContents {
    scope: Vec<u8>,
    key: String,
    function: String,
    kind: Body,
    body: Vec<u8>,
}

impl OwnedContents {
    fn as_contents(&self) -> Contents<'_> {
        Contents {
            scope: &self.scope,
            key: self.key.as_bytes(),
            function: self.function.as_bytes(),
            kind: self.kind,
            body: &self.body,
        }
    }
}

/// See [`owner::Owner`].
#[wasm_bindgen]
pub struct Owner {
    owner: owner::Owner,
    contents: OwnedContents,
}

#[wasm_bindgen]
impl Owner {
    #[wasm_bindgen(constructor)]
    pub fn new(
        scope: &ScopeConfig,
        key: String,
        function: String,
        payload: &[u8],
        token: &[u8],
        credentials: Option<Vec<u8>>,
        legacy_payload: Option<Vec<u8>>,
    ) -> Self {
        let token = token.try_into().unwrap_throw();
        let mut owner = owner::Owner::new(token, durable::compute_fingerprint(payload), scope.retention)
            .with_credentials(to_credentials(credentials));
        if let Some(payload) = legacy_payload {
            owner = owner.with_legacy_fingerprint(durable::compute_fingerprint(&payload));
        }
        Self {
            owner,
            contents: OwnedContents {
                scope: scope.name.clone(),
                key,
                function,
                kind: Body::Empty,
                body: Vec::new(),
            },
        }
    }

    /// Sets the result that `Complete` writes.
    #[wasm_bindgen(js_name = setResult)]
    pub fn set_result(&mut self, kind: u32, body: Vec<u8>) {
        (self.contents.kind, self.contents.body) = (Body::from_number(kind).unwrap_throw(), body);
    }

    #[wasm_bindgen(js_name = startOperation)]
    pub fn start_operation(&mut self, operation: u32, effect: u32, now: f64) -> Progress {
        self.owner.set_effect(Effect::from_number(effect).unwrap_throw());
        self.owner.start_operation(to_operation(operation), self.contents.as_contents(), now as u64).into()
    }

    /// Reports the reply to the compare-and-swap in `progress`, which it frees.
    #[wasm_bindgen(js_name = handleReply)]
    pub fn handle_reply(
        &mut self,
        progress: Progress,
        swapped: bool,
        found: Option<Vec<u8>>,
        now: f64,
    ) -> Result<Progress, JsError> {
        let reply = if swapped { Reply::Swapped } else { Reply::Conflict(found.as_deref()) };
        let pending = progress.pending.unwrap_throw();
        let next = self.owner.handle_reply(pending, reply, self.contents.as_contents(), now as u64);
        next.map(Progress::from).map_err(to_js_error)
    }
}

fn encode_record(stored: Stored<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    stored.encode(|chunk| bytes.extend_from_slice(chunk));
    bytes
}

fn to_js_error(error: RecordError) -> JsError {
    JsError::new(error.message())
}
