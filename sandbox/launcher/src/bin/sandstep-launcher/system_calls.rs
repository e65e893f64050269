//! The system calls for which no crate offers a safe function. This is all of the `unsafe` code.
//!
//! Several of them are sound only because the launcher never starts a thread.

#![allow(unsafe_code, reason = "these calls have no safe wrapper")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{mem, ptr};

use nix::errno::Errno;
use nix::libc::{self, c_long, c_short};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::ForkResult;
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

/// On which side of a fork the caller is.
pub enum Forked<T> {
    Parent(T),
    Child,
}

pub fn fork() -> io::Result<Forked<()>> {
    // SAFETY: there is one thread, so the child inherits no lock that another thread holds.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { .. } => Ok(Forked::Parent(())),
        ForkResult::Child => Ok(Forked::Child),
    }
}

/// Forks a child that is PID 1 of new PID, mount, network, IPC and UTS namespaces, and that starts
/// in `v2_cgroup`, if there is one. The parent gets a pidfd of it.
pub fn fork_into_new_namespaces(
    with_user_namespace: bool,
    v2_cgroup: Option<&File>,
) -> io::Result<Forked<OwnedFd>> {
    /// The `libc` crate gives this flag a type that is too narrow for it.
    const CLONE_INTO_CGROUP: u64 = 1 << 33;

    let mut flags = libc::CLONE_PIDFD
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS;
    if with_user_namespace {
        flags |= libc::CLONE_NEWUSER;
    }

    let mut pidfd: RawFd = -1;
    // SAFETY: the structure holds only integers.
    let mut arguments: libc::clone_args = unsafe { mem::zeroed() };
    arguments.flags = flags as u64;
    arguments.pidfd = (&raw mut pidfd) as u64;
    arguments.exit_signal = libc::SIGCHLD as u64;
    if let Some(directory) = v2_cgroup {
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = directory.as_raw_fd() as u64;
    }

    // SAFETY: no memory is shared, so this is a fork, and there is one thread. The kernel writes
    // only to `pidfd`, which outlives the call.
    let pid =
        unsafe { libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of_val(&arguments)) };
    match Errno::result(pid)? {
        0 => Ok(Forked::Child),
        // SAFETY: the kernel has just opened this descriptor, and nothing else owns it.
        _ => Ok(Forked::Parent(unsafe { OwnedFd::from_raw_fd(pidfd) })),
    }
}

/// Call it before anything has been opened.
pub fn close_all_but_standard_descriptors() -> io::Result<()> {
    // SAFETY: no value of this program owns a descriptor above 2 yet.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })
}

/// A signal that is ignored stays ignored across an exec, all the way to a step's commands.
///
/// This calls the kernel directly. The C library's `posix_spawn` leaves two signals ignored that its
/// `sigaction` refuses to change.
pub fn reset_signals() {
    const SIGNAL_SET_BYTES: usize = 8;
    // In the kernel's `sigaction`, all zeros mean the default action.
    let default_action = [0_u64; 4];
    let no_old_action = ptr::null_mut::<u64>();
    for number in (1..=libc::SIGRTMAX()).filter(|&number| number != libc::SIGPIPE) {
        // SAFETY: the kernel only reads `default_action`, which is as large as its structure, and
        // the default action runs no code of this program.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                number,
                default_action.as_ptr(),
                no_old_action,
                SIGNAL_SET_BYTES,
            )
        };
    }
}

/// Gives up a real-time policy, which children would inherit, and which no CPU limit applies to.
pub fn leave_real_time() -> io::Result<()> {
    // SAFETY: this call takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) };
    if ![libc::SCHED_FIFO, libc::SCHED_RR].contains(&policy) {
        return Ok(());
    }
    // SAFETY: the structure holds only integers.
    let no_priority: libc::sched_param = unsafe { mem::zeroed() };
    // SAFETY: the kernel only reads `no_priority`, which outlives the call.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_OTHER, &raw const no_priority) }.into())
}

pub fn reap_children_automatically(automatically: bool) -> io::Result<()> {
    let action = if automatically { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither action runs any code of this program.
    unsafe { signal(Signal::SIGCHLD, action) }?;
    Ok(())
}

/// Adds flags to a mount and keeps its others. A user namespace may not change some of those.
pub fn add_mount_attributes(mount: &OwnedFd, attributes: MountAttrFlags) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the kernel only reads the empty path and `change`, whose size it is given.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &raw const change,
            size_of_val(&change),
        )
    })
}

/// The kernel uses a process's keys on its behalf, even if seccomp refuses the calls for them.
pub fn join_new_session_keyring() -> io::Result<()> {
    let no_name = ptr::null::<libc::c_char>();
    // SAFETY: with a null name, the kernel reads no memory.
    match check(unsafe {
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, no_name)
    }) {
        // This kernel has no keyrings.
        Err(error) if error.raw_os_error() == Some(libc::ENOSYS) => Ok(()),
        outcome => outcome,
    }
}

pub fn bring_loopback_up() -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: the structure holds only integers, and a pointer that may be null.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[0] = b'l' as _;
    request.ifr_name[1] = b'o' as _;
    request.ifr_ifru.ifru_flags = libc::IFF_UP as c_short;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    check(
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) }
            .into(),
    )
}

/// One instruction of eBPF, as the kernel reads it on a little-endian machine.
#[repr(C)]
pub struct BpfInstruction {
    code: u8,
    registers: u8,
    offset: i16,
    operand: i32,
}

impl BpfInstruction {
    pub fn new(code: u8, destination: u8, source: u8, offset: i16, operand: i32) -> Self {
        Self { code, registers: (source << 4) | destination, offset, operand }
    }
}

/// Makes `program` decide which devices the processes of a v2 cgroup may use.
pub fn attach_device_filter(cgroup: &File, program: &[BpfInstruction]) -> io::Result<()> {
    const BPF_PROG_LOAD: c_long = 5;
    const BPF_PROG_ATTACH: c_long = 8;
    const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    const BPF_CGROUP_DEVICE: u32 = 6;

    #[repr(C)]
    struct Load {
        program_type: u32,
        instruction_count: u32,
        instructions: u64,
        licence: u64,
    }
    #[repr(C)]
    struct Attach {
        cgroup: RawFd,
        program: RawFd,
        attach_type: u32,
    }

    let load = Load {
        program_type: BPF_PROG_TYPE_CGROUP_DEVICE,
        instruction_count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"MIT OR Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: the kernel only reads `load`, and the instructions and the text that it points to.
    let loaded =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &raw const load, size_of_val(&load)) };
    // SAFETY: the kernel has just opened this descriptor, and nothing else owns it.
    let loaded = unsafe { OwnedFd::from_raw_fd(Errno::result(loaded)? as RawFd) };

    let attach = Attach {
        cgroup: cgroup.as_raw_fd(),
        program: loaded.as_raw_fd(),
        attach_type: BPF_CGROUP_DEVICE,
    };
    // SAFETY: the kernel only reads `attach`, whose size it is given.
    check(unsafe {
        libc::syscall(libc::SYS_bpf, BPF_PROG_ATTACH, &raw const attach, size_of_val(&attach))
    })
}

fn check(outcome: c_long) -> io::Result<()> {
    Errno::result(outcome)?;
    Ok(())
}
