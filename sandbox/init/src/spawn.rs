//! Starts a command's first process. This is where the image's own code begins to run.
//!
//! A command can lock its output pipes (`copy_output` explains how), and whoever then closes one
//! blocks and cannot be killed. If init were blocked like that, it could not end the command. So
//! the child waits until init has closed its copies of the pipes, and only then runs the program.
//! The standard library's `spawn` cannot wait at that point, which is why this file forks by hand.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid, close, fork, setsid};
use sandstep_init::{Command, Exit};

use crate::program::{self, NotStarted};

/// Docker often allows a billion descriptors, and some programs loop over all of them.
const MAX_OPEN_FILES: u64 = 65_536;

/// The command's ends of its standard streams.
pub struct Streams {
    /// With `None`, the command has init's stdin, which is `/dev/null`.
    pub stdin: Option<File>,
    pub stdout: File,
    pub stderr: File,
    /// Whether they are all one terminal, which then becomes the command's controlling terminal.
    pub is_terminal: bool,
}

impl Streams {
    pub fn of_pipes(stdout: PipeWriter, stderr: PipeWriter) -> Self {
        let stdout = OwnedFd::from(stdout).into();
        let stderr = OwnedFd::from(stderr).into();
        Self { stdin: None, stdout, stderr, is_terminal: false }
    }
}

pub enum Spawned {
    Child(Child),
    /// The reason has been written to the command's stderr.
    ForkFailed(Errno),
}

/// A command's first process. It may not have reached the command's program yet.
pub struct Child {
    pub pid: Pid,
    /// A file in memory, to which the child writes an `errno` if the program cannot be started.
    /// It is not a pipe, because a hostile process can make reading or closing a pipe block.
    errno_file: File,
}

impl Child {
    /// A child that could not start the program exits like any other. This tells the two apart.
    pub fn exit_to_report(&self, child_exit: Exit) -> Exit {
        let mut errno = [0; 4];
        match self.errno_file.read_exact_at(&mut errno, 0) {
            Ok(()) => Exit::NotStarted(i32::from_ne_bytes(errno)),
            Err(_) => child_exit,
        }
    }
}

/// Starts `command` in `directory`. The child first closes its copies of `inits_descriptors`.
///
/// This does not wait for the child, which a background process of an earlier command could stop.
#[allow(unsafe_code, reason = "there is no safe way to fork")]
pub fn spawn(
    command: &Command,
    directory: &Path,
    streams: Streams,
    inits_descriptors: &[BorrowedFd<'_>],
) -> io::Result<Spawned> {
    // The child reads from this pipe, and so waits until init closes the write end.
    let (mut gate_reader, gate_writer) = io::pipe()?;
    let errno_file = File::from(memfd_create(c"errno", MFdFlags::MFD_CLOEXEC)?);

    // SAFETY: init has one thread, so the child inherits no lock that another thread holds.
    match unsafe { fork() } {
        Err(errno) => {
            writeln!(&streams.stderr, "there is no room for a process: {}", errno.desc())?;
            Ok(Spawned::ForkFailed(errno))
        }
        Ok(ForkResult::Child) => {
            // Just before the exec, the child becomes dumpable. A background process could then
            // take its descriptors, and speak to the runner in init's name, for example.
            for descriptor in inits_descriptors {
                let _ = close(descriptor.as_raw_fd());
            }
            drop(gate_writer);
            let _ = gate_reader.read(&mut [0]);
            drop(gate_reader);

            let NotStarted { errno, reason } = exec(command, directory, &streams);
            let _ = errno_file.write_all_at(&(errno as i32).to_ne_bytes(), 0);
            let _ = writeln!(&streams.stderr, "{reason}");
            process::exit(1)
        }
        Ok(ForkResult::Parent { child }) => {
            drop(streams);
            drop(gate_reader);
            drop(gate_writer);
            Ok(Spawned::Child(Child { pid: child, errno_file }))
        }
    }
}

/// Replaces this process with the command's program. It returns only if that fails.
fn exec(command: &Command, directory: &Path, streams: &Streams) -> NotStarted {
    if let Err(not_started) = program::check_directory(directory) {
        return not_started;
    }
    let path = match program::find(command, directory) {
        Ok(path) => path,
        Err(not_started) => return not_started,
    };
    let mut process = process::Command::new(&path);
    process.arg0(&command.program);
    process.args(&command.args);
    process.current_dir(directory);
    set_environment(&mut process, command);

    let prepared = detach_from_init().and_then(|()| set_streams(&mut process, streams));
    let error = match prepared {
        Ok(()) => process.exec(),
        Err(error) => error,
    };
    program::explain_exec_failure(&path, &error)
}

fn set_environment(process: &mut process::Command, command: &Command) {
    process.env_clear();
    for (name, value) in &command.env {
        process.env(name, value);
    }
    for change in &command.env_overrides {
        let keeps_old_value = change.unless_exists.iter().any(|path| Path::new(path).exists());
        if !keeps_old_value {
            process.env(&change.variable, &change.value);
        }
    }
}

fn set_streams(process: &mut process::Command, streams: &Streams) -> io::Result<()> {
    if streams.is_terminal {
        rustix::process::ioctl_tiocsctty(&streams.stdout)?;
    }
    if let Some(stdin) = &streams.stdin {
        process.stdin(stdin.try_clone()?);
    }
    process.stdout(streams.stdout.try_clone()?);
    process.stderr(streams.stderr.try_clone()?);
    Ok(())
}

/// Resets what the child has inherited from init, and a command must not have.
fn detach_from_init() -> io::Result<()> {
    SigSet::empty().thread_set_mask()?;
    setsid()?;

    // The kernel also uses this limit for the descriptors that one uid has queued in Unix sockets,
    // counted over the whole host. If a command could queue as many as init's own limit, the inits
    // of other sandboxes could no longer send their pipes to the runner. So it gets half at most.
    let (_soft_limit, init_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let open_files = MAX_OPEN_FILES.min(init_limit / 2);
    setrlimit(Resource::RLIMIT_NOFILE, open_files, open_files)?;

    // At the memory limit, the kernel must kill the command and not init. A process can write its
    // own `oom_score_adj` only while it is dumpable.
    prctl::set_dumpable(true)?;
    std::fs::write("/proc/self/oom_score_adj", "1000")
}
