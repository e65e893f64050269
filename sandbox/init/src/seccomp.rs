//! Proves that the seccomp profile applies, by making calls that it must refuse.
//!
//! The backend installs the profile, `sandbox/seccomp.json`. The runner cannot check it from outside:
//! `/proc` says only that a process has some filter, which may be Docker's default one.

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, unshare};

/// Makes two harmless calls that the profile refuses, and names the first that was not refused.
pub fn call_that_got_through() -> Option<&'static str> {
    // With no flags this call does nothing, so only seccomp would refuse it.
    if unshare(CloneFlags::empty()) != Err(Errno::EPERM) {
        return Some("unshare");
    }
    // Docker's default profile allows this obsolete call, and ours does not mention it. So a refusal
    // shows that the filter is ours, and that it refuses whatever it does not list.
    if remap_no_pages() != Err(Errno::EPERM) {
        return Some("remap_file_pages");
    }
    None
}

/// Without a filter, the kernel answers this call with `EINVAL`.
#[allow(unsafe_code, reason = "no crate wraps this call")]
fn remap_no_pages() -> Result<libc::c_long, Errno> {
    let zero: libc::c_long = 0;
    // SAFETY: the range is empty, so the call can change no mapping.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_remap_file_pages, zero, zero, zero, zero, zero)
    })
}
