//! Objects that JavaScript refers to by integer id.

use alloc::boxed::Box;

use slab::Slab;
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// The module is single-threaded and its one import never uses a table, so the lock is never contended.
pub struct Table<T>(SpinMutex<Slab<Box<T>>>);

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self(SpinMutex::new(Slab::new()))
    }

    pub fn insert(&self, object: T) -> usize {
        self.lock().insert(Box::new(object))
    }

    pub fn remove(&self, id: usize) {
        self.lock().try_remove(id);
    }

    #[inline(always)]
    pub fn with<R>(&self, id: usize, action: impl FnOnce(&mut T) -> R) -> R {
        // Neither indexing nor `expect` is inlined in a build that is optimised for size.
        let mut objects = self.lock();
        let Some(object) = objects.get_mut(id) else { panic!("id must refer to an object in the table") };
        action(object)
    }

    #[inline(always)]
    fn lock(&self) -> SpinMutexGuard<'_, Slab<Box<T>>> {
        let Some(guard) = self.0.try_lock() else { panic!("a table must not be locked recursively") };
        guard
    }
}
