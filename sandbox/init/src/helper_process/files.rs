//! Reads and writes a session's files, from inside the sandbox and as its user.
//!
//! So a path or a link can lead only to what a command could reach too. The one exception is the
//! helper's own directory in `/proc`, and so nothing in `/proc` is read or written.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process;

use nix::errno::Errno;
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno as SystemError;
use sandstep_init::helper::{DirectoryEntry, Kind, PIECE_BYTES, Reply, Request};
use sandstep_init::layout::WORKSPACE;

use super::socket::{Frame, Socket};

/// Carries out one request, and tells the runner how it went.
pub fn carry_out(socket: &mut Socket, request: Request) -> io::Result<()> {
    let outcome = match request {
        Request::Read(path, max_bytes) => read(socket, &to_path(path), max_bytes),
        Request::Write(path, executable) => write(socket, &to_path(path), executable),
        Request::List(path) => list(socket, &to_path(path)),
        Request::Remove(path) => remove(&to_path(path)),
        Request::Link(path, target) => link(&to_path(path), &to_path(target)),
        Request::Directory(path) => fs::create_dir_all(to_path(path)),
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    match outcome {
        Ok(()) => socket.reply(&Reply::Done),
        Err(error) => socket.reply(&Reply::Failed(error.raw_os_error().unwrap_or(0))),
    }
}

fn read(socket: &mut Socket, path: &Path, max_bytes: u64) -> io::Result<()> {
    let file = open_regular_file(File::options().read(true), path)?;
    if file.metadata()?.len() > max_bytes {
        return Err(Errno::EFBIG.into());
    }
    socket.reply(&Reply::Done)?;

    let mut file = file.take(max_bytes);
    let mut buffer = vec![0; PIECE_BYTES];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(()),
            count => socket.send(Kind::Data, &buffer[..count])?,
        }
    }
}

/// The file is changed only once all of its content has arrived. It is then overwritten in place, so
/// that it keeps its mode and its hard links.
fn write(socket: &mut Socket, path: &Path, executable: Option<bool>) -> io::Result<()> {
    let mut upload = Upload::new()?;
    socket.reply(&Reply::Done)?;
    upload.receive(socket)?;

    create_parents(path)?;
    let mut file = open_regular_file(File::options().write(true).create(true), path)?;
    // A full disk must show before the old content is touched. Not every file system can tell.
    let bytes = upload.file.metadata()?.len();
    if let Err(error @ (SystemError::NOSPC | SystemError::DQUOT)) =
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, bytes)
    {
        return Err(error.into());
    }
    let written = io::copy(&mut upload.file, &mut file)?;
    file.set_len(written)?;
    if let Some(executable) = executable {
        file.set_permissions(Permissions::from_mode(if executable { 0o755 } else { 0o644 }))?;
    }
    Ok(())
}

/// A file on its way in. It has a name beside the checkout, so that it counts as part of the workspace.
struct Upload {
    path: PathBuf,
    file: File,
}

impl Upload {
    fn new() -> io::Result<Self> {
        let path = PathBuf::from(format!("{WORKSPACE}/.upload-{}", process::id()));
        let _ = fs::remove_file(&path);
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        Ok(Self { path, file })
    }

    /// After a failure to write, the rest is still received, since the runner is still sending it.
    fn receive(&mut self, socket: &mut Socket) -> io::Result<()> {
        let mut written = Ok(());
        loop {
            match socket.receive()? {
                Some(Frame::Data(bytes)) => {
                    written = written.and_then(|()| self.file.write_all(&bytes));
                }
                Some(Frame::Request(Request::EndOfData)) => return written.and(self.file.rewind()),
                _ => return Err(ErrorKind::UnexpectedEof.into()),
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The flags keep a FIFO from blocking the helper, and a terminal from becoming its own.
fn open_regular_file(options: &mut fs::OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.custom_flags(O_NONBLOCK | O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(Errno::EISDIR.into());
    }
    if !metadata.is_file() || fstatfs(&file)?.filesystem_type() == PROC_SUPER_MAGIC {
        return Err(Errno::ENXIO.into());
    }
    Ok(file)
}

fn list(socket: &mut Socket, path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let metadata = match entry.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            outcome => outcome?,
        };
        let name = entry.file_name().into_vec();
        let entry = DirectoryEntry { name, mode: metadata.mode(), bytes: metadata.len() };
        socket.reply(&Reply::Entry(entry))?;
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir(path)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        outcome => outcome?,
    }
    for parent in path.ancestors().skip(1) {
        if fs::remove_dir(parent).is_err() {
            break;
        }
    }
    Ok(())
}

fn link(path: &Path, target: &Path) -> io::Result<()> {
    create_parents(path)?;
    symlink(target, path)
}

fn create_parents(path: &Path) -> io::Result<()> {
    match path.parent().map(fs::create_dir_all) {
        Some(Err(error)) if error.kind() == ErrorKind::AlreadyExists => Err(Errno::ENOTDIR.into()),
        outcome => outcome.unwrap_or(Ok(())),
    }
}

fn to_path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}
