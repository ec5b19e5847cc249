//! JavaScript bindings for the core's fleet protocol. They are a separate WebAssembly module, so that a bundle
//! with no store does not include them. Times are passed as `f64` milliseconds.

#![forbid(unsafe_code)]

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::Config;
use yanagi::components::{LimitKey, VerdictKind};
use yanagi::fleet::{self, Command, Identity, Member, Members};
use yanagi_wasm_support::export_constants;
use yanagi_wasm_support::gate::{self, Reply};

export_constants! {
    const DEFAULT_STORE_TIMEOUT_MS: u32 = fleet::DEFAULT_STORE_TIMEOUT_MS;
    const MAX_SKIPPED_KEYS: usize = LimitKey::MAX_SKIPPED;
    const GATE_CHECK: u32 = gate::CHECK;
    const GATE_SELECT_KEY: u32 = gate::SELECT_KEY;
    const VERDICT_OVERLOADED: u32 = VerdictKind::Overloaded as u32;
}

#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: yanagi_wasm_support::heap::GeometricGrowth<std::alloc::System> =
    yanagi_wasm_support::heap::GeometricGrowth(std::alloc::System);

/// Reads the result of the policy module's `get_config_bytes`.
fn decode_config(bytes: &[u8]) -> Config {
    let (words, _) = bytes.as_chunks();
    Config::from_words(std::array::from_fn(|index| words.get(index).copied().map_or(0, u32::from_le_bytes)))
}

#[wasm_bindgen(getter_with_clone)]
pub struct SwapRequest {
    #[wasm_bindgen(readonly)]
    pub key: Vec<u8>,
    #[wasm_bindgen(readonly)]
    pub expected: Option<Vec<u8>>,
    #[wasm_bindgen(readonly)]
    pub value: Option<Vec<u8>>,
    #[wasm_bindgen(readonly, js_name = lifetimeMs)]
    pub lifetime_ms: Option<f64>,
}

#[wasm_bindgen]
pub struct NativeMember {
    member: Member,
    max_limit_keys: u32,
    reply: Reply,
}

#[wasm_bindgen]
#[allow(clippy::too_many_arguments, reason = "an array would be allocated on every call")]
impl NativeMember {
    #[wasm_bindgen(constructor)]
    pub fn new(
        config: &[u8],
        name: &str,
        origin: Option<String>,
        limit_key: Option<u64>,
        store_timeout_ms: u32,
        seed: u64,
    ) -> Self {
        let (config, identity) =
            (decode_config(config), Identity { name, origin: origin.as_deref(), limit_key });
        let member = Member::new(config, identity, store_timeout_ms, seed);
        Self { member, max_limit_keys: config.max_limit_keys(), reply: [0; 4] }
    }

    pub fn reconfigure(&mut self, config: &[u8]) {
        let config = decode_config(config);
        self.max_limit_keys = config.max_limit_keys();
        self.member.reconfigure(config);
    }

    #[wasm_bindgen(js_name = getMaxLimitKeys)]
    pub fn get_max_limit_keys(&self) -> u32 {
        self.max_limit_keys
    }

    /// Runs a method of the gate for a call with no limit key.
    #[wasm_bindgen(js_name = callGate)]
    pub fn call_gate(&mut self, method: u32, now: f64, a: u32, b: u32, c: u32, d: u32, e: u32, f: u32) {
        let mut members = Members { policy: &mut self.member, key: None };
        self.reply = gate::dispatch_method(&mut members, method, [a, b, c, d, e, f], now as u64);
    }

    /// Runs a method of the gate for a call whose limit key has the member `key`.
    #[wasm_bindgen(js_name = callKeyedGate)]
    pub fn call_keyed_gate(
        &mut self,
        key: &mut Self,
        method: u32,
        now: f64,
        a: u32,
        b: u32,
        c: u32,
        d: u32,
        e: u32,
        f: u32,
    ) {
        let mut members = Members { policy: &mut self.member, key: Some(&mut key.member) };
        self.reply = gate::dispatch_method(&mut members, method, [a, b, c, d, e, f], now as u64);
    }

    /// A word of the gate's latest reply.
    #[wasm_bindgen(js_name = getReplyWord)]
    pub fn get_reply_word(&self, index: usize) -> u32 {
        self.reply.get(index).copied().unwrap_or(0)
    }

    #[wasm_bindgen(js_name = handleCommand)]
    pub fn handle_command(&mut self, open: bool, now: f64) {
        self.member.handle_command(if open { Command::Open } else { Command::Reset }, now as u64);
    }

    /// Whether the command that has yet to reach the store opens the breaker, if there is one.
    #[wasm_bindgen(js_name = getPendingCommand)]
    pub fn get_pending_command(&self) -> Option<bool> {
        self.member.get_pending_command().map(|command| command == Command::Open)
    }

    #[wasm_bindgen(js_name = isActive)]
    pub fn is_active(&self, now: f64) -> bool {
        self.member.is_active(now as u64)
    }

    #[wasm_bindgen(js_name = pollExchange)]
    pub fn poll_exchange(&mut self, now: f64) -> Option<u32> {
        self.member.poll_exchange(now as u64)
    }

    #[wasm_bindgen(js_name = pollRequest)]
    pub fn poll_request(&mut self, id: u32, now: f64, store_now: f64) -> Option<SwapRequest> {
        self.member.poll_request(id, now as u64, store_now as u64).map(|request| SwapRequest {
            key: request.key.into(),
            expected: request.expected.map(Vec::from),
            value: request.new.map(Vec::from),
            lifetime_ms: request.lifetime_ms.map(|ms| ms as f64),
        })
    }

    #[wasm_bindgen(js_name = handleReply)]
    pub fn handle_reply(&mut self, id: u32, previous: Option<Vec<u8>>, now: f64) {
        self.member.handle_reply(id, previous.as_deref(), now as u64);
    }

    /// Returns whether the exchange continues.
    #[wasm_bindgen(js_name = handleError)]
    pub fn handle_error(&mut self, id: u32, now: f64) -> bool {
        self.member.handle_error(id, now as u64)
    }

    /// Whether calls do not wait for the store.
    #[wasm_bindgen(js_name = hasFault)]
    pub fn has_fault(&self) -> bool {
        self.member.get_fault().is_some()
    }

    /// The next message to log, if any.
    #[wasm_bindgen(js_name = pollNotice)]
    pub fn poll_notice(&mut self, now: f64) -> Option<String> {
        self.member.poll_notice(now as u64).map(|notice| notice.message().into())
    }

    #[wasm_bindgen(js_name = getFlushWait)]
    pub fn get_flush_wait(&mut self, now: f64) -> u32 {
        self.member.get_flush_wait(now as u64)
    }
}
