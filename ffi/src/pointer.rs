//! Validation of arguments from C.
//!
//! C can store any integer in an enum or in a struct's `bool`, so those are declared as `MaybeUninit`,
//! which cbindgen emits as the inner type.

use core::ffi::{CStr, c_char, c_void};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::slice;

use crate::status::*;

#[inline(always)]
pub(crate) unsafe fn deref_input<'a, T>(pointer: *const T) -> Result<&'a T> {
    pointer.as_ref().ok_or(YANAGI_ERROR_NULL)
}

/// Dereferences a nullable options struct. Its first member is its size, so later versions can add members.
#[inline(always)]
pub(crate) unsafe fn deref_options<'a, T>(pointer: *const T) -> Result<Option<&'a T>> {
    if !pointer.is_null() && pointer.cast::<usize>().read() != size_of::<T>() {
        return Err(YANAGI_ERROR_MISMATCH);
    }
    Ok(pointer.as_ref())
}

/// A non-null output pointer. It is validated before any state changes, so a null output has no side
/// effects.
pub(crate) struct Output<T>(NonNull<T>);

impl<T> Output<T> {
    #[inline(always)]
    pub(crate) unsafe fn new(pointer: *mut T) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or(YANAGI_ERROR_NULL)
    }

    #[inline(always)]
    pub(crate) fn set_value(self, value: T) -> Result {
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// `pointer` may be null if `len` is zero.
pub(crate) fn to_slice_pointer<T>(pointer: *mut T, len: usize) -> Result<NonNull<[T]>> {
    let start =
        if len == 0 { NonNull::dangling() } else { NonNull::new(pointer).ok_or(YANAGI_ERROR_NULL)? };
    // Such a `len` is usually a negative error code converted to `size_t`.
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(YANAGI_ERROR_RANGE);
    }
    Ok(NonNull::slice_from_raw_parts(start, len))
}

pub(crate) unsafe fn borrow_bytes<'a>(pointer: *const c_void, len: usize) -> Result<&'a [u8]> {
    Ok(to_slice_pointer(pointer.cast::<u8>().cast_mut(), len)?.as_ref())
}

pub(crate) unsafe fn borrow_bytes_mut<'a>(pointer: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    Ok(to_slice_pointer(pointer.cast::<u8>(), len)?.as_mut())
}

pub(crate) unsafe fn borrow_c_string<'a>(pointer: *const c_char) -> Result<&'a [u8]> {
    deref_input(pointer).map(|_| CStr::from_ptr(pointer).to_bytes())
}

#[inline(always)]
pub(crate) unsafe fn read_bool(value: MaybeUninit<bool>) -> bool {
    value.as_ptr().cast::<u8>().read() != 0
}

/// Reads an enum's integer value, which may be out of range.
#[inline(always)]
pub(crate) unsafe fn read_discriminant<T>(value: MaybeUninit<T>) -> u32 {
    const { assert!(matches!(size_of::<T>(), 1 | 4)) };
    let pointer = value.as_ptr();
    if size_of::<T>() == 1 { pointer.cast::<u8>().read().into() } else { pointer.cast::<u32>().read() }
}

/// Writes text to a C buffer. The buffer is always NUL-terminated, and truncated at a character boundary.
pub(crate) struct TextWriter<'a> {
    rest: &'a mut [u8],
}

impl TextWriter<'_> {
    pub(crate) unsafe fn new(buffer: *mut c_char, capacity: usize) -> Result<Self> {
        deref_input(buffer)?;
        let rest = slice::from_raw_parts_mut(buffer.cast::<u8>(), capacity.min(isize::MAX as usize));
        *rest.first_mut().ok_or(YANAGI_ERROR_TOO_SMALL)? = 0;
        Ok(Self { rest })
    }
}

impl core::fmt::Write for TextWriter<'_> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        for character in text.chars() {
            let split = core::mem::take(&mut self.rest).split_at_mut_checked(character.len_utf8());
            let Some((destination, rest)) = split else { return Err(core::fmt::Error) };
            *rest.first_mut().ok_or(core::fmt::Error)? = 0;
            let mut encoded = [0; 4];
            character.encode_utf8(&mut encoded);
            destination.iter_mut().zip(encoded).for_each(|(destination, byte)| *destination = byte);
            self.rest = rest;
        }
        Ok(())
    }
}
