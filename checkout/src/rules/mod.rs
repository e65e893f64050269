//! The rules in `.gitignore` and `.gitattributes` files.
//!
//! The rule files are hostile, whether they come from a commit or from a step. They arrive here as
//! bytes, so nothing here opens a file, and `size` bounds what they may cost.

mod attributes;
mod committed;
mod size;
mod stack;

pub(crate) use self::attributes::{FileAttributes, Filter};
pub(crate) use self::committed::{CommittedRules, ReadBlob, Versions};
pub(crate) use self::stack::{AttributeFiles, RuleStack};
