//! Storage that the caller owns: an array, a borrowed slice or, with `alloc`, one that grows.

/// Storage for up to [`capacity`](Self::capacity) values. The initial contents are ignored.
pub trait Slots<T>: AsRef<[T]> + AsMut<[T]> {
    /// The maximum number of slots.
    fn capacity(&self) -> usize {
        self.as_ref().len()
    }

    /// Allocates the first `len` slots if necessary, and returns whether they exist.
    fn ensure_len(&mut self, len: usize) -> bool {
        len <= self.as_ref().len()
    }
}

impl<T, const N: usize> Slots<T> for [T; N] {}

impl<T> Slots<T> for &mut [T] {}

/// Slots on the heap, allocated only as they come into use.
#[cfg(feature = "alloc")]
#[derive(Clone, Debug)]
pub struct Growing<T> {
    slots: alloc::vec::Vec<T>,
    capacity: usize,
}

#[cfg(feature = "alloc")]
impl<T> Growing<T> {
    /// Allocates nothing yet.
    pub const fn up_to(capacity: usize) -> Self {
        Self { slots: alloc::vec::Vec::new(), capacity }
    }
}

#[cfg(feature = "alloc")]
impl<T> AsRef<[T]> for Growing<T> {
    fn as_ref(&self) -> &[T] {
        &self.slots
    }
}

#[cfg(feature = "alloc")]
impl<T> AsMut<[T]> for Growing<T> {
    fn as_mut(&mut self) -> &mut [T] {
        &mut self.slots
    }
}

#[cfg(feature = "alloc")]
impl<T: Default> Slots<T> for Growing<T> {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn ensure_len(&mut self, len: usize) -> bool {
        let missing = len.saturating_sub(self.slots.len());
        let reached = len <= self.capacity && self.slots.try_reserve(missing).is_ok();
        if reached && missing > 0 {
            self.slots.resize_with(len, T::default);
        }
        reached
    }
}

/// An index that is always out of bounds. It terminates a list.
pub(crate) const NONE: u32 = u32::MAX;

/// A slot's neighbours in a [`List`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Links {
    pub(crate) previous: u32,
    pub(crate) next: u32,
}

impl Links {
    pub(crate) const ZERO: Self = Self { previous: 0, next: 0 };
}

pub(crate) trait Linked {
    fn links(&mut self) -> &mut Links;
}

/// A doubly linked list threaded through slots by index.
#[derive(Clone, Copy, Debug)]
pub(crate) struct List {
    pub(crate) first: u32,
    last: u32,
}

impl List {
    pub(crate) const EMPTY: Self = Self { first: NONE, last: NONE };

    #[inline]
    pub(crate) fn push(&mut self, slots: &mut [impl Linked], index: u32) {
        let Some(slot) = slots.get_mut(index as usize) else { return };
        *slot.links() = Links { previous: self.last, next: NONE };
        match slots.get_mut(self.last as usize) {
            Some(last) => last.links().next = index,
            None => self.first = index,
        }
        self.last = index;
    }

    #[inline]
    pub(crate) fn remove(&mut self, slots: &mut [impl Linked], index: u32) {
        let Some(slot) = slots.get_mut(index as usize) else { return };
        let Links { previous, next } = *slot.links();
        match slots.get_mut(previous as usize) {
            Some(slot) => slot.links().next = next,
            None => self.first = next,
        }
        match slots.get_mut(next as usize) {
            Some(slot) => slot.links().previous = previous,
            None => self.last = previous,
        }
    }
}
