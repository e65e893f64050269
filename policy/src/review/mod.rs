//! Reviews a policy as a whole, for the `sandstep policy` commands.
//!
//! The runner decides nothing with this module, so an audit of enforcement can leave it out. It
//! calls the same `admit_…` methods as the runner wherever it can, so that the two do not drift
//! apart. Only [`file_risks()`] does any I/O.
//!
//! | Command | Function |
//! |---|---|
//! | `policy check` | [`risks`] and [`file_risks()`] |
//! | `policy diff` | [`widenings`], [`other_changes`] and [`all_changes`] |
//! | `policy explain` | [`explain()`] |
//! | `policy suggest` | [`Usage`] |

mod diff;
mod explain;
mod explain_request;
mod exposure;
mod file_risks;
mod globs;
mod http_risks;
mod ranges;
mod risk;
mod suggest;
mod suggest_rules;
mod text_risks;

pub use crate::scope::Scope;
pub use diff::{Change, KeyChange, Widening, all_changes, other_changes, widenings};
pub use explain::{Destination, DestinationError, Explanation, Question, explain, explain_on};
pub use explain_request::{RequestUrl, RequestUrlError};
pub use file_risks::file_risks;
pub use risk::{Risk, RiskCode};
pub use suggest::{Suggestion, TeamSuggestion, Usage, UsageOutcome};
pub use text_risks::risks;
