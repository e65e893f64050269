//! The answer to a push, whether the commit was made now or by an earlier try under the same key.

/// A commit that is on the remote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pushed {
    /// The commit's id, in hex.
    pub sha: String,
    /// The commit that its step ran on. `None` if the repository was empty.
    pub base: Option<String>,
    /// Its parent. `None` for the first commit of a repository.
    pub parent: Option<String>,
    /// Whether the branch moved during the step, so that the commit's parent is not `base`.
    pub rebased: bool,
    /// Whether an earlier try under the same key made the commit, so that nothing was pushed now.
    pub earlier: bool,
    /// Whether a push found such a commit, and that commit has other changes than the push had.
    pub has_other_changes: bool,
    /// The commit's message if `earlier` is set, and otherwise empty.
    pub message: String,
    /// The paths that the commit changed, as [`Changes::paths`](crate::Changes::paths) gives them.
    pub paths: Vec<String>,
}
