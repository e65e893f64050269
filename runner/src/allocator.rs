//! Makes the C library's allocator give large blocks back to the system. `daemon` calls it once.
//!
//! glibc maps a block above a threshold on its own, and unmaps it when it is freed. By default it
//! raises that threshold each time, and then keeps freed blocks of that size in one heap for each
//! thread. A few results of some megabytes, handled one after the other, would then take as much
//! memory as if they were all held at once.

/// Blocks from this size on are mapped on their own, and so unmapped when they are freed.
#[cfg(target_env = "gnu")]
const LARGE_BLOCK_BYTES: nix::libc::c_int = 512 << 10;

/// Fixes the threshold, which also stops glibc from raising it.
#[allow(unsafe_code, reason = "no crate that we use wraps mallopt")]
pub fn return_large_blocks() {
    // SAFETY: `mallopt` takes no pointer, and changes its settings under the allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES);
    }
}
