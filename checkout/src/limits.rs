//! Bounds on everything that a step or a repository can grow. `docs/git.md` lists them for users.

use std::time::Duration;

// A checkout.

/// How many commits of history a step sees by default, and the depth of the usual mirror.
pub(crate) const HISTORY_DEPTH: i32 = 50;

/// The depth of the mirror for steps that ask for more, or whose merge base lies further back.
pub(crate) const DEEP_HISTORY_DEPTH: i32 = 1000;

/// As a depth, this stands for all commits.
pub(crate) const FULL_DEPTH: i32 = i32::MAX;

/// A connection has a mirror for each of these depths that its steps need.
pub(crate) const MIRROR_DEPTHS: [i32; 3] = [HISTORY_DEPTH, DEEP_HISTORY_DEPTH, FULL_DEPTH];

/// The most commits in a step's history. The runner holds a record of each while it walks them.
pub(crate) const MAX_HISTORY_COMMITS: usize = 2_000_000;
/// Files and directories in a checkout.
pub(crate) const MAX_CHECKOUT_ENTRIES: usize = 2_000_000;
/// Directories above a file.
pub(crate) const MAX_PATH_DEPTH: usize = 128;
/// Bytes in a path, counted from the root of the checkout.
pub(crate) const MAX_PATH_BYTES: usize = 4000;

/// Submodules in a checkout, at any depth.
pub(crate) const MAX_SUBMODULES: usize = 256;
/// Submodules inside each other.
pub(crate) const MAX_SUBMODULE_DEPTH: usize = 8;
/// Bytes in a `.gitmodules`.
pub(crate) const MAX_GITMODULES_BYTES: u64 = 1 << 20;

// The layers of checkouts that are overlays.

/// Layers in one stack. Each makes a step's lookups slower, so a full stack is flattened.
pub(crate) const MAX_STACK_DEPTH: usize = 8;
/// Stacks that are kept for later steps.
pub(crate) const MAX_KEPT_STACKS: usize = 64;
/// The same, for one connection and one owner.
pub(crate) const MAX_KEPT_STACKS_PER_FAMILY: usize = 16;
/// Files and directories in the listings of those stacks, each about 150 bytes of memory. This
/// leaves room for thin layers over the largest checkout.
pub(crate) const MAX_KEPT_ENTRIES: usize = MAX_CHECKOUT_ENTRIES + 500_000;

// What a server sends.

/// Bytes in the list of refs with which a fetch begins. That is about three million refs.
pub(crate) const MAX_REF_LIST_BYTES: usize = 256 << 20;
/// Bytes in one answer of a fetch's negotiation, not counting the pack.
pub(crate) const MAX_NEGOTIATION_BYTES: usize = 4 << 20;
/// Objects in one fetched pack.
pub(crate) const MAX_PACK_OBJECTS: u32 = 8_000_000;
/// Bytes in one commit object or one tree object. Both are read into memory.
pub(crate) const MAX_COMMIT_OR_TREE_BYTES: u64 = 16 << 20;
/// Bytes in one blob of a mirror, unless the limit on a whole checkout is larger. That limit alone
/// would not do, because a mirror also holds old versions of files, which are in no checkout.
pub(crate) const MAX_MIRROR_BLOB_BYTES: u64 = 2 << 30;
/// Deltas between an object and the whole object that they start from. Git makes no longer chain.
pub(crate) const MAX_DELTA_DEPTH: usize = 4095;
/// Objects in one chain of deltas that must be kept because other deltas are based on them too.
pub(crate) const MAX_PENDING_BASES: usize = 512;
/// Bytes in a blob that libgit2 may read into memory. A larger blob is streamed out of its pack.
pub(crate) const MAX_UNSTREAMED_BLOB_BYTES: u64 = 1 << 20;
/// Bytes in the base of such a blob, if it is stored as a delta. libgit2 reads the base whole too.
pub(crate) const MAX_UNSTREAMED_BASE_BYTES: u64 = 8 << 20;

// `.gitignore` and `.gitattributes`. The first three limits count all the files of one kind that
// apply to a directory, together.

/// Bytes in the rule files.
pub(crate) const MAX_RULE_BYTES: usize = 1 << 20;
/// Patterns and attributes in the rule files. Each costs some hundred bytes of memory.
pub(crate) const MAX_RULE_WORDS: usize = 60_000;
/// Different attribute names in the rule files.
pub(crate) const MAX_ATTRIBUTE_NAMES: usize = 1000;
/// Uses of `**/` in one pattern. Each one doubles the time that a match can take.
pub(crate) const MAX_DOUBLE_STARS: usize = 4;
/// Bytes in one `$Id: … $` keyword. A longer one is treated as ordinary text.
pub(crate) const MAX_IDENT_BYTES: usize = 4096;

// A step's changes.

/// How long the search for a step's changes may take.
pub(crate) const COLLECT_TIMEOUT: Duration = Duration::from_secs(300);
/// Bytes in one changed file, both before and after its attributes are applied.
pub(crate) const MAX_CHANGED_FILE_BYTES: u64 = 100 << 20;
/// The same, for a file that goes to Git LFS.
pub(crate) const MAX_CHANGED_LFS_FILE_BYTES: u64 = 2 << 30;
/// Bytes in all the changed paths of a commit, unless its limit on files needs more room.
const MAX_CHANGED_PATHS_BYTES: usize = 8 << 20;
/// The room for paths that each file of that limit needs.
const PATH_BYTES_PER_FILE: usize = 160;
/// Paths that are named of those which `paths` or `trackedOnly` left out. The rest are counted.
pub(crate) const MAX_NAMED_UNSELECTED_PATHS: usize = 200;
/// How long the search for the files that match `artifacts` may take, with their copying.
pub(crate) const MATCH_TIMEOUT: Duration = Duration::from_secs(120);
/// Bytes in a file that a patch shows line by line. A larger file goes in as binary.
pub(crate) const MAX_DIFFED_BYTES: u64 = 1 << 20;
/// Lines in a file that a patch shows line by line.
pub(crate) const MAX_DIFFED_LINES: usize = 50_000;
/// Mentions of secrets that are remembered from the old versions of the changed files.
pub(crate) const MAX_OLD_MENTIONS: usize = 50_000;

// A push.

/// How often one push is tried while other pushes keep moving the branch.
pub(crate) const MAX_PUSH_ATTEMPTS: u32 = 100;
/// Bytes in a pushed pack that goes straight into the mirror. A larger one is fetched back.
pub(crate) const MAX_ADOPTED_PACK_BYTES: u64 = 4 << 20;
/// The age up to which commits are searched for an idempotency key. The newest [`HISTORY_DEPTH`]
/// commits are searched whatever their age.
pub(crate) const KEY_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Commits within [`KEY_LIFETIME`] that are searched. If a branch has more, nothing is pushed.
pub(crate) const MAX_KEY_SEARCH_COMMITS: usize = 10_000;
/// Bytes in all the changed paths of a commit that this search finds.
pub(crate) const MAX_EARLIER_PATHS_BYTES: usize = 32 << 20;

/// The most that one commit may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CommitLimits {
    /// Paths that are added, changed or deleted.
    pub files: usize,
    /// Bytes in the added and changed files.
    pub bytes: u64,
}

impl Default for CommitLimits {
    fn default() -> Self {
        Self { files: 50_000, bytes: 512 << 20 }
    }
}

impl CommitLimits {
    /// Bytes in all the changed paths together.
    pub(crate) fn paths_bytes(self) -> usize {
        MAX_CHANGED_PATHS_BYTES.max(self.files.saturating_mul(PATH_BYTES_PER_FILE))
    }
}
