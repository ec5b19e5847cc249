//! Geometric growth of linear memory.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32::memory_size;
use core::hint::black_box;

const PAGE_SIZE: usize = 64 * 1024;
/// Memory grows by at least its size divided by this.
const GROWTH_DIVISOR: usize = 4;

/// Wraps an allocator so that `n` allocations grow the memory O(log n) times.
///
/// Allocators grow the memory by the pages that one allocation needs. V8 runs a garbage collection on almost
/// every growth, so creating `n` objects would take O(n²) time.
pub struct GeometricGrowth<A>(pub A);

impl<A: GlobalAlloc> GeometricGrowth<A> {
    /// If the memory is now larger than `page_count`, adds a proportional block to the free list.
    fn reserve_if_grown(&self, page_count: usize) {
        if memory_size::<0>() == page_count {
            return;
        }
        let Ok(layout) = Layout::array::<u8>(page_count * (PAGE_SIZE / GROWTH_DIVISOR)) else { return };
        // SAFETY: the size is not zero, since the first page holds the stack. The block is freed once, with the
        // layout that it was allocated with.
        unsafe {
            let block = black_box(self.0.alloc(layout));
            if !block.is_null() {
                self.0.dealloc(block, layout);
            }
        }
    }
}

// SAFETY: each method passes its arguments to the inner allocator unchanged, and returns its result.
unsafe impl<A: GlobalAlloc> GlobalAlloc for GeometricGrowth<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let page_count = memory_size::<0>();
        let block = unsafe { self.0.alloc(layout) };
        self.reserve_if_grown(page_count);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let page_count = memory_size::<0>();
        let block = unsafe { self.0.realloc(block, layout, new_size) };
        self.reserve_if_grown(page_count);
        block
    }
}
