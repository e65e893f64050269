//! The attributes of single files, as a commit has them once some of its paths are changed.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use git2::{Odb, Oid};

use super::attributes::FileAttributes;
use super::stack::{AttributeFiles, RuleStack};
use crate::content::Content;
use crate::error::{CheckoutError, StorageError};
use crate::limits::MAX_RULE_BYTES;
use crate::objects::{CommitPaths, Version};
use crate::paths::{GITATTRIBUTES, join};

/// The new version of each changed path. It is `None` for a path that is deleted.
pub(crate) type Versions = BTreeMap<Vec<u8>, Option<Version>>;

/// Reads a blob, which may be a new one that no mirror has.
pub(crate) type ReadBlob<'a> = &'a dyn Fn(Oid) -> Result<Content, StorageError>;

/// If the paths come in sorted order, the rules of a directory are seldom read twice.
pub(crate) struct CommittedRules<'a> {
    in_commit: CommitPaths<'a>,
    versions: &'a Versions,
    content_of: ReadBlob<'a>,
    /// The last file's directory, and the rules that apply there.
    last_rules: Option<(Vec<u8>, RuleStack)>,
}

impl<'a> CommittedRules<'a> {
    pub(crate) fn new(
        odb: &'a Odb<'a>,
        commit: Option<Oid>,
        versions: &'a Versions,
        content_of: ReadBlob<'a>,
    ) -> Result<Self, CheckoutError> {
        let in_commit = CommitPaths::new(odb, commit)?.entering_submodules();
        Ok(Self { in_commit, versions, content_of, last_rules: None })
    }

    pub(crate) fn attributes(&mut self, path: &[u8]) -> Result<FileAttributes, CheckoutError> {
        let dir = &path[..path.rfind("/").unwrap_or(0)];
        let rules = match self.last_rules.take() {
            Some((last_dir, rules)) if last_dir == dir => rules,
            _ => self.read_rules(path)?,
        };
        Ok(self.last_rules.insert((dir.to_vec(), rules)).1.attributes(path)?)
    }

    pub(crate) fn is_in_submodule(&mut self, path: &[u8]) -> Result<bool, CheckoutError> {
        Ok(self.in_commit.find(path)?.submodule_path_length > 0)
    }

    fn read_rules(&mut self, path: &[u8]) -> Result<RuleStack, CheckoutError> {
        let root_length = self.in_commit.find(path)?.submodule_path_length;
        let mut rules = AttributeFiles::of_repository_at(&path[..root_length]).to_stack();
        let dir_lengths = [0].into_iter().chain(path.find_iter("/"));
        for dir_length in dir_lengths.filter(|length| *length >= root_length) {
            let dir = &path[..dir_length];
            let rule_path = join(dir, GITATTRIBUTES);
            let version = match self.versions.get(&rule_path) {
                Some(changed) => *changed,
                None => self.in_commit.find(&rule_path)?.version,
            };
            let Some(version) = version.filter(|it| it.mode.is_regular_file()) else { continue };
            let content =
                (self.content_of)(version.id)?.read_range(0..MAX_RULE_BYTES as u64 + 1)?;
            let pushed = rules.push_gitattributes(dir, &content);
            pushed.map_err(|reason| CheckoutError::refused(&rule_path, reason))?;
        }
        Ok(rules)
    }
}
