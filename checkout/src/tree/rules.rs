//! Git's rules for a path: whether it may exist, whether it is ignored, how it is converted.
//!
//! Rule files come in as bytes, so nothing here opens a file. No filter driver is configured, so
//! nothing here starts a program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, mem};

use bstr::{BStr, ByteSlice};
use gix_attributes::StateRef;
use gix_attributes::glob::pattern::Case;
use gix_attributes::search::{MetadataCollection, Outcome};
use gix_filter::Pipeline;
use gix_filter::pipeline::convert::{ToGitOutcome, ToWorktreeOutcome};
use gix_filter::pipeline::{CrlfRoundTripCheck, Options};
use gix_validate::path::component;

use crate::Reason;
use crate::limits::{DOUBLE_STARS, LARGE_FILE_BYTES, PATH_BYTES, RULE_BYTES, TREE_DEPTH};

pub(crate) const ATTRIBUTES: &[u8] = b".gitattributes";
pub(crate) const IGNORE: &[u8] = b".gitignore";

/// `filter` and `ident` are looked up by position.
const SELECTED: [&str; 6] = ["filter", "ident", "text", "eol", "crlf", "working-tree-encoding"];

/// `dir/name`, where the root is the empty path.
pub(crate) fn join(dir: &[u8], name: &[u8]) -> Vec<u8> {
    if dir.is_empty() { name.to_vec() } else { [dir, b"/", name].concat() }
}

/// Checks the last component of a path, which is `depth` directories down.
pub(crate) fn check_path(
    path: &[u8],
    name: &[u8],
    depth: usize,
    is_link: bool,
) -> Result<(), Reason> {
    if depth > TREE_DEPTH || path.len() > PATH_BYTES {
        return Err(Reason::TooDeep);
    }
    // Whoever clones the result may be on macOS or Windows, where more names mean `.git`.
    let options =
        component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    let mode = is_link.then_some(component::Mode::Symlink);
    let valid = |part: &[u8]| component(part.as_bstr(), mode, options).is_ok();
    let mut windows_parts =
        name.split_str("\\").filter(|part| !matches!(*part, b"" | b"." | b".."));
    if valid(name) && windows_parts.all(valid) { Ok(()) } else { Err(Reason::ReservedName) }
}

/// The rules in force in the directory that a walk has reached.
#[derive(Default)]
pub(crate) struct Rules {
    ignore: gix_ignore::Search,
    ignore_sizes: Vec<usize>,
    attribute_files: Vec<(PathBuf, Vec<u8>)>,
    /// Compiled on first use, from the files in force alone: gitoxide never forgets an attribute's
    /// name, and a hostile tree could go on inventing them.
    attributes: Option<Attributes>,
}

/// How the attributes treat one file.
#[derive(Default, Clone, Copy)]
pub(crate) struct Treatment {
    pub(crate) lfs: bool,
    ident: bool,
    converted: bool,
}

struct Attributes {
    search: gix_attributes::Search,
    names: MetadataCollection,
    outcome: Outcome,
    pipeline: Pipeline,
}

impl Rules {
    /// The same attributes, for another thread.
    pub(super) fn attributes_in_force(&self) -> impl Fn() -> Self + Send + Sync + use<> {
        let files = self.attribute_files.clone();
        move || Self { attribute_files: files.clone(), ..Self::default() }
    }

    pub(crate) fn push_ignore(&mut self, dir: &[u8], content: &[u8]) -> Result<(), Reason> {
        check_rules(content, self.ignore_sizes.iter().sum())?;
        let (source, root) = (source(dir, IGNORE), Some(Path::new("")));
        let added = self.ignore.add_patterns_buffer(
            &as_git_reads(content),
            source,
            root,
            Default::default(),
        );
        added.map_err(|_| Reason::Rules)?;
        self.ignore_sizes.push(content.len());
        Ok(())
    }

    pub(crate) fn pop_ignore(&mut self) {
        self.ignore.patterns.pop();
        self.ignore_sizes.pop();
    }

    pub(crate) fn push_attributes(&mut self, dir: &[u8], content: &[u8]) -> Result<(), Reason> {
        check_rules(content, self.attribute_files.iter().map(|(_, file)| file.len()).sum())?;
        self.attribute_files.push((source(dir, ATTRIBUTES), as_git_reads(content)));
        self.attributes = None;
        Ok(())
    }

    pub(crate) fn pop_attributes(&mut self) {
        self.attribute_files.pop();
        self.attributes = None;
    }

    pub(crate) fn ignores(&self, path: &[u8], is_dir: bool) -> bool {
        let rule = self.ignore.pattern_matching_relative_path(
            path.as_bstr(),
            Some(is_dir),
            Case::Sensitive,
        );
        rule.is_some_and(|rule| !rule.pattern.is_negative())
    }

    pub(crate) fn treatment(&mut self, path: &[u8]) -> io::Result<Treatment> {
        if self.attribute_files.is_empty() {
            return Ok(Treatment::default());
        }
        let Attributes { search, names, outcome, .. } = match &mut self.attributes {
            Some(attributes) => attributes,
            none => none.insert(Attributes::compile(&self.attribute_files)?),
        };
        look_up(search, names, path.as_bstr(), outcome);
        let states: Vec<_> = outcome.iter_selected().map(|found| found.assignment.state).collect();
        Ok(Treatment {
            lfs: matches!(states[0], StateRef::Value(name) if name.as_bstr() == "lfs"),
            ident: states[1].is_set(),
            converted: states[1..].iter().any(|state| !state.is_unspecified()),
        })
    }

    /// The bytes to write for a stored file, if they differ. As in git, a file that cannot be
    /// converted is written as stored.
    pub(crate) fn smudge(&mut self, path: &[u8], how: Treatment, stored: &[u8]) -> Option<Vec<u8>> {
        // `$Id$` grows more than tenfold.
        if !how.converted || (how.ident && stored.len() as u64 > LARGE_FILE_BYTES) {
            return None;
        }
        let Attributes { search, names, pipeline, .. } = self.attributes.as_mut()?;
        let mut attributes = |path: &BStr, out: &mut Outcome| look_up(search, names, path, out);
        let outcome = pipeline.convert_to_worktree(
            stored,
            path.as_bstr(),
            &mut attributes,
            Default::default(),
        );
        let converted = outcome.ok().and_then(|outcome| match outcome {
            ToWorktreeOutcome::Buffer(converted) => Some(converted.to_vec()),
            _ => None,
        });
        mem::take(pipeline.buffers_mut());
        converted
    }

    /// The bytes to store for a file. `previous` gives what was stored for it before, since
    /// `text=auto` leaves alone a file that was committed with CRLF.
    pub(crate) fn clean(
        &mut self,
        path: &[u8],
        how: Treatment,
        content: Vec<u8>,
        previous: impl Fn() -> Option<Vec<u8>>,
    ) -> Result<Vec<u8>, Reason> {
        let attributes = self.attributes.as_mut().filter(|_| how.converted);
        let Some(Attributes { search, names, pipeline, .. }) = attributes else {
            return Ok(content);
        };
        let outcome = pipeline.convert_to_git(
            content.as_slice(),
            Path::new(OsStr::from_bytes(path)),
            &mut |path, out| look_up(search, names, path, out),
            &mut |buffer| Ok(previous().map(|stored| *buffer = stored)),
        );
        let converted = matches!(outcome.map_err(|_| Reason::Encoding)?, ToGitOutcome::Buffer(_));
        // Taken rather than copied, so that a large file's buffers do not stay behind.
        let buffers = mem::take(pipeline.buffers_mut());
        Ok(if converted { buffers.src } else { content })
    }
}

impl Attributes {
    fn compile(files: &[(PathBuf, Vec<u8>)]) -> io::Result<Self> {
        let mut names = MetadataCollection::default();
        let no_files = std::iter::empty::<PathBuf>();
        let mut search =
            gix_attributes::Search::new_globals(no_files, &mut Vec::new(), &mut names)?;
        for (source, content) in files {
            let (root, macros) = (Some(Path::new("")), source.as_os_str().as_bytes() == ATTRIBUTES);
            search.add_patterns_buffer(content, source.clone(), root, &mut names, macros)?;
        }
        let mut outcome = Outcome::default();
        outcome.initialize_with_selection(&names, SELECTED);
        let options =
            Options { crlf_roundtrip_check: CrlfRoundTripCheck::Skip, ..Default::default() };
        let pipeline = Pipeline::new(Default::default(), Default::default(), options);
        Ok(Self { search, names, outcome, pipeline })
    }
}

fn look_up(
    search: &gix_attributes::Search,
    names: &MetadataCollection,
    path: &BStr,
    outcome: &mut Outcome,
) {
    outcome.initialize(names);
    search.pattern_matching_relative_path(path, Case::Sensitive, Some(false), outcome);
}

/// Git drops a UTF-8 byte order mark and no other. gitoxide would drop any, so it is given a blank
/// line to start with.
fn as_git_reads(content: &[u8]) -> Vec<u8> {
    [b"\n", content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content)].concat()
}

fn source(dir: &[u8], name: &[u8]) -> PathBuf {
    OsStr::from_bytes(&join(dir, name)).into()
}

/// A deadline cannot interrupt one match, so the cost of a match is bounded here.
fn check_rules(content: &[u8], in_force: usize) -> Result<(), Reason> {
    let costly = |line: &[u8]| {
        let stars = line.find_iter("**/").chain(line.find_iter("**\\/"));
        !line.starts_with(b"#") && stars.count() > DOUBLE_STARS
    };
    if in_force + content.len() > RULE_BYTES || content.lines().any(costly) {
        return Err(Reason::Rules);
    }
    Ok(())
}
