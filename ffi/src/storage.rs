//! Rust values in storage owned by the C caller.

use core::ptr::NonNull;

use yanagi::slots::Slots;

use crate::YANAGI_ABI_VERSION;
use crate::pointer::{deref_input, to_slice_pointer};
use crate::status::*;

/// An opaque C struct that holds a `Value` once it has been initialized.
pub(crate) trait Storage: Sized {
    type Value;
    /// Distinguishes an initialized object from uninitialized memory and from objects of other types.
    const TYPE_TAG: u32;
}

#[repr(C)]
struct TaggedValue<T> {
    type_tag: u32,
    value: T,
}

/// Casts `storage` to `*mut T`. Compilation fails if the header's opaque `S` cannot hold a `T`.
#[inline(always)]
pub(crate) const fn cast_storage<S, T>(storage: *mut S) -> *mut T {
    const {
        let fits = size_of::<T>() <= size_of::<S>() && align_of::<T>() <= align_of::<S>();
        assert!(fits, "T does not fit in the C struct S: enlarge S and increment YANAGI_ABI_VERSION");
    }
    storage.cast()
}

/// Compares `abi`, the caller's `YANAGI_ABI(S)`, with the library's value. Call it before any write.
#[inline(always)]
pub(crate) fn check_abi<S>(storage: *mut S, abi: u32) -> Result {
    if storage.is_null() {
        return Err(YANAGI_ERROR_NULL);
    }
    if abi == (size_of::<S>() as u32) << 8 | YANAGI_ABI_VERSION { Ok(()) } else { Err(YANAGI_ERROR_MISMATCH) }
}

#[inline(always)]
pub(crate) unsafe fn init_storage<S: Storage>(
    storage: *mut S,
    abi: u32,
    value: impl FnOnce() -> S::Value,
) -> Result {
    check_abi(storage, abi)?;
    let tagged = cast_storage::<S, TaggedValue<S::Value>>(storage);
    (&raw mut (*tagged).value).write(value());
    (*tagged).type_tag = S::TYPE_TAG;
    Ok(())
}

#[inline(always)]
unsafe fn find_value<S: Storage>(storage: *const S) -> Result<*mut S::Value> {
    if *deref_input(storage.cast::<u32>())? != S::TYPE_TAG {
        return Err(YANAGI_ERROR_UNINITIALIZED);
    }
    Ok(&raw mut (*cast_storage::<S, TaggedValue<S::Value>>(storage.cast_mut())).value)
}

#[inline(always)]
pub(crate) unsafe fn get_value<'a, S: Storage>(storage: *const S) -> Result<&'a S::Value> {
    Ok(&*find_value(storage)?)
}

#[inline(always)]
pub(crate) unsafe fn get_value_mut<'a, S: Storage>(storage: *mut S) -> Result<&'a mut S::Value> {
    Ok(&mut *find_value(storage)?)
}

/// A C array of opaque slots. Each slot is initialized on first use.
pub(crate) struct SlotArray<T> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
}

impl<T> SlotArray<T> {
    pub(crate) unsafe fn new<S>(slots: *mut S, capacity: usize) -> Result<Self> {
        let start =
            NonNull::new_unchecked(cast_storage(to_slice_pointer(slots, capacity)?.cast::<S>().as_ptr()));
        Ok(Self { start, len: 0, capacity })
    }
}

impl<T> AsRef<[T]> for SlotArray<T> {
    #[inline(always)]
    fn as_ref(&self) -> &[T] {
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_ref() }
    }
}

impl<T> AsMut<[T]> for SlotArray<T> {
    #[inline(always)]
    fn as_mut(&mut self) -> &mut [T] {
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_mut() }
    }
}

impl<T: Default> Slots<T> for SlotArray<T> {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn ensure_len(&mut self, len: usize) -> bool {
        while self.len < len && len <= self.capacity {
            unsafe { self.start.add(self.len).write(T::default()) };
            self.len += 1;
        }
        len <= self.len
    }
}
