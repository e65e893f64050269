//! The policy file, and the decisions that follow from it.
//!
//! The operator writes the policy, and it is trusted. What it is asked about is not: callers choose
//! images, branches and limits, and steps choose hosts and paths. Such text is parsed once, into an
//! [`ImageRef`], a [`Branch`], a [`Host`] or a [`MemoryLimit`]. A [`Team`] then answers each
//! question with a permit or a typed refusal. This crate only decides; other crates enforce.
//!
//! # What decides at run time
//!
//! To audit enforcement, read these in order.
//!
//! | Module | Decides |
//! |---|---|
//! | `policy` | Which connection and team a request gets |
//! | `team/decisions` | Callers, secrets, caches, memory, branches and paths |
//! | `team/share` | How much of the runner a team may use |
//! | `grant` | What a reload takes from a job that is under way |
//! | `image/` | Which images a team may run |
//! | `egress/` | Which hosts and addresses a step may reach |
//! | `network/` | Which of those go through the runner's proxy |
//! | `http/` | Where a credential's key may go, and which requests a step may send to a host |
//! | `connection`, `git_url`, `forge`, `branch` | Where commits and pull requests go |
//! | `push_rules`, `patterns` | Which branches and paths a push may change |
//! | `secret`, `secret_encodings`, `secret_matcher` | How a secret is read, and found in logs, commits and caches |
//!
//! The other modules read the file and report its faults, or make untrusted text safe to print
//! ([`quote()`], [`shell_word()`]).
//!
//! # What does not
//!
//! [`review`] serves only the `sandstep policy` commands. No decision depends on it, so an audit of
//! enforcement can leave it out.
//!
//! The only I/O in this crate is reading files: the policy, a secret, and those that
//! [`review::file_risks`] inspects.

#![forbid(unsafe_code)]

mod branch;
mod cache;
mod connection;
mod egress;
mod error;
mod forge;
mod forge_error;
mod git_url;
mod grant;
mod http;
mod image;
mod limits;
mod name;
mod network;
mod patterns;
mod policy;
mod pool;
mod push_rules;
mod quantity;
mod quote;
mod retention;
pub mod review;
mod scope;
mod secret;
mod secret_encodings;
mod secret_matcher;
mod shell_word;
mod size;
mod source;
mod submodule_url;
mod team;
mod text_file;
mod toml_error;
mod wording;

pub use branch::{Branch, BranchError};
pub use cache::{AllowedCache, CacheName, CacheNameError};
pub use connection::{Author, Connection, Credentials, LfsUrlRefusal};
pub use egress::{
    AddressRange, AllowedAddress, AllowedBecause, AllowedTunnel, EgressEntry, EgressError,
    EgressMode, EgressPermit, EgressReason, EgressRefusal, EgressRights, EgressRules, EgressTarget,
    Endpoint, Host, HostName, ProxyGuard, is_public,
};
pub use error::{PolicyError, Problem};
pub use forge::{Forge, ForgeKind, ForgeLogin, GitHubApp};
pub use forge_error::ForgeError;
pub use git_url::{GitTransport, GitUrl, GitUrlError, SshAddress};
pub use grant::{Grant, Revoked};
pub use http::{
    AllowedRequest, AmbiguousPath, CredentialRights, HttpRights, HttpRuleError, HttpRules,
    KeyError, RequestMethod, RequestNotListed, RequestPath, RequestRule, TeamCredential,
    printable_path,
};
pub use image::{
    AllowedImage, BASE_IMAGE, BUILTIN_IMAGES, ImageError, ImageRef, ImageRefusal, ImageRule,
};
pub use limits::Limits;
pub use network::{BypassReason, Network, Proxy, ProxyError, ProxySettings};
pub use patterns::{PathGlob, PatternError};
pub use policy::{Policy, UnknownConnection};
pub use pool::{PoolRules, WarmShape};
pub use push_rules::{PathRefusal, PushRefusal, PushRules};
pub use quantity::CPUS_RANGE;
pub use quote::{
    MAX_QUOTED_CHARS, Quoted, is_unsafe_to_print, quote, quote_both_ends, quote_list, quote_path,
};
pub use retention::Retention;
pub use secret::{MIN_SECRET_BYTES, Secret, SecretError, read_secret, read_step_secret};
pub use secret_encodings::{base64_alignments_of, encodings_of};
pub use secret_matcher::{SecretMatcher, SecretRanges, TextFolder};
pub use shell_word::shell_word;
pub use size::{MemoryError, MemoryLimit, SizeError, format_size, parse_size};
pub use submodule_url::SubmoduleRefusal;
pub use team::{
    CacheRefusal, CallerRefusal, Callers, CredentialRefusal, MAX_TIMEOUT, MemoryRefusal, Rights,
    SecretRefusal, SessionRefusal, SessionRights, SessionRules, SessionTimes, Share, ShareRefusal,
    ShareRights, Team,
};
pub use text_file::{ReadError, with_unix_line_ends};
pub use toml_error::explain_toml_error;
pub use wording::Wording;
