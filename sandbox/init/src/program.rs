//! Finds a command's program and its starting directory, and explains a program that cannot start.
//!
//! Only init can do this, since only it sees the image's files. It has the step's user and no
//! privilege by now, so a hostile image gains nothing by what it makes init look at.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, getuid};
use sandstep_init::Command;

/// How much of a name a message shows.
const MAX_QUOTED_CHARS: usize = 200;
/// The kernel reads no more than this of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;
/// The step's own mounts, which hide what the image has at these paths.
const COVERING_MOUNTS: [&str; 2] = ["/workspace", "/tmp"];
/// The characters that can stand next to a file's name in a shell script.
const SHELL_PUNCTUATION: &str = "\"';&|<>()=";

/// Why a program did not start.
pub struct NotStarted {
    pub errno: Errno,
    /// A sentence for the step's stderr.
    pub reason: String,
}

/// Returns the image's `WORKDIR`, if the command can work only when it starts there.
///
/// That is so when a word of the command is the relative name of a file in that directory, as in
/// `python app.py`. Every other command starts in the workspace, which it may rely on.
pub fn needed_workdir(command: &Command) -> Option<&str> {
    let workdir = command.image_workdir.as_deref()?;
    let is_in_workdir = |name: &Path| {
        // `.` and `..` exist in every directory, so they prove nothing.
        let has_a_name = name.components().any(|part| matches!(part, Component::Normal(_)));
        name.is_relative() && has_a_name && Path::new(workdir).join(name).exists()
    };
    if candidates(command).iter().any(|program| is_in_workdir(program)) {
        return Some(workdir);
    }

    let is_separator = |c: char| c.is_whitespace() || SHELL_PUNCTUATION.contains(c);
    for argument in &command.args {
        // An argument may be one file name, or a whole shell script.
        let mut words = argument.split(is_separator).map(Path::new);
        if is_in_workdir(Path::new(argument)) || words.any(is_in_workdir) {
            return Some(workdir);
        }
    }
    None
}

/// Checks that a command can start in `directory`.
pub fn check_directory(directory: &Path) -> Result<(), NotStarted> {
    // The dot makes a regular file fail too.
    access(&directory.join("."), AccessFlags::X_OK).map_err(|errno| {
        let reason = format!("cannot start in {}: {}", quoted(directory), errno.desc());
        NotStarted { errno, reason }
    })
}

/// Returns the file to run, for a command that starts in `directory`.
pub fn find(command: &Command, directory: &Path) -> Result<PathBuf, NotStarted> {
    let paths: Vec<PathBuf> = candidates(command).iter().map(|path| directory.join(path)).collect();
    for path in &paths {
        if path.is_file() && access(path, AccessFlags::X_OK).is_ok() {
            return Ok(path.clone());
        }
    }
    if let Some(path) = paths.iter().find(|path| path.exists()) {
        return Err(not_permitted(path));
    }
    if command.program.contains('/') {
        let base = command.image_workdir.as_deref().map_or(directory, Path::new);
        return Err(no_such_path(&base.join(&command.program)));
    }
    Err(not_on_search_path(command, &paths))
}

/// Explains why the kernel refused to run a file that [`find`] gave.
pub fn explain_exec_failure(path: &Path, error: &io::Error) -> NotStarted {
    let errno = Errno::from_raw(error.raw_os_error().unwrap_or(0));
    let name = quoted(path);
    let reason = match (errno, interpreter(path)) {
        (Errno::ENOENT, Some(interpreter)) if interpreter.ends_with('\r') => {
            format!("{name} has Windows line ends, so its first line names no interpreter")
        }
        (Errno::ENOENT, Some(interpreter)) => {
            format!("{name} needs the interpreter {}, which the image lacks", quoted(interpreter))
        }
        (Errno::ENOENT, None) => format!(
            "{name} needs a dynamic loader that the image lacks; it may be built for another C \
             library"
        ),
        (Errno::ENOEXEC, _) => {
            format!("{name} is not a program for this machine's processor, nor a script")
        }
        (Errno::E2BIG, _) => "its arguments and variables together are too large".to_owned(),
        _ => format!("{name}: {}", errno.desc()),
    };
    NotStarted { errno, reason }
}

/// Lists the paths at which the program may be, in the order in which to try them.
fn candidates(command: &Command) -> Vec<PathBuf> {
    if command.program.contains('/') {
        return vec![command.program.clone().into()];
    }
    let directories = command.search_path.split(':').filter(|directory| !directory.is_empty());
    directories.map(|directory| Path::new(directory).join(&command.program)).collect()
}

fn not_permitted(path: &Path) -> NotStarted {
    let reason = format!(
        "uid {} may not run {}; make it an executable file, in a directory that is open to all",
        getuid(),
        quoted(path)
    );
    NotStarted { errno: Errno::EACCES, reason }
}

fn not_on_search_path(command: &Command, tried: &[PathBuf]) -> NotStarted {
    let name = quoted(&command.program);
    let mut reason = format!("{name} is in no directory of PATH, {}", quoted(&command.search_path));
    let unreachable = tried.iter().find(|path| is_in_closed_directory(path));
    if let Some(closed) = unreachable.and_then(|path| path.parent()) {
        reason += &format!("; uid {} may not look in {}", getuid(), quoted(closed));
    }
    NotStarted { errno: Errno::ENOENT, reason }
}

fn no_such_path(path: &Path) -> NotStarted {
    if is_in_closed_directory(path) {
        return not_permitted(path);
    }
    let name = quoted(path);
    let reason = match COVERING_MOUNTS.iter().find(|mount| path.starts_with(mount)) {
        Some(mount) => {
            format!("{name} does not exist; the step's own {mount} hides the image's files there")
        }
        None => format!("{name} does not exist in the image"),
    };
    NotStarted { errno: Errno::ENOENT, reason }
}

/// Whether a directory on the way to `path` is closed to the step's user.
fn is_in_closed_directory(path: &Path) -> bool {
    access(path, AccessFlags::F_OK) == Err(Errno::EACCES)
}

/// The program that the first line of a script names.
fn interpreter(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let mut words = line.split([' ', '\t', '\n']);
    words.find(|word| !word.is_empty()).map(str::to_owned)
}

/// A name in quotation marks, cut short, with its control characters escaped.
fn quoted(name: impl AsRef<Path>) -> String {
    let start: String = name.as_ref().to_string_lossy().chars().take(MAX_QUOTED_CHARS).collect();
    format!("{start:?}")
}
