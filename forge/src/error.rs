//! Why a forge did not do what was asked. Every message is one line, and holds no token.

use std::path::PathBuf;

use sandstep_policy::{ForgeKind, SecretError};

use crate::transport::TransportError;

/// Why a forge did not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum ForgeError {
    /// The branch has no commit that the base lacks.
    #[error("the branch has no commit that its base lacks")]
    NothingToMerge,
    /// The branch would be merged into itself.
    #[error("branch {0:?} cannot be merged into itself; push to another branch, or set the base")]
    SameBranch(String),
    /// The fields ask for something that the forge would misread.
    #[error("{0}")]
    Fields(String),
    /// The file of the token or of the key cannot be read.
    #[error(transparent)]
    Secret(#[from] SecretError),
    /// The token cannot go into a header.
    #[error("the token in {} must be one word of printable ASCII", .0.display())]
    Token(PathBuf),
    /// The key of a GitHub App cannot sign.
    #[error(
        "{} is not an RSA private key in PEM without a passphrase; \
         generate one in the GitHub App's settings",
        .0.display()
    )]
    AppKey(PathBuf),
    /// A request got no whole answer, or nobody waits for it any more.
    #[error("no answer from {kind}: {cause}")]
    Transport {
        /// The forge.
        kind: ForgeKind,
        /// What went wrong.
        cause: TransportError,
    },
    /// The rate limit lasts longer than the runner waits.
    #[error("{kind}'s rate limit is reached; retry in {seconds} s")]
    RateLimited {
        /// The forge.
        kind: ForgeKind,
        /// How long the forge wants to be left alone.
        seconds: u64,
    },
    /// The forge answered with an error or a redirect.
    #[error("{kind} answered {status} when asked to {action}: {message}{}", advice_suffix(advice))]
    Refused {
        /// The forge.
        kind: ForgeKind,
        /// What it was asked to do.
        action: &'static str,
        /// The HTTP status.
        status: u16,
        /// The forge's own words, made safe to show.
        message: String,
        /// What the operator can do about it.
        advice: Option<&'static str>,
    },
    /// The answer is not what the API documents.
    #[error("{kind}'s answer has no valid {what}; check the connection's forge and api_url")]
    Malformed {
        /// The forge.
        kind: ForgeKind,
        /// What is missing or wrong.
        what: &'static str,
    },
    /// A list is longer than the runner reads.
    #[error("{kind} gave more than {pages} pages when asked to {action}")]
    TooManyPages {
        /// The forge.
        kind: ForgeKind,
        /// What it was asked to do.
        action: &'static str,
        /// How many pages were read.
        pages: usize,
    },
    /// The forge refused a second pull request, but does not show the first.
    #[error("{0} says that the branch has a pull request, but does not list it yet")]
    Unlisted(ForgeKind),
    /// Another operation on the same branch took longer than this one waits.
    #[error("another job is still working on this branch's pull request; retry when it has ended")]
    Busy,
    /// The pull request is open, but lacks some of the fields.
    #[error("the pull request {url} is open, but not up to date: {cause}")]
    Unfinished {
        /// Its page on the forge.
        url: String,
        /// Why a later request failed.
        cause: Box<ForgeError>,
    },
}

impl ForgeError {
    /// Whether the same request may succeed later.
    pub fn retryable(&self) -> bool {
        match self {
            Self::Transport { cause, .. } => cause.retryable,
            Self::RateLimited { .. } | Self::Unlisted(_) | Self::Busy => true,
            Self::Refused { status, .. } => is_temporary(*status),
            Self::Unfinished { cause, .. } => cause.retryable(),
            _ => false,
        }
    }

    /// The HTTP status of a refusal.
    pub(crate) fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether this is a refusal whose message holds `words`, which are in lower case.
    pub(crate) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused { message, .. } if message.to_lowercase().contains(words))
    }

    /// Replaces the advice of a refusal that has one of these `statuses`.
    pub(crate) fn advising(mut self, statuses: &[u16], better: &'static str) -> Self {
        if let Self::Refused { status, advice, .. } = &mut self
            && statuses.contains(status)
        {
            *advice = Some(better);
        }
        self
    }
}

/// Whether an HTTP status reports a fault of the server that may pass.
pub(crate) fn is_temporary(status: u16) -> bool {
    status == 408 || (status >= 500 && status != 501)
}

fn advice_suffix(advice: &Option<&'static str>) -> String {
    advice.map(|advice| format!("; {advice}")).unwrap_or_default()
}
