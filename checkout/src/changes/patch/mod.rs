//! A step's changes as a patch that `git apply` takes, written one file at a time.
//!
//! Secrets that the step added are masked before the files are compared. A secret that the
//! repository already held is left in place, so that the patch still applies. No line of the patch
//! shows it: where a line would, the file goes in as binary.

mod binary;
mod names;
mod text;
mod writer;

pub(super) use self::writer::write;
