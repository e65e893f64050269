//! Talking to a connection's git server: listing its refs, downloading a pack, and pushing.
//!
//! The mirror and the push code use [`RemoteClient`], and Git LFS uses [`LfsServer`]. No other code
//! holds a connection's token or key. Everything that a server sends is treated as hostile.
//!
//! libgit2 negotiates a fetch, but it opens no socket and sees no credential: `subtransport` gives
//! it a stream of bytes from `http` or from `pipe`. libgit2 has no part in a push.

mod client;
mod dial;
mod failure;
mod http;
mod lfs;
mod message;
mod pack_receiver;
mod packet;
mod pipe;
mod push;
mod receive_pack;
mod refs;
mod service;
pub(crate) mod subtransport;
mod transport;

pub(crate) use self::client::{DownloadError, RemoteClient};
pub(crate) use self::failure::classify;
pub(crate) use self::http::ApiTransport;
pub(crate) use self::lfs::LfsServer;
pub(crate) use self::push::PushAnswer;
pub(crate) use self::refs::Refs;
