//! Admits the push of a stored patch, under the policy that is in force now.
//!
//! The step was admitted once, but its connection, its image or its caller may have lost their rights
//! since. The branch and the paths are checked later, as they are for any push.

use std::sync::Arc;

use jiff::Timestamp;
use sandstep_approval::PatchToPush;
use sandstep_checkout::{CheckoutRequest, Contents, RefLookup, Start};
use sandstep_policy::{AllowedImage, Branch, Connection, ImageRef, ImageRefusal, Policy, Team};
use sandstep_protocol::{Job, JobState, Phase, PullRequestFields, PushRequest};

use super::approval::verify_approvals;
use super::delivery::{
    check_approvals, check_approver, check_expected_sha, check_has_forge, check_message,
    check_pull_request,
};
use super::error::{AdmitError, PatchError, invalid};
use super::fields::{check_labels, mask_labels, parse_optional};
use super::services::{admit_images_again, without_commands};
use super::signing_key::read_signing_key;
use crate::peer::Peer;
use crate::secrets::Secrets;
use crate::store::{Artifact, Artifacts, LookupError, PatchNote, StoreError};

const SHA256_DIGITS: usize = 64;

/// A push that names the digest of its patch, and whose caller may act for the patch's team.
pub struct AdmittedPush {
    pub policy: Arc<Policy>,
    pub connection: Arc<Connection>,
    pub team: Arc<Team>,
    /// The images of the step that made the patch, and of its services.
    pub images: Vec<AllowedImage>,
    /// The job that stored the patch.
    pub step_job_id: String,
    pub patch_sha256: String,
    pub branch: Branch,
    /// These two replace what the step asked for. They are not masked yet.
    pub message: Option<String>,
    pub pull_request: Option<PullRequestFields>,
    /// Where the branch must be, in hex.
    pub expected_sha: Option<String>,
    pub confirm_push: bool,
    /// The checkout that the patch was made in, as a start for `branch`.
    pub checkout: CheckoutRequest,
    /// The step's secrets, as they are now.
    pub secrets: Secrets,
    _only_made_here: OnlyMadeHere,
}

/// No other file can name this type, so none can make an [`AdmittedPush`].
struct OnlyMadeHere;

/// A push that may become a job.
pub struct PushAdmission {
    /// The job's first record. Its `id`, `created_at` and `backend` are placeholders.
    pub record: Job,
    /// As with a step, a push that is refused only for the step's image still becomes a job.
    pub push: Result<AdmittedPush, ImageRefusal>,
}

/// Checks a request from `peer` to push the patch of `step`, a job that `peer` may see.
pub async fn admit_push(
    policy: Arc<Policy>,
    peer: &Peer,
    artifacts: &Artifacts,
    step: Job,
    request: PushRequest,
) -> Result<PushAdmission, AdmitError> {
    let patch_sha256 = check_digest(&request.patch_sha256)?;
    let message = check_message(request.message)?;
    let approver = check_approver(request.approver)?;
    check_approvals(&request.approvals)?;
    let expected_sha = check_expected_sha(request.expected_sha)?;
    let labels = check_labels(request.labels)?;
    let note = find_note(artifacts, &step, &patch_sha256).await?;
    let branch = request.branch.as_deref().or(step.branch.as_deref());
    let branch = parse_optional("branch", branch, Branch::parse)?;
    let branch = branch.ok_or_else(|| invalid("branch", "the job had none, so give one"))?;
    let is_steps_branch = step.branch.as_deref() == Some(branch.as_str());
    let expected_sha = expected_sha.or(note.plan.expected_sha.filter(|_| is_steps_branch));
    let pull_request = check_pull_request(request.pull_request, &branch)?;

    let (connection, team) = policy.connection(&step.connection)?;
    peer.may_act_for(team)?;
    if team.name() != step.team {
        return Err(PatchError::OtherTeam(step.id).into());
    }
    if pull_request.is_some() || note.plan.pull_request.is_some() {
        check_has_forge(connection)?;
    }
    let patch = PatchToPush {
        job_id: &step.id,
        patch_sha256: &patch_sha256,
        connection: &connection.name,
        branch: branch.as_str(),
    };
    let approvals = verify_approvals(team, patch, &request.approvals).await?;
    let signers = Vec::from_iter(approvals.iter().map(|approval| approval.approver.as_str()));
    let approver = if signers.is_empty() { approver } else { Some(signers.join(", ")) };
    read_signing_key(connection).await?;
    let mut secret_names = step.secrets.clone();
    secret_names.retain(|name| team.admit_secret(name).is_ok());
    let secrets = Secrets::read(team, secret_names).await?;
    let image = ImageRef::parse(&step.image).map_err(|problem| invalid("image", problem))?;
    let images = team.admit_image(&image).and_then(|image| {
        let mut images = admit_images_again(team, &step.services)?;
        images.push(image);
        Ok(images)
    });
    let checkout = CheckoutRequest {
        connection: connection.clone(),
        name: branch.clone(),
        lookup: RefLookup::BranchOrNew,
        start: Start::of_earlier_job(note.step.base, step.git_ref.is_some()),
        // A patch that changes a file of a submodule is never pushed, so those are not needed.
        contents: Contents { history: step.history, lfs: step.lfs, submodules: None },
    };

    let mask = secrets.mask();
    let record = Job {
        id: String::new(),
        created_at: Timestamp::UNIX_EPOCH,
        state: JobState::Queued,
        phase: Some(Phase::Queue),
        caller: peer.caller,
        policy_hash: policy.hash().to_owned(),
        branch: Some(branch.to_string()),
        labels: mask_labels(&labels, mask),
        push_of: Some(step.id.clone()),
        patch_sha256: Some(patch_sha256.clone()),
        approver: approver.map(|name| mask.text(&name)),
        approvals,
        command: None,
        services: without_commands(&step.services),
        push: Some(true),
        variables: Vec::new(),
        traceparent: None,
        cancelled_by: None,
        session: false,
        commit_of: None,
        from_job: None,
        secrets: Vec::new(),
        credentials: Vec::new(),
        cache: None,
        finished_at: None,
        artifact_id: None,
        patch_artifact_id: None,
        committed_sha: None,
        result: None,
        error: None,
        // The kind, the team, the connection, the image and the base commit are the step's.
        ..step.clone()
    };
    let push = images.map(|images| AdmittedPush {
        images,
        connection: connection.clone(),
        team: team.clone(),
        policy: policy.clone(),
        step_job_id: step.id,
        patch_sha256,
        branch,
        message,
        pull_request,
        expected_sha,
        confirm_push: request.confirm_push.unwrap_or(false),
        checkout,
        secrets,
        _only_made_here: OnlyMadeHere,
    });
    Ok(PushAdmission { record, push })
}

fn check_digest(text: &str) -> Result<String, AdmitError> {
    let digits = text.trim().to_ascii_lowercase();
    if digits.len() == SHA256_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(digits);
    }
    Err(invalid("patchSha256", format!("it must be {SHA256_DIGITS} hexadecimal digits")))
}

/// Returns the note of the step's patch, if that is the patch with `sha256` and can be pushed.
async fn find_note(
    artifacts: &Artifacts,
    step: &Job,
    sha256: &str,
) -> Result<PatchNote, PatchError> {
    let id = step.id.clone();
    if step.finished_at.is_none() {
        return Err(PatchError::NotEnded(id));
    }
    // This says whether the job never had a patch, or has lost it to retention.
    let artifact = Artifact::parse(&format!("{id}.patch"));
    artifacts.read(step, artifact.ok_or_else(|| LookupError::NoJob(id.clone()))?, None).await?;

    match PatchNote::read(artifacts, &id).await {
        Err(error) => Err(LookupError::from(StoreError::Io(error)).into()),
        Ok(None) => Err(PatchError::NoNote(id)),
        Ok(Some(note)) if note.sha256 != sha256 => Err(PatchError::OtherDigest(id)),
        Ok(Some(PatchNote { flaw: Some(flaw), .. })) => Err(PatchError::Flawed(id, flaw)),
        Ok(Some(note)) => Ok(note),
    }
}
