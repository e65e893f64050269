//! Filters the egress of one sandbox. This crate is the sandbox's DNS server, and the relay for all
//! of its outbound TCP connections. Despite the crate's name, the relay does most of the enforcing.
//!
//! A sandbox has no network interface but loopback, so by itself it reaches nothing. Before the
//! step starts, init binds three sockets on that interface, and adds nftables rules that redirect
//! all DNS and all other outbound TCP to them. That code is in `sandbox/init/src/network/`. Init
//! hands the [`Sockets`] to the runner, which serves them with a [`Filter`] from outside the sandbox.
//! The runner's own connections are therefore the only ones that leave the host.
//!
//! Every byte that arrives on those sockets is hostile. Whether a name or an address is allowed is
//! decided by [`sandstep_policy::EgressRules`]; this crate asks, and enforces the answer.
//!
//! Those rules do not always deny by default. With `egress = []`, or an `egress_mode` of `audit` or
//! `off`, they allow every public host. Any name that a step looks up is then sent upstream, so DNS
//! can carry data out. The same is true of the names below a wildcard entry.
//!
//! # The path of a DNS query
//!
//! 1. `dns/mod.rs` receives it over UDP or TCP, whichever server the step sent it to.
//! 2. `dns/message.rs` reads the question, and `dns/answer.rs` asks the policy about its name. A name
//!    that the policy refuses gets NXDOMAIN, and is never sent upstream.
//! 3. `names.rs` gives an allowed name a *stand-in address* in 198.18.0.0/15, which stands for that
//!    one name in this one sandbox.
//! 4. `resolver/` asks the upstream DNS server whether the name exists, with a query of its own. If
//!    it does, the step is told the stand-in address. The real addresses stay in the runner.
//!
//! # The path of a connection
//!
//! 1. `relay/mod.rs` accepts it, and asks the kernel which address and port the step dialled. A
//!    stand-in address is turned back into its name. Any other address is taken literally.
//! 2. The policy must allow that host and port.
//! 3. `relay/direct.rs` resolves the name, and connects to an address that the policy allows too.
//!    That second check keeps an allowed name from leading to a private address or to this host.
//! 4. `relay/duplex.rs` forwards the server's bytes at once, and sends the step's through `inspect/`.
//! 5. One address can serve many sites. So `inspect/` holds the step's bytes back until it knows
//!    their protocol, and a TLS ClientHello or an HTTP request must name the host that was dialled.
//!    Any other protocol is refused on ports 80 and 443, and is forwarded unchanged on other ports.
//!    A connection to a literal address is not inspected, nor one to a public address while the
//!    team's `egress_mode` is `off`.
//!
//! A refused connection is reset. If the runner reaches a host through an HTTP proxy, its name is
//! not resolved on either path: `relay/via_proxy.rs` asks the proxy for a tunnel to it.
//!
//! If the host has a credential or request rules, an [`Interceptor`] takes the place of steps 4 and 5.
//! This crate decrypts nothing and holds no key.
//!
//! A connection to one of the step's own services skips steps 2 to 5. `relay/service.rs` joins it to a
//! socket in the service's sandbox.
//!
//! # Records and limits
//!
//! `record.rs` counts what was reached and what was refused, and [`Filter::finish`] returns that.
//! `contacts.rs` has each host written to the audit log as soon as it comes up.
//! `revocation.rs` withholds the hosts that a reload of the policy has taken away.
//! `limits.rs` lists the bounds on what a step can cost the runner.

#![forbid(unsafe_code)]
#![allow(unexpected_cfgs, reason = "cargo-fuzz sets `cfg(fuzzing)`")]

mod budget;
mod contacts;
mod dial;
mod dns;
mod filter;
mod inspect;
mod interceptor;
mod limits;
mod lock;
mod names;
mod proxy_cache;
mod rate_limit;
mod record;
mod refusal;
mod relay;
mod resolver;
mod revocation;
mod runner_addresses;
mod service_route;
mod socket;
mod state;
mod upstream;

#[cfg(any(test, fuzzing))]
#[path = "../fuzz/checks/mod.rs"]
pub mod fuzz_checks;

pub use contacts::{ContactBatch, Contacts};
pub use dial::{DialError, dial};
pub use filter::{Filter, Sockets};
pub use interceptor::{Destination, Interceptor, ServerSocket};
pub use revocation::Revocations;
pub use service_route::{DialRequest, ServiceRoute};
pub use upstream::{Upstream, UpstreamError};
