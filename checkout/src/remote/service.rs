//! The two programs of a git server, which every transport asks for by name.

/// What a conversation with a server is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    /// The server sends a pack: a fetch.
    UploadPack,
    /// The server receives a pack: a push.
    ReceivePack,
}

impl Service {
    /// The name as a subcommand of `git`.
    pub(super) fn subcommand(self) -> &'static str {
        match self {
            Self::UploadPack => "upload-pack",
            Self::ReceivePack => "receive-pack",
        }
    }

    /// The name in a request to a server, such as `git-upload-pack`.
    pub(super) fn name(self) -> String {
        format!("git-{}", self.subcommand())
    }
}
