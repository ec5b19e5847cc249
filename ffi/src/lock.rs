//! Caller-supplied lock hooks, called around each access to a shared object.

use core::cell::UnsafeCell;
use core::ffi::c_void;

use crate::status::*;

/// Lock hooks for a policy or an LRU. Neither hook may call a yanagi function.
///
/// Use a mutex to share between tasks. To share with an interrupt handler, mask interrupts in `acquire`,
/// return the previous mask, and restore it in `release`.
#[repr(C)]
pub struct yanagi_lock_t {
    /// Acquires the lock. Its return value is passed to `release` as `saved`.
    pub acquire: Option<unsafe extern "C" fn(context: *mut c_void) -> usize>,
    pub release: Option<unsafe extern "C" fn(context: *mut c_void, saved: usize)>,
    pub context: *mut c_void,
}

struct LockHooks {
    acquire: unsafe extern "C" fn(*mut c_void) -> usize,
    release: unsafe extern "C" fn(*mut c_void, usize),
    context: *mut c_void,
}

pub(crate) struct Locked<T> {
    hooks: Option<LockHooks>,
    value: UnsafeCell<T>,
}

impl<T> Locked<T> {
    #[inline(always)]
    pub(crate) const fn new(value: T) -> Self {
        Self { hooks: None, value: UnsafeCell::new(value) }
    }

    pub(crate) unsafe fn set_lock(&mut self, lock: *const yanagi_lock_t) -> Result {
        self.hooks = match lock.as_ref() {
            None => None,
            Some(&yanagi_lock_t { acquire: Some(acquire), release: Some(release), context }) => {
                Some(LockHooks { acquire, release, context })
            }
            Some(_) => return Err(YANAGI_ERROR_NULL),
        };
        Ok(())
    }

    #[inline(always)]
    pub(crate) unsafe fn run_locked<R>(&self, operation: impl FnOnce(&mut T) -> R) -> R {
        let saved = self.hooks.as_ref().map_or(0, |hooks| (hooks.acquire)(hooks.context));
        let result = operation(&mut *self.value.get());
        if let Some(hooks) = &self.hooks {
            (hooks.release)(hooks.context, saved);
        }
        result
    }
}
