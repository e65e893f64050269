//! What `.gitattributes` does to a file on its way into a checkout, and on its way into a commit.
//!
//! Each conversion gives the same bytes as git's. The file and its attributes are both hostile, so
//! each one streams, and its result is bounded. Nothing here starts a program: filters are not run.

mod conversion;
mod encoding;
mod error;
mod iconv;
mod ident;
mod lfs;
mod line_ends;

pub(crate) use self::conversion::Conversion;
pub(crate) use self::encoding::first_unknown_encoding;
pub(crate) use self::error::ConvertError;
pub(crate) use self::lfs::{could_be_lfs_pointer, is_lfs_pointer, read_lfs_pointer};
pub(crate) use self::line_ends::LineEnds;
