//! Interior mutability for state that the GIL protects. On free-threaded CPython, one lock replaces the GIL.

use std::cell::{Ref, RefCell, RefMut};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use pyo3::{PyVisit, Python};

/// Excludes every other thread from every [`GilCell`]. It is reentrant, and costs nothing where there is a GIL.
///
/// Each borrow holds one. A method acquires its own when several borrows must be one atomic step.
pub struct StateLock<'py>(PhantomData<Python<'py>>);

impl<'py> StateLock<'py> {
    #[inline(always)]
    pub fn acquire(_py: Python<'py>) -> Self {
        #[cfg(Py_GIL_DISABLED)]
        free_threaded::acquire_lock(_py);
        Self(PhantomData)
    }
}

#[cfg(Py_GIL_DISABLED)]
mod free_threaded {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicBool, Ordering};

    use pyo3::Python;

    static IS_LOCKED: AtomicBool = AtomicBool::new(false);
    thread_local!(static LOCK_DEPTH: Cell<u32> = const { Cell::new(0) });

    /// A mutex that parks would be acquired while detached, and `os.fork` could copy it in that state.
    pub fn acquire_lock(py: Python<'_>) {
        if LOCK_DEPTH.get() == 0 {
            while IS_LOCKED.swap(true, Ordering::Acquire) {
                py.detach(std::thread::yield_now);
            }
        }
        LOCK_DEPTH.set(LOCK_DEPTH.get() + 1);
    }

    impl Drop for super::StateLock<'_> {
        fn drop(&mut self) {
            if LOCK_DEPTH.replace(LOCK_DEPTH.get() - 1) == 1 {
                IS_LOCKED.store(false, Ordering::Release);
            }
        }
    }
}

/// No Python code may run while it is borrowed, so do not create or drop a Python object during a borrow.
pub struct GilCell<T>(RefCell<T>);

// SAFETY: each borrow holds a `StateLock`, and the garbage collector traverses while no other thread runs.
unsafe impl<T: Send> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline]
    pub fn borrow<'a>(&'a self, py: Python<'a>) -> CellGuard<'a, T> {
        let lock = StateLock::acquire(py);
        CellGuard { value: self.0.borrow_mut(), _lock: lock }
    }

    pub fn try_borrow_for_traversal(&self, _: &PyVisit<'_>) -> Option<Ref<'_, T>> {
        self.0.try_borrow().ok()
    }
}

/// Fields drop in order, so the borrow ends before the lock is released.
pub struct CellGuard<'a, T> {
    value: RefMut<'a, T>,
    _lock: StateLock<'a>,
}

impl<T> Deref for CellGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for CellGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
