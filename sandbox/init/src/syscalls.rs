//! A seccomp filter on top of Docker's, which keeps a step from locking its output pipes.
//!
//! A splice into or out of a pipe holds the pipe's lock for as long as its other end waits. The
//! runner's read would then block, non-blocking or not, and could not even be killed. Programs
//! take `EINVAL` from these calls to mean that they should copy the plain way.

use std::collections::BTreeMap;
use std::io;

use nix::libc::{EINVAL, SYS_io_uring_setup, SYS_splice};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// The libc crate lacks this number on the architectures that share the kernel's generic table.
const SENDFILE: i64 = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
/// x32 programs make the same calls with this bit set. Those of any other ABI are killed.
const X32: i64 = 0x4000_0000;

pub fn restrict() -> io::Result<()> {
    seccompiler::apply_filter(&program().map_err(io::Error::other)?).map_err(io::Error::other)
}

fn program() -> Result<BpfProgram, BackendError> {
    // With an offset the source must be seekable, and so cannot wait. Web servers rely on that form.
    let no_offset = SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)?;
    let no_offset = vec![SeccompRule::new(vec![no_offset])?];
    let mut rules = BTreeMap::from([(SENDFILE, no_offset), (SENDFILE | X32, Vec::new())]);
    for call in [SYS_splice, SYS_io_uring_setup] {
        rules.extend([(call, Vec::new()), (call | X32, Vec::new())]);
    }
    let refusal = SeccompAction::Errno(EINVAL.unsigned_abs());
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, refusal, architecture)?.try_into()
}
