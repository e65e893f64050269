//! A team: the unit to which the policy gives rights.
//!
//! `decisions` answers the runner's questions, with the errors in `refusal`. `table`, `env` and
//! `secrets` read a `[teams.NAME]` table, and `rights` describes a team for display.

mod callers;
mod decisions;
mod env;
mod refusal;
mod rights;
mod secrets;
mod sessions;
mod share;
mod table;

pub use callers::Callers;
pub use decisions::Team;
pub use refusal::{CacheRefusal, CallerRefusal, CredentialRefusal, MemoryRefusal, SecretRefusal};
pub use rights::Rights;
pub use sessions::{SessionRefusal, SessionRights, SessionRules, SessionTimes};
pub use share::{MAX_TIMEOUT, Share, ShareRefusal, ShareRights};
pub(crate) use table::TeamTable;
