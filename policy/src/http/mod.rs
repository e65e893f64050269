//! A team's credentials, and the HTTP requests that its steps may send to a host.
//!
//! A host that has a credential or a request rule is *intercepted*: the relay reads each request to
//! it. The `intercept` crate does that, and asks [`HttpRules`] about each request. These rules come
//! on top of the allowlist in `egress/`, and never open a host that it refuses.
//!
//! Start with `rules`. `path` parses the step's hostile path, and `rule` matches it. `table` reads
//! the team's keys, and `rights` describes them for display.

mod credential;
mod error;
mod path;
mod rights;
mod rule;
mod rules;
mod table;

pub use credential::{KeyError, TeamCredential};
pub use error::HttpRuleError;
pub use path::{AmbiguousPath, RequestPath, printable_path};
pub use rights::{CredentialRights, HttpRights};
pub use rule::{RequestMethod, RequestRule};
pub use rules::{AllowedRequest, HttpRules, RequestNotListed};
pub(crate) use table::{CredentialTable, HttpTables};
