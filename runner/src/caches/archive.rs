//! Packs a step's `HOME` into a tar archive, and unpacks such an archive for a later step.
//!
//! Only the runner writes these archives, but a step chose every name, link target and mode in
//! them. Owners and the setuid, setgid and sticky bits are not stored. Unpacking writes nothing
//! outside its directory. Everything here blocks, and runs on a transfer's thread.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use tar::EntryType;

use super::error::CacheError;
use super::home::{self, EntryKind};
use super::transfer::Transfer;

const TAR_BLOCK_BYTES: usize = 512;

/// The uid and the gid of a step, or `None` if they are the runner's own.
pub type Owner = Option<(u32, u32)>;

/// Packs a tree that has passed [`home::inspect`].
pub fn pack(home: &Path, output: impl Write, transfer: &Transfer) -> Result<(), CacheError> {
    let mut archive = tar::Builder::new(output);
    for entry in home::walk(home) {
        let entry = entry?;
        transfer.fail_if_stopped()?;
        let permissions = entry.metadata.mode() & 0o777;
        let mut header = tar::Header::new_gnu();
        header.set_mode(permissions);
        header.set_mtime(entry.metadata.mtime().try_into().unwrap_or(0));
        header.set_size(0);
        match &entry.kind {
            EntryKind::Link { target } => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, &entry.name, target)?;
            }
            EntryKind::Directory => {
                header.set_entry_type(EntryType::Directory);
                // Go makes its module cache read-only. A runner that is not root could not unpack
                // files into such a directory, so the owner always gets full access.
                header.set_mode(permissions | 0o700);
                archive.append_data(&mut header, &entry.name, io::empty())?;
            }
            EntryKind::File => {
                let content = transfer.stoppable(entry.open()?);
                header.set_size(entry.metadata.len());
                archive.append_data(&mut header, &entry.name, content)?;
            }
        }
    }
    Ok(archive.finish()?)
}

/// Unpacks into the empty directory `home`, and reads `input` exactly to the archive's end. Every
/// mode is set explicitly, so the runner's umask has no effect.
pub fn unpack(mut input: impl Read, home: &Path, owner: Owner) -> io::Result<()> {
    for entry in tar::Archive::new(&mut input).entries()? {
        let mut entry = entry?;
        // `unpack_in` skips a path that has `..`, and fails on one that leads out through a link.
        let was_unpacked = entry.unpack_in(home)?;
        if !was_unpacked {
            return Err(io::Error::other("it has a path that leads out of HOME"));
        }
        set_owner(&home.join(entry.path()?), owner)?;
    }
    // An archive ends in two blocks of zeros. The loop above stops after the first of them. It also
    // stops, with no error, if the file is cut off between two entries or a header has been zeroed.
    // Only the second block tells those cases apart.
    let mut last_block = [0; TAR_BLOCK_BYTES];
    input.read_exact(&mut last_block)?;
    if last_block != [0; TAR_BLOCK_BYTES] {
        return Err(io::Error::other("an entry in its middle is blank"));
    }
    fs::set_permissions(home, Permissions::from_mode(0o755))?;
    set_owner(home, owner)
}

/// For a symbolic link, this changes the link itself and never its target.
fn set_owner(path: &Path, owner: Owner) -> io::Result<()> {
    match owner {
        Some((uid, gid)) => lchown(path, Some(uid), Some(gid)),
        None => Ok(()),
    }
}
