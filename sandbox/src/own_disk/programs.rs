//! Runs the host's programs for file systems: `mke2fs`, `e2fsck` and `mount`.

use std::env;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::unistd::geteuid;
use sandstep_policy::quote;

/// These are searched after `PATH`, which often lacks them.
const SYSTEM_DIRECTORIES: [&str; 2] = ["/usr/sbin", "/sbin"];
const MAX_MESSAGE_CHARS: usize = 400;

/// A program, and the Debian package that has it.
#[derive(Clone, Copy)]
pub struct Program {
    name: &'static str,
    package: &'static str,
}

pub const MKE2FS: Program = Program { name: "mke2fs", package: "e2fsprogs" };
pub const E2FSCK: Program = Program { name: "e2fsck", package: "e2fsprogs" };
pub const MOUNT: Program = Program { name: "mount", package: "mount" };

/// Fails if the runner is not root, or if one of the programs is missing.
pub fn check_host() -> io::Result<()> {
    if !geteuid().is_root() {
        let problem = "only a runner that is root can mount a file system";
        return Err(io::Error::new(ErrorKind::PermissionDenied, problem));
    }
    [MKE2FS, E2FSCK, MOUNT].into_iter().try_for_each(|program| program.find().map(drop))
}

impl Program {
    /// Runs the program to its end. An exit status above `max_status` is a failure. It blocks.
    pub fn run(
        self,
        max_status: i32,
        add_arguments: impl FnOnce(&mut Command) -> &mut Command,
    ) -> io::Result<()> {
        let mut command = Command::new(self.find()?);
        command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let output = add_arguments(&mut command).output()?;
        if output.status.code().is_some_and(|status| status <= max_status) {
            return Ok(());
        }
        let message = String::from_utf8_lossy(&output.stderr);
        let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        let message = quote(message).up_to(MAX_MESSAGE_CHARS);
        Err(io::Error::other(format!("{} failed ({}): {message}", self.name, output.status)))
    }

    fn find(self) -> io::Result<PathBuf> {
        let Self { name, package } = self;
        let search_path = env::var_os("PATH").unwrap_or_default();
        let directories =
            env::split_paths(&search_path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from));
        let mut candidates = directories.map(|directory| directory.join(name));
        candidates.find(|path| path.is_absolute() && path.is_file()).ok_or_else(|| {
            let problem = format!("the program {name} is missing; install the package {package}");
            io::Error::new(ErrorKind::NotFound, problem)
        })
    }
}
