//! A step's changes, and the two things that can be done with them: a patch, or a push.
//!
//! Nothing here touches the step's directory. It all works on the copies that `collect` made.
//!
//! - `collected` has [`Changes`], and `approve` has the check that turns them into [`Approved`].
//! - `secrets` and `mentions` find the secrets that the step added.
//! - `patch` writes the changes as a patch, and `stored` makes changes of that patch again.
//! - `new_commit` has what a caller says about the commit: its message, and who signs it.
//! - `lfs` uploads the content of LFS files, and puts pointers in its place.
//! - `edit_tree` builds the commit's trees, `attempt` offers the commit to the server once, and
//!   `push` repeats that, a bounded number of times.

mod approve;
mod attempt;
mod collected;
mod edit_tree;
mod lfs;
mod mentions;
mod new_commit;
mod patch;
mod push;
mod secrets;
mod stored;

pub use self::approve::{Approved, NotApproved};
pub use self::collected::{Changes, WrittenPatch};
pub use self::new_commit::{NewCommit, Signer};
pub use self::stored::StoredPatch;
pub(crate) use self::stored::{read_on, restore};
