//! The worker's global allocator, which tracks heap usage and exits when memory runs out.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use safeprof_protocol::worker::EXIT_OUT_OF_MEMORY;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The number of bytes that are currently allocated.
pub fn in_use() -> u64 {
    IN_USE.load(Relaxed) as u64
}

/// A wrapper around the system allocator that counts the bytes in use. When an allocation fails it
/// exits with a special status, so that the supervisor can distinguish the memory limit from a
/// crash.
pub struct Allocator;

// SAFETY: every call goes to `System` with its arguments unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        IN_USE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract of `alloc`.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        IN_USE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract of `alloc_zeroed`.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        IN_USE.fetch_add(size.wrapping_sub(layout.size()), Relaxed);
        // SAFETY: the caller keeps the contract of `realloc`.
        or_exit(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        IN_USE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

fn or_exit(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        exit_at_once(EXIT_OUT_OF_MEMORY)
    }
    block
}

/// Unlike `std::process::exit`, this allocates nothing, and does not wait for another exiting thread.
pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
