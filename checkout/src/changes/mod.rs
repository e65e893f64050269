//! A step's changes, and the two things that can be done with them: a patch, or a push.
//!
//! Nothing here touches the step's directory. It all works on the copies that `collect` made.
//!
//! - `collected` has [`Changes`], and `approve` has the check that turns them into [`Approved`].
//! - `secrets` and `mentions` find the secrets that the step added.
//! - `patch` writes the changes as a patch.
//! - `edit_tree` builds the commit's trees, `attempt` offers the commit to the server once, and
//!   `push` repeats that, a bounded number of times.

mod approve;
mod attempt;
mod collected;
mod edit_tree;
mod mentions;
mod patch;
mod push;
mod secrets;

pub use self::approve::{Approved, NotApproved};
pub use self::collected::Changes;
