//! The core's transaction state machine, bound to the state of its pool.

use pyo3::prelude::*;
use yanagi::database::{self, Action, Dialect, Phase, Role, TransactionKind};

use crate::cell::{CellGuard, GilCell};
use crate::enums::parse_enum;

#[pyclass(frozen, module = "yanagi._core.database")]
pub struct Pool(GilCell<database::Pool>);

#[pymethods]
impl Pool {
    #[new]
    fn new(dialect: &str, role: &str) -> PyResult<Self> {
        let (dialect, role) = (parse_enum!(Dialect, "dialect", dialect)?, parse_enum!(Role, "role", role)?);
        Ok(Self(GilCell::new(database::Pool::new(dialect, role))))
    }

    #[getter]
    fn generation(&self, py: Python<'_>) -> u32 {
        self.0.borrow(py).generation()
    }
}

#[pyclass(frozen, module = "yanagi._core.database")]
pub struct Transaction {
    state: GilCell<database::Transaction>,
    pool: Py<Pool>,
}

impl Transaction {
    fn borrow_pool<'a>(&'a self, py: Python<'a>) -> CellGuard<'a, database::Pool> {
        self.pool.get().0.borrow(py)
    }
}

#[pymethods]
impl Transaction {
    #[new]
    fn new(pool: Py<Pool>, kind: &str) -> PyResult<Self> {
        let state = database::Transaction::new(parse_enum!(TransactionKind, "kind", kind)?);
        Ok(Self { state: GilCell::new(state), pool })
    }

    fn to_unmanaged(&self, py: Python<'_>) -> Self {
        Self { state: GilCell::new(self.state.borrow(py).to_unmanaged()), pool: self.pool.clone_ref(py) }
    }

    fn handle_connection(&self, py: Python<'_>, generation: u32, is_new: bool) {
        self.state.borrow(py).handle_connection(&self.borrow_pool(py), generation, is_new);
    }

    fn handle_begin(&self, py: Python<'_>) {
        self.state.borrow(py).handle_begin();
    }

    fn handle_statement(&self, py: Python<'_>, sql: &str, autocommit: bool) {
        self.state.borrow(py).handle_statement(&self.borrow_pool(py), sql, autocommit);
    }

    fn handle_statement_success(&self, py: Python<'_>) {
        self.state.borrow(py).handle_statement_success();
    }

    fn handle_function_return(&self, py: Python<'_>) {
        self.state.borrow(py).handle_function_return();
    }

    fn handle_commit(&self, py: Python<'_>) {
        self.state.borrow(py).handle_commit(&self.borrow_pool(py));
    }

    fn handle_commit_reply(&self, py: Python<'_>, rolled_back: bool) {
        self.state.borrow(py).handle_commit_reply(rolled_back);
    }

    fn handle_nested_commit(&self, py: Python<'_>) {
        self.state.borrow(py).handle_nested_commit();
    }

    fn handle_error(&self, py: Python<'_>, code: &str, closed: bool) {
        self.state.borrow(py).handle_error(&mut self.borrow_pool(py), code, closed);
    }

    fn handle_timeout(&self, py: Python<'_>) {
        self.state.borrow(py).handle_timeout();
    }

    fn handle_role_answer(&self, py: Python<'_>, answer: &str) {
        self.state.borrow(py).handle_role_answer(&mut self.borrow_pool(py), answer);
    }

    fn handle_release(&self, py: Python<'_>) {
        self.state.borrow(py).handle_release(&mut self.borrow_pool(py));
    }

    fn poll_role_query(&self, py: Python<'_>) -> Option<&'static str> {
        self.state.borrow(py).poll_role_query(&self.borrow_pool(py))
    }

    fn poll_abort_query(&self, py: Python<'_>) -> Option<&'static str> {
        self.state.borrow(py).poll_abort_query(&self.borrow_pool(py))
    }

    fn may_rerun(&self, py: Python<'_>, idempotent: bool) -> bool {
        self.state.borrow(py).may_rerun(idempotent)
    }

    fn poll_action(&self, py: Python<'_>) -> Option<&'static str> {
        self.state.borrow(py).poll_action().map(Action::name)
    }

    fn poll_outcome(&self, py: Python<'_>) -> &'static str {
        self.state.borrow(py).poll_outcome().name()
    }

    #[getter]
    fn generation(&self, py: Python<'_>) -> u32 {
        self.state.borrow(py).generation()
    }

    #[getter]
    fn is_connecting(&self, py: Python<'_>) -> bool {
        self.state.borrow(py).phase() == Phase::Connecting
    }

    #[getter]
    fn is_before_commit(&self, py: Python<'_>) -> bool {
        self.state.borrow(py).phase() == Phase::Transaction
    }

    #[getter]
    fn has_fault(&self, py: Python<'_>) -> bool {
        self.state.borrow(py).has_fault()
    }

    #[getter]
    fn is_broken(&self, py: Python<'_>) -> bool {
        self.state.borrow(py).is_broken()
    }

    #[getter]
    fn is_reusable(&self, py: Python<'_>) -> bool {
        self.state.borrow(py).is_reusable(&self.borrow_pool(py))
    }
}
