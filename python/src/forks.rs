//! Counts forks with `pthread_atfork`, because a server such as uWSGI forks from C and runs none of Python's hooks.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

static FORK_COUNT: AtomicU32 = AtomicU32::new(0);
static FORK_CALLBACK: OnceLock<Py<PyAny>> = OnceLock::new();
/// The interpreter's queue of pending calls is short, so at most one of them is ours.
static IS_CALLBACK_PENDING: AtomicBool = AtomicBool::new(false);

/// Returns the number of forks between this process and the one that loaded the module.
#[pyfunction]
#[inline]
pub fn get_fork_count() -> u32 {
    FORK_COUNT.load(Relaxed)
}

/// After each fork, the main thread of both processes calls `callback` when it next runs Python code.
#[pyfunction]
pub fn set_fork_callback(callback: Py<PyAny>) {
    FORK_CALLBACK.get_or_init(|| callback);
}

pub extern "C" fn increment_fork_count() {
    FORK_COUNT.fetch_add(1, Relaxed);
}

/// Runs before the fork, because it takes a lock that a child could inherit in its locked state.
extern "C" fn schedule_callback() {
    // SAFETY: neither function needs the GIL, and the interpreter is checked to be alive.
    unsafe {
        if FORK_CALLBACK.get().is_some()
            && pyo3::ffi::Py_IsInitialized() != 0
            && !IS_CALLBACK_PENDING.swap(true, Relaxed)
            && pyo3::ffi::Py_AddPendingCall(Some(run_callback), std::ptr::null_mut()) != 0
        {
            IS_CALLBACK_PENDING.store(false, Relaxed);
        }
    }
}

extern "C" fn run_callback(_: *mut c_void) -> c_int {
    IS_CALLBACK_PENDING.store(false, Relaxed);
    // SAFETY: the interpreter holds the GIL during a pending call.
    let py = unsafe { Python::assume_attached() };
    match FORK_CALLBACK.get().map(|callback| callback.bind(py).call0()) {
        // Such as a `KeyboardInterrupt`, which belongs to the interrupted code.
        Some(Err(error)) => {
            error.restore(py);
            -1
        }
        _ => 0,
    }
}

#[cfg(unix)]
pub fn register_fork_handlers() -> PyResult<()> {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> c_int;
    }
    // SAFETY: the child's handler is async-signal-safe, and Python never unloads an extension module.
    match unsafe { pthread_atfork(Some(schedule_callback), None, Some(increment_fork_count)) } {
        0 => Ok(()),
        code => Err(PyOSError::new_err((code, "pthread_atfork failed"))),
    }
}

#[cfg(not(unix))]
pub fn register_fork_handlers() -> PyResult<()> {
    Ok(())
}
