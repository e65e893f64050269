//! Reading and writing commit objects.
//!
//! A commit is read as leniently as git reads one: only its tree and parents must be well formed.

use bstr::ByteSlice;
use git2::{ObjectType, Odb, Oid, Signature};

use super::database::{malformed, read_into_memory};
use super::id::parse_full_id;
use crate::error::CheckoutError;

pub(crate) struct Commit {
    pub(crate) tree: Oid,
    /// All its parents, including any that a shallow mirror does not have.
    pub(crate) parents: Vec<Oid>,
    /// The committer's time in seconds since 1970, if it can be read.
    pub(crate) time: Option<u64>,
    pub(crate) message: Vec<u8>,
    /// The rest of the line that starts with `committer`.
    pub(crate) committer: Vec<u8>,
}

impl Commit {
    pub(crate) fn read(odb: &Odb<'_>, id: Oid) -> Result<Self, CheckoutError> {
        let object = read_into_memory(odb, id, ObjectType::Commit)?;
        Self::parse(object.data()).ok_or_else(|| malformed(ObjectType::Commit, id))
    }

    /// The root tree of the commit `id`. No commit, as in an empty repository, has no tree.
    pub(crate) fn tree_of(odb: &Odb<'_>, id: Option<Oid>) -> Result<Option<Oid>, CheckoutError> {
        match id {
            Some(id) => Ok(Some(Self::read(odb, id)?.tree)),
            None => Ok(None),
        }
    }

    fn parse(object: &[u8]) -> Option<Self> {
        let (header, message) = object.split_once_str("\n\n").unwrap_or((object, b""));
        let mut lines = header.split_str("\n");
        let tree = parse_full_id(lines.next()?.strip_prefix(b"tree ")?)?;
        let mut parents = Vec::new();
        for line in lines {
            let Some(hex) = line.strip_prefix(b"parent ") else { break };
            parents.push(parse_full_id(hex)?);
        }
        let committer = header.lines().find_map(|line| line.strip_prefix(b"committer "));
        let committer = committer.unwrap_or_default().to_vec();
        let time = committer_time(&committer);
        Some(Self { tree, parents, time, message: message.to_vec(), committer })
    }

    /// The bytes of a new commit. `author` is its committer too.
    pub(crate) fn encode(
        tree: Oid,
        parent: Option<Oid>,
        author: &Signature<'_>,
        message: &str,
    ) -> Vec<u8> {
        let when = author.when();
        let minutes = when.offset_minutes().abs();
        let zone = format!("{}{:02}{:02}", when.sign(), minutes / 60, minutes % 60);
        let name = author.name_bytes().as_bstr();
        let email = author.email_bytes().as_bstr();
        let person = format!("{name} <{email}> {} {zone}", when.seconds());
        let parent = parent.map(|id| format!("parent {id}\n")).unwrap_or_default();
        format!("tree {tree}\n{parent}author {person}\ncommitter {person}\n\n{message}")
            .into_bytes()
    }

    /// Adds the armoured `signature` of a commit from [`Self::encode`] as its last header.
    pub(crate) fn with_signature(commit: &[u8], signature: &str) -> Vec<u8> {
        // A line that starts with a space continues the header above it.
        let header = format!("\ngpgsig {}\n\n", signature.trim_end().replace('\n', "\n "));
        commit.replacen("\n\n", header, 1)
    }
}

/// Reads the seconds from `NAME <EMAIL> SECONDS ZONE`.
fn committer_time(committer: &[u8]) -> Option<u64> {
    let seconds = committer.rsplit_str(" ").nth(1)?;
    seconds.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commit_is_read_back_and_damage_after_its_parents_does_not_matter() {
        let tree = Oid::from_bytes(&[1; 20]).unwrap();
        let parent = Oid::from_bytes(&[2; 20]).unwrap();
        let author = Signature::new("A", "a@example.com", &git2::Time::new(7, -90)).unwrap();
        let whole = Commit::encode(tree, Some(parent), &author, "Subject\n");
        assert!(whole.contains_str("\nauthor A <a@example.com> 7 -0130\n"));
        let commit = Commit::parse(&whole).unwrap();
        assert_eq!(commit.time, Some(7));
        assert_eq!(commit.message, b"Subject\n");

        let people = whole.find("author").unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut damaged = whole.clone();
            let at = random.usize(..whole.len());
            damaged[at] = random.u8(..);
            let parsed = Commit::parse(&damaged).map(|commit| (commit.tree, commit.parents));
            assert!(at < people || parsed == Some((tree, vec![parent])));
        }
    }
}
