//! The bounds on what a step can make the runner hold or do. They are fixed, and apply to each
//! sandbox unless they say otherwise. `docs/egress.md` says what a step sees when it reaches one.

use std::time::Duration;

// Rates. DNS queries and new connections are counted separately.

/// Queries, or new connections, that are served in a second. The rest wait in the kernel.
pub const MAX_RATE_PER_SECOND: u32 = 1000;
/// How many are served without delay after a quiet time.
pub const MAX_BURST: u32 = 2000;

// The DNS server that the step talks to.

/// Different allowed names that the step may look up.
pub const MAX_NAMES: usize = 4096;
/// The size of a DNS message from the step.
pub const MAX_QUERY_BYTES: usize = 4096;
/// UDP queries that have been read and not yet answered.
pub const MAX_PENDING_QUERIES: usize = 256;
/// Open TCP connections to the DNS server.
pub const MAX_DNS_CONNECTIONS: usize = 16;
/// The time on such a connection to wait for one query, read it and answer it.
pub const DNS_EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);

// Lookups at the upstream DNS servers.

/// Names that are being looked up at one time.
pub const MAX_PENDING_LOOKUPS: usize = 16;
/// Servers that are taken from `resolv.conf`. The C library has the same limit.
pub const MAX_NAME_SERVERS: usize = 3;
/// The time for a query with EDNS, after which the server is asked without EDNS.
pub const EDNS_TIMEOUT: Duration = Duration::from_secs(2);
/// The time for one name's lookup, with all of its retries.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// IPv4 addresses, and separately IPv6 addresses, that are kept for one name.
pub const MAX_ADDRESSES_PER_FAMILY: usize = 8;
/// An answer is cached for at least this long, whatever its TTL. So is a failure.
pub const MIN_CACHE_TIME: Duration = Duration::from_secs(1);
/// An answer is cached for at most this long, whatever its TTL.
pub const MAX_CACHE_TIME: Duration = Duration::from_secs(300);

// Relayed connections.

/// Connections that are open at one time.
pub const MAX_CONNECTIONS: usize = 512;
/// Further connections, which wait for an open one to close.
pub const MAX_QUEUED_CONNECTIONS: usize = 512;
/// How long such a connection waits. The value suits Node, which closes an idle connection after
/// 4 s and gives up on a new one after 10 s.
pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(8);
/// The time to connect to one address.
pub const CONNECT_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time to connect to a host, over all of its addresses.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the proxy's addresses and credentials are used before they are fetched again.
pub const PROXY_CACHE_TIME: Duration = Duration::from_secs(5);
/// After a server has failed, the time to deliver to the step what that server had already sent.
pub const DOWNLOAD_DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// After the step has ended, the time to deliver to the servers what the step had already sent.
pub const UPLOAD_DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

// Inspection.

/// The size of a ClientHello, of an HTTP request's head, of a chunk's size line, or of trailers.
pub const MAX_HELD_BYTES: usize = 64 << 10;
/// Connections whose held bytes have outgrown the usual buffer of 16 KiB. Further ones wait.
pub const MAX_LARGE_BUFFERS: usize = 32;
/// Header fields in one HTTP request.
pub const MAX_HEADER_FIELDS: usize = 256;

// Forwarding.

/// Copy buffers of the full size. A transfer that gets none uses a small one.
pub const MAX_COPY_BUFFERS: usize = 128;
/// Pipes for `splice`. A transfer that gets none is copied through a buffer.
pub const MAX_PIPES: usize = 8;
/// Pipes of all sandboxes together. By default, once a user's pipes can hold 64 MiB, Linux shrinks
/// that user's new ones.
pub const MAX_SHARED_PIPES: usize = 32;
/// The capacity of each pipe.
pub const PIPE_BYTES: usize = 1 << 20;

// File descriptors.

/// Descriptors that a sandbox can always have, however many the other sandboxes hold.
pub const RESERVED_DESCRIPTORS: usize = 32;
/// Further descriptors, for all sandboxes together.
pub const MAX_SHARED_DESCRIPTORS: usize = 16_384;

// The record.

/// Different pairs of host and port that the step may connect to.
pub const MAX_DESTINATIONS: usize = 1024;
/// Different refusals that are recorded with their host. Further ones are only counted by reason.
pub const MAX_REFUSAL_ROWS: usize = 256;
