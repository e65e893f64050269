//! A step's changes as a patch that `git apply` takes, and that patch as changes again.
//!
//! Secrets that the step added are masked before the files are compared. A secret that the
//! repository already held is left in place, so that the patch still applies. No line of the patch
//! shows it: where a line would, the file goes in as binary.
//!
//! A later push builds its commit from the patch itself, with `reader`. There is no second copy of
//! the changes that could differ from what was approved.

mod binary;
mod digest;
mod hunks;
mod lines;
mod names;
mod reader;
mod text;
mod writer;

pub(super) use self::digest::Hashing;
pub(super) use self::reader::read;
pub(super) use self::writer::write;
