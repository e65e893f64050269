//! Paths inside a repository, and which of them may exist.
//!
//! A path is bytes, relative to the root of the checkout, with `/` between its names. The root
//! itself is the empty path. Both a commit and a step can choose hostile names, so [`check_path`]
//! runs before an entry is written to a checkout, and again before one goes into a commit.

use bstr::ByteSlice;
use gix_validate::path::component;

use crate::limits::{MAX_PATH_BYTES, MAX_PATH_DEPTH};
use crate::refusal::Reason;

pub(crate) const GITATTRIBUTES: &[u8] = b".gitattributes";
pub(crate) const GITIGNORE: &[u8] = b".gitignore";

/// The path of `name` in the directory `dir`.
pub(crate) fn join(dir: &[u8], name: &[u8]) -> Vec<u8> {
    if dir.is_empty() { name.to_vec() } else { [dir, b"/", name].concat() }
}

/// Checks the length of `path`, and its last `name`, which has `depth` directories above it.
///
/// A link has one more rule than a file: git refuses a link that is called `.gitmodules`.
pub(crate) fn check_path(
    path: &[u8],
    name: &[u8],
    depth: usize,
    is_link: bool,
) -> Result<(), Reason> {
    if depth > MAX_PATH_DEPTH || path.len() > MAX_PATH_BYTES {
        return Err(Reason::TooDeep);
    }
    // Whoever clones the repository may be on macOS or Windows, where more names mean `.git`.
    let options =
        component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    let mode = is_link.then_some(component::Mode::Symlink);
    let is_valid = |name: &[u8]| component(name.as_bstr(), mode, options).is_ok();
    if !is_valid(name) {
        return Err(Reason::ReservedName);
    }
    // Windows also splits a name at each backslash.
    for part in name.split_str("\\") {
        if !matches!(part, b"" | b"." | b"..") && !is_valid(part) {
            return Err(Reason::ReservedName);
        }
    }
    Ok(())
}
