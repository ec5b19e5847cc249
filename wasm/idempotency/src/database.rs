//! The core's transaction state machine for PostgreSQL. Enums are passed by name.

use std::cell::Cell;
use std::rc::Rc;

use wasm_bindgen::prelude::*;
use yanagi::UNLIMITED;
use yanagi::database::{self, Dialect, Pool, Role, Transaction, TransactionKind};

#[wasm_bindgen(js_name = getMaxConnectTimeoutMs)]
pub fn get_max_connect_timeout_ms() -> u32 {
    database::limit_connect_timeout(UNLIMITED)
}

#[wasm_bindgen(js_name = resolveConnectCode)]
pub fn resolve_connect_code(code: &str, message: &str) -> String {
    database::resolve_connect_code(code, message).into()
}

#[wasm_bindgen]
pub struct PoolState(Rc<Cell<Pool>>);

#[wasm_bindgen]
impl PoolState {
    #[wasm_bindgen(constructor)]
    pub fn new(role: &str) -> Result<Self, JsError> {
        let create_error = || JsError::new(&[r#"role must be "writer" or "reader", got "#, role].concat());
        let role = Role::from_name(role).ok_or_else(create_error)?;
        Ok(Self(Rc::new(Cell::new(Pool::new(Dialect::Postgres, role)))))
    }

    #[wasm_bindgen(getter)]
    pub fn generation(&self) -> u32 {
        self.0.get().generation()
    }

    #[wasm_bindgen(js_name = isCurrent)]
    pub fn is_current(&self, generation: u32) -> bool {
        self.0.get().is_current(generation)
    }
}

#[wasm_bindgen]
pub struct TransactionState {
    transaction: Transaction,
    pool: Rc<Cell<Pool>>,
}

impl TransactionState {
    fn update_pool(&mut self, update: impl FnOnce(&mut Transaction, &mut Pool)) {
        let mut pool = self.pool.get();
        update(&mut self.transaction, &mut pool);
        self.pool.set(pool);
    }
}

#[wasm_bindgen]
impl TransactionState {
    #[wasm_bindgen(constructor)]
    pub fn new(pool: &PoolState, kind: &str) -> Self {
        let transaction = Transaction::new(TransactionKind::from_name(kind).unwrap_throw());
        Self { transaction, pool: Rc::clone(&pool.0) }
    }

    #[wasm_bindgen(js_name = handleConnection)]
    pub fn handle_connection(&mut self, generation: u32, is_new: bool) {
        self.transaction.handle_connection(&self.pool.get(), generation, is_new);
    }

    #[wasm_bindgen(js_name = handleBegin)]
    pub fn handle_begin(&mut self) {
        self.transaction.handle_begin();
    }

    #[wasm_bindgen(js_name = handleStatement)]
    pub fn handle_statement(&mut self, sql: &str, autocommit: bool) {
        self.transaction.handle_statement(&self.pool.get(), sql, autocommit);
    }

    #[wasm_bindgen(js_name = handleFunctionReturn)]
    pub fn handle_function_return(&mut self) {
        self.transaction.handle_function_return();
    }

    #[wasm_bindgen(js_name = handleCommit)]
    pub fn handle_commit(&mut self) {
        self.transaction.handle_commit(&self.pool.get());
    }

    #[wasm_bindgen(js_name = handleCommitReply)]
    pub fn handle_commit_reply(&mut self, rolled_back: bool) {
        self.transaction.handle_commit_reply(rolled_back);
    }

    #[wasm_bindgen(js_name = handleNestedCommit)]
    pub fn handle_nested_commit(&mut self) {
        self.transaction.handle_nested_commit();
    }

    #[wasm_bindgen(js_name = handleError)]
    pub fn handle_error(&mut self, code: &str, closed: bool) {
        self.update_pool(|transaction, pool| transaction.handle_error(pool, code, closed));
    }

    #[wasm_bindgen(js_name = handleTimeout)]
    pub fn handle_timeout(&mut self) {
        self.transaction.handle_timeout();
    }

    #[wasm_bindgen(js_name = handleRoleAnswer)]
    pub fn handle_role_answer(&mut self, answer: &str) {
        self.update_pool(|transaction, pool| transaction.handle_role_answer(pool, answer));
    }

    #[wasm_bindgen(js_name = handleRelease)]
    pub fn handle_release(&mut self) {
        self.update_pool(Transaction::handle_release);
    }

    #[wasm_bindgen(js_name = pollRoleQuery)]
    pub fn poll_role_query(&self) -> Option<String> {
        self.transaction.poll_role_query(&self.pool.get()).map(String::from)
    }

    #[wasm_bindgen(js_name = pollAction)]
    pub fn poll_action(&mut self) -> Option<String> {
        self.transaction.poll_action().map(|action| action.name().into())
    }

    #[wasm_bindgen(js_name = pollOutcome)]
    pub fn poll_outcome(&self) -> String {
        self.transaction.poll_outcome().name().into()
    }

    #[wasm_bindgen(getter, js_name = isBroken)]
    pub fn is_broken(&self) -> bool {
        self.transaction.is_broken()
    }

    #[wasm_bindgen(getter, js_name = isReusable)]
    pub fn is_reusable(&self) -> bool {
        self.transaction.is_reusable(&self.pool.get())
    }
}
