//! The rules that apply in the directory that a walk has reached.
//!
//! A walk pushes a directory's rule files when it enters the directory, and pops them when it
//! leaves. gitoxide does the matching.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gix_attributes::glob::pattern::Case;
use gix_attributes::search::{MetadataCollection, Outcome};

use super::attributes::FileAttributes;
use super::size::{RulesSize, as_git_reads};
use crate::paths::{GITATTRIBUTES, GITIGNORE, join};
use crate::refusal::Reason;

/// Each thread compiles its own copy of the attributes. Beyond this size, that takes too much
/// memory, and a directory is written by one thread.
const MAX_COPIED_ATTRIBUTE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct RuleStack {
    ignores: gix_ignore::Search,
    /// For each `.gitignore` in `ignores`, its size together with those above it.
    ignore_totals: Vec<RulesSize>,
    attribute_files: AttributeFiles,
    /// Compiled when it is first needed, and thrown away when `attribute_files` changes. gitoxide
    /// never forgets an attribute's name, and a hostile tree could go on inventing names.
    compiled_attributes: Option<StackAttributes>,
}

/// The `.gitattributes` files that apply, starting with the one nearest to the root.
#[derive(Clone, Default)]
pub(crate) struct AttributeFiles {
    /// The root of their repository. This is not the checkout's own in a submodule.
    root: Vec<u8>,
    files: Vec<AttributeFile>,
}

#[derive(Clone)]
struct AttributeFile {
    path: PathBuf,
    content: Vec<u8>,
    /// Its size together with the files above it.
    total: RulesSize,
    /// Whether a `.gitignore` keeps this file out of the commit.
    is_ignored: bool,
    is_at_root: bool,
}

impl AttributeFiles {
    /// No files yet, for the repository that is checked out at `root`.
    pub(crate) fn of_repository_at(root: &[u8]) -> Self {
        Self { root: root.to_vec(), files: Vec::new() }
    }

    fn total_size(&self) -> RulesSize {
        self.files.last().map(|file| file.total).unwrap_or_default()
    }

    /// A new stack that has these attributes and no ignore rules.
    pub(crate) fn to_stack(&self) -> RuleStack {
        RuleStack { attribute_files: self.clone(), ..RuleStack::default() }
    }
}

impl RuleStack {
    /// Adds the `.gitignore` of `dir`. If it is refused, the stack stays as it was.
    pub(crate) fn push_gitignore(&mut self, dir: &[u8], content: &[u8]) -> Result<(), Reason> {
        let above = self.ignore_totals.last().copied().unwrap_or_default();
        let total = above.with_gitignore(content)?;
        let path = rule_file_path(dir, GITIGNORE);
        self.ignores
            .add_patterns_buffer(&as_git_reads(content), path, Some(root()), Default::default())
            .map_err(|_| Reason::Rules)?;
        self.ignore_totals.push(total);
        Ok(())
    }

    pub(crate) fn pop_gitignore(&mut self) {
        self.ignores.patterns.pop();
        self.ignore_totals.pop();
    }

    /// Adds the `.gitattributes` of `dir`. If it is refused, the stack stays as it was.
    pub(crate) fn push_gitattributes(&mut self, dir: &[u8], content: &[u8]) -> Result<(), Reason> {
        let file = self.next_attribute_file(dir, content)?;
        self.attribute_files.files.push(file);
        self.compiled_attributes = None;
        Ok(())
    }

    /// Adds a `.gitattributes` that will not be committed. As in git, its conversions apply. But it
    /// cannot take a filter away, since that would lift a refusal with no trace in the commit.
    pub(crate) fn push_ignored_gitattributes(
        &mut self,
        dir: &[u8],
        content: &[u8],
    ) -> Result<(), Reason> {
        let file = self.next_attribute_file(dir, content)?;
        self.attribute_files.files.push(AttributeFile { is_ignored: true, ..file });
        self.compiled_attributes = None;
        Ok(())
    }

    fn next_attribute_file(&self, dir: &[u8], content: &[u8]) -> Result<AttributeFile, Reason> {
        let total = self.attribute_files.total_size().with_gitattributes(content)?;
        let path = rule_file_path(dir, GITATTRIBUTES);
        let is_at_root = dir == self.attribute_files.root;
        Ok(AttributeFile {
            path,
            content: as_git_reads(content),
            total,
            is_ignored: false,
            is_at_root,
        })
    }

    /// Returns the attributes that applied until now. Those of a repository do not reach into its submodules.
    pub(crate) fn replace_attributes(&mut self, files: AttributeFiles) -> AttributeFiles {
        self.compiled_attributes = None;
        std::mem::replace(&mut self.attribute_files, files)
    }

    pub(crate) fn pop_gitattributes(&mut self) {
        self.attribute_files.files.pop();
        self.compiled_attributes = None;
    }

    /// A copy of the attributes for other threads. `None` if they are too large for that.
    pub(crate) fn attributes_for_other_threads(&self) -> Option<AttributeFiles> {
        let is_small = self.attribute_files.total_size().bytes <= MAX_COPIED_ATTRIBUTE_BYTES;
        is_small.then(|| self.attribute_files.clone())
    }

    pub(crate) fn ignores(&self, path: &[u8], is_dir: bool) -> bool {
        let path = path.as_bstr();
        let rule = self.ignores.pattern_matching_relative_path(path, Some(is_dir), Case::Sensitive);
        rule.is_some_and(|rule| !rule.pattern.is_negative())
    }

    /// The attributes of the regular file at `path`.
    pub(crate) fn attributes(&mut self, path: &[u8]) -> io::Result<FileAttributes> {
        if self.attribute_files.files.is_empty() {
            return Ok(FileAttributes::default());
        }
        let compiled = match &mut self.compiled_attributes {
            Some(compiled) => compiled,
            empty => empty.insert(StackAttributes::new(&self.attribute_files)?),
        };
        Ok(compiled.attributes(path))
    }
}

/// The compiled attributes of a whole stack.
struct StackAttributes {
    all_files: CompiledAttributes,
    /// The same without the ignored files. `None` if no file is ignored.
    committed_files: Option<CompiledAttributes>,
}

impl StackAttributes {
    fn new(files: &AttributeFiles) -> io::Result<Self> {
        let all_files = CompiledAttributes::new(files.files.iter())?;
        let mut committed_files = None;
        if files.files.iter().any(|file| file.is_ignored) {
            let committed = files.files.iter().filter(|file| !file.is_ignored);
            committed_files = Some(CompiledAttributes::new(committed)?);
        }
        Ok(Self { all_files, committed_files })
    }

    fn attributes(&mut self, path: &[u8]) -> FileAttributes {
        let mut attributes = self.all_files.attributes(path);
        if let Some(committed_files) = &mut self.committed_files
            && let Some(filter) = committed_files.attributes(path).filter
        {
            attributes.filter = Some(filter);
        }
        attributes
    }
}

struct CompiledAttributes {
    search: gix_attributes::Search,
    names: MetadataCollection,
    /// Receives the result of each match.
    outcome: Outcome,
}

impl CompiledAttributes {
    fn new<'a>(files: impl Iterator<Item = &'a AttributeFile>) -> io::Result<Self> {
        let mut names = MetadataCollection::default();
        // This defines git's built-in macro `binary`, and reads none of the host's files.
        let no_global_files = std::iter::empty::<PathBuf>();
        let mut search =
            gix_attributes::Search::new_globals(no_global_files, &mut Vec::new(), &mut names)?;
        for file in files {
            // As in git, only the file at the root may define macros.
            let allow_macros = file.is_at_root;
            let path = file.path.clone();
            search.add_patterns_buffer(
                &file.content,
                path,
                Some(root()),
                &mut names,
                allow_macros,
            )?;
        }
        let mut outcome = Outcome::default();
        outcome.initialize_with_selection(&names, FileAttributes::NAMES);
        Ok(Self { search, names, outcome })
    }

    fn attributes(&mut self, path: &[u8]) -> FileAttributes {
        let is_dir = Some(false);
        self.outcome.initialize(&self.names);
        self.search.pattern_matching_relative_path(
            path.as_bstr(),
            Case::Sensitive,
            is_dir,
            &mut self.outcome,
        );
        FileAttributes::from_match(&self.outcome)
    }
}

/// The root of the checkout, which all paths are relative to.
fn root() -> &'static Path {
    Path::new("")
}

/// gitoxide takes the directory that a file's patterns apply to from this path. It does not open
/// it.
fn rule_file_path(dir: &[u8], name: &[u8]) -> PathBuf {
    OsStr::from_bytes(&join(dir, name)).into()
}
