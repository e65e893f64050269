//! What `sandstep policy check` reports: a risk, its stable code, and the table that it is in.

use serde::{Deserialize, Serialize};

use crate::scope::Scope;

/// The kinds of risk. A code keeps its meaning in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RiskCode {
    /// `egress = []`.
    EmptyAllowlist,
    /// `egress_mode` is `audit` or `off`.
    EgressNotEnforced,
    /// A setting about egress or requests that has no effect, such as `egress_mode` with no `egress`.
    IdleEgressSetting,
    /// A wildcard over names that anyone can register.
    PublicSuffixWildcard,
    /// A range of very many addresses.
    WideRange,
    /// A range that lets steps reach the runner's own loopback.
    LoopbackRange,
    /// A range that lets steps reach a cloud's metadata service.
    MetadataRange,
    /// An image whose content can change under its name.
    UnpinnedImage,
    /// Any image below a path.
    ImageWildcard,
    /// An image that runs as uid 0.
    RootUser,
    /// Steps can push to the branch that others start from.
    WritableBaseBranch,
    /// Git with no encryption and no proof of the server.
    PlainTextGit,
    /// One of several teams has no limit on its callers.
    AnyCaller,
    /// A connection names a team that has no table, while others have one.
    UndeclaredTeam,
    /// A file is absent or cannot be read.
    FileMissing,
    /// Every user of the host can read a secret.
    FileWorldReadable,
    /// A secret is too short to be one.
    SecretTooShort,
    /// Behind a proxy, steps can choose names, and the runner cannot see where they lead.
    ProxyGuardsAddresses,
    /// A team's `env` names a proxy, which steps cannot use.
    ProxyInEnv,
    /// A team's `env` holds a URL with a password.
    PasswordInEnv,
    /// A `ca_file`, a `proxy_auth_file` or a credential's file does not hold what it should.
    FileMalformed,
    /// A `ca_file` also holds a private key.
    KeyInCaFile,
    /// Every certificate of a `ca_file` has expired.
    CaExpired,
    /// Steps can be given a credential of the runner's own.
    CredentialGivenToSteps,
    /// Two teams have the same file as a secret.
    SecretSharedByTeams,
    /// A secret looks like an API key, which a credential would keep out of the sandbox.
    SecretCouldBeCredential,
    /// Steps may dial addresses, and so can reach a host without its request rules.
    RulesCanBeBypassed,
}

/// A setting that is valid, and allows more than may be meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Risk {
    /// The kind of risk, for programs to match on.
    pub code: RiskCode,
    /// The table that it is in.
    #[serde(flatten)]
    pub scope: Scope,
    /// What can happen, and what to write in its place.
    pub message: String,
}

/// A risk whose table is not yet filled in.
pub(super) struct Finding {
    pub(super) code: RiskCode,
    message: String,
}

impl Finding {
    pub(super) fn new(code: RiskCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(super) fn in_table(self, scope: &Scope) -> Risk {
        Risk { code: self.code, scope: scope.clone(), message: self.message }
    }
}

pub(super) fn risks_in(scope: &Scope, findings: Vec<Finding>) -> Vec<Risk> {
    findings.into_iter().map(|finding| finding.in_table(scope)).collect()
}
