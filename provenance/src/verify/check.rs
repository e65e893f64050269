//! The check of one commit: its signature, its signer, and the statement that it is bound to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sandstep_approval::{Approvers, Claim, PatchToPush};
use sandstep_protocol::Caller;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::commit::RawCommit;
use super::error::{Rejection, VerifyError};
use super::repository::Repository;
use super::signers::{AllowedSigners, Signed};
use crate::envelope::{STATEMENT_NAMESPACE, SignedStatement, signed_bytes};
use crate::key::COMMIT_NAMESPACE;
use crate::origin::{BUILD_TYPE, LaterPush, STATEMENT_TYPE};
use crate::trailer;

const SSH_ARMOUR: &[u8] = b"-----BEGIN SSH SIGNATURE-----";

/// What the commits of a repository are checked against.
pub struct Verifier {
    /// Where the commits are.
    pub repository: Repository,
    /// Whose signatures count.
    pub signers: AllowedSigners,
    /// If there are any, each commit must be bound to one of them.
    pub statements: Vec<SignedStatement>,
    /// Whether a commit that an allowed signer made without a runner is rejected.
    pub requires_provenance: bool,
    /// If this is set, each commit's statement must hold approvals, all by people on this list.
    pub approvers: Option<Approvers>,
}

/// What an accepted commit says about itself. The signer vouches for it, but it may be any text.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attested {
    /// The signer's name in the list of allowed signers.
    pub signer: String,
    /// The fingerprint of the signer's key.
    pub key: String,
    /// The first line of the message.
    pub subject: String,
    /// The names and values of the runner's trailers, if the commit has provenance.
    pub trailers: BTreeMap<String, String>,
    /// What only the statement says, if that was checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statement: Option<StatedFacts>,
    /// Whose approvals this check has verified itself, by their names in the list of approvers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
}

/// The facts of a statement that are in no trailer.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatedFacts {
    /// The image, as the request named it.
    pub image: String,
    /// The session in which the changes were made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The step's job.
    pub job_id: String,
    /// The command. It is empty for a session.
    pub command: String,
    /// The command's exit code. `None` if it did not exit by itself.
    pub exit_code: Option<i32>,
    /// Who asked for the step.
    pub caller: Caller,
    /// The team whose rules applied.
    pub team: String,
    /// Each `HOST:PORT` that the step connected to.
    pub hosts_reached: Vec<String>,
    /// The names of the secrets that it was given.
    pub secrets: Vec<String>,
    /// The names of the credentials that it used.
    pub credentials_used: Vec<String>,
    /// The connection's name.
    pub connection: String,
    /// The ref that the commit was pushed to.
    pub pushed_to: String,
    /// The commit that the step ran on.
    pub base: Option<String>,
    /// The name of the cache that it asked for.
    pub cache: Option<String>,
    /// Set if the changes waited as a patch.
    pub push: Option<LaterPush>,
}

/// Lets `?` end a check in either way.
enum Stop {
    Rejected(Rejection),
    Failed(VerifyError),
}

impl From<Rejection> for Stop {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl From<VerifyError> for Stop {
    fn from(error: VerifyError) -> Self {
        Self::Failed(error)
    }
}

impl Verifier {
    /// Checks the commit with this full id.
    pub fn check(&self, id: &str) -> Result<Result<Attested, Rejection>, VerifyError> {
        match self.check_commit(&self.repository.read(id)?) {
            Ok(attested) => Ok(Ok(attested)),
            Err(Stop::Rejected(rejection)) => Ok(Err(rejection)),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn check_commit(&self, commit: &RawCommit) -> Result<Attested, Stop> {
        let signed = match commit.signatures.as_slice() {
            [] => return Err(Rejection::Unsigned.into()),
            [only] if only.starts_with(SSH_ARMOUR) => Signed::new(only, &commit.signed_bytes)?,
            _ => return Err(Rejection::NotSsh.into()),
        };
        if commit.has_unsigned_extras() {
            return Err(Rejection::Altered.into());
        }
        let key = signed.key(COMMIT_NAMESPACE)?.ok_or(Rejection::Altered)?;
        let signer = match self.signers.principal(&signed, commit.time)? {
            Ok(name) => name,
            Err(details) => Err(Rejection::UnknownSigner { fingerprint: key.clone(), details })?,
        };

        let subject = commit.message.lines().next().unwrap_or_default().to_owned();
        let mut attested = Attested {
            signer,
            key,
            subject,
            trailers: BTreeMap::new(),
            statement: None,
            approved_by: Vec::new(),
        };
        let Some(digest) = trailer::find(&commit.message, trailer::PROVENANCE) else {
            if self.requires_provenance || !self.statements.is_empty() || self.approvers.is_some() {
                return Err(Rejection::NoProvenance.into());
            }
            return Ok(attested);
        };
        let change = trailer::change(&commit.tree, commit.parents.iter().map(String::as_str));
        if trailer::find(&commit.message, trailer::CHANGE) != Some(&change) {
            return Err(Rejection::OtherSubject.into());
        }
        let trailers = trailer::all_in(&commit.message);
        attested.trailers = trailers.map(|(name, value)| (name.into(), value.into())).collect();
        if !self.statements.is_empty() {
            attested.statement = Some(self.check_statement(commit, digest, &attested.key)?);
        }
        if let Some(approvers) = &self.approvers {
            let facts = attested.statement.as_ref().ok_or(Rejection::NoStatement)?;
            attested.approved_by = check_approvals(approvers, facts, commit.time)?;
        }
        Ok(attested)
    }

    fn check_statement(
        &self,
        commit: &RawCommit,
        digest: &str,
        commit_key: &str,
    ) -> Result<StatedFacts, Stop> {
        let found = self.statements.iter().find(|statement| statement.digest() == digest);
        let SignedStatement { statement, signature, .. } = found.ok_or(Rejection::NoStatement)?;
        let key = Signed::new(signature, &signed_bytes(statement))?.key(STATEMENT_NAMESPACE)?;
        if key.as_deref() != Some(commit_key) {
            return Err(Rejection::StatementSignature.into());
        }

        let statement: Value =
            serde_json::from_slice(statement).map_err(|_| Rejection::UnknownFormat)?;
        let definition = &statement["predicate"]["buildDefinition"];
        if statement["_type"] != STATEMENT_TYPE || definition["buildType"] != BUILD_TYPE {
            return Err(Rejection::UnknownFormat.into());
        }
        let commits_named = |name: &'static str| {
            let dependencies = definition["resolvedDependencies"].as_array().into_iter().flatten();
            let named = dependencies.filter(move |dependency| dependency["name"] == name);
            named.map(|dependency| &dependency["digest"]["gitCommit"])
        };
        let subject = &statement["subject"][0];
        if subject["digest"]["gitTree"] != commit.tree
            || !commits_named("parent").eq(&commit.parents)
        {
            return Err(Rejection::OtherSubject.into());
        }

        let groups = ["externalParameters", "internalParameters"];
        let parameters = groups.iter().filter_map(|name| definition[name].as_object().cloned());
        let mut facts = Value::Object(parameters.flatten().collect());
        facts["jobId"] = statement["predicate"]["runDetails"]["metadata"]["invocationId"].clone();
        facts["pushedTo"] = subject["name"].clone();
        facts["base"] = commits_named("base").next().cloned().unwrap_or_default();
        Ok(serde_json::from_value(facts).map_err(|_| Rejection::UnknownFormat)?)
    }
}

/// Returns the approvers' names. A key's period of validity is compared with the commit's own time.
fn check_approvals(
    approvers: &Approvers,
    facts: &StatedFacts,
    time: Option<i64>,
) -> Result<Vec<String>, Rejection> {
    let push = facts.push.as_ref().filter(|push| !push.approvals.is_empty());
    let push = push.ok_or(Rejection::NotApproved)?;
    let claim = Claim::push(PatchToPush {
        job_id: &facts.job_id,
        patch_sha256: &push.patch_sha256,
        connection: &facts.connection,
        branch: facts.pushed_to.strip_prefix("refs/heads/").ok_or(Rejection::UnknownFormat)?,
    });
    let time = time.and_then(|seconds| Timestamp::from_second(seconds).ok());
    let time = time.unwrap_or_else(Timestamp::now);
    let mut names = Vec::new();
    for approval in &push.approvals {
        let approver = approvers.verify(&claim, &approval.signature, time);
        names.push(approver.map_err(Rejection::Approval)?.name);
    }
    Ok(names)
}
