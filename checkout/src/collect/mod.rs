//! Finding what a step changed in its checkout, and copying that out of the step's reach.
//!
//! The directory is hostile. It is read from descriptor to descriptor, no link is followed, only
//! directories and regular files are opened, and no `.git` is entered. Memory grows with the
//! changes, which are limited, and not with whatever else the step left there.
//!
//! 1. A first pass rules out most paths. In a plain checkout, `stat_pass` does that with one `stat`
//!    each. In an overlay, `upper_pass` reads only the upper directory.
//! 2. `walk` goes through the remaining directories, and applies the `.gitignore` files.
//! 3. `compare` decides whether one file or link changed, and copies it to `new_blobs` if so.
//! 4. `diff` adds up the result, within the limits on a commit. `selection` says which changes
//!    the request wants in it.
//!
//! `matches` is a walk of its own, for the files that a request wants to keep. Both walks touch the
//! step's files only through `step_file`.

mod compare;
mod diff;
mod matches;
mod new_blobs;
mod selection;
mod stat_pass;
mod step_file;
mod upper_pass;
mod walk;

pub(crate) use self::diff::{Diff, Edit};
pub use self::matches::{MatchedFile, WorkspaceFiles};
pub(crate) use self::new_blobs::NewBlobs;
pub use self::selection::{Selection, Unselected};
pub(crate) use self::walk::{StepTree, find_changes};
