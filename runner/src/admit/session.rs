//! Admits a session, which may start where an earlier job was.
//!
//! That job gives only defaults. The session is admitted under the policy that is in force now, and so
//! gets no right that the team has lost since.

use std::sync::Arc;

use sandstep_policy::Policy;
use sandstep_protocol::{Job, JobKind, SessionRequest};

use super::decision::{Admission, admit_work};
use super::error::{AdmitError, invalid};
use super::fields::check_ref;
use super::work::{StartingPoint, Work};
use crate::peer::Peer;
use crate::store::{Artifacts, PatchNote};

/// `earlier` is the job that `fromJob` names, which `peer` may see.
pub async fn admit_session(
    policy: Arc<Policy>,
    peer: &Peer,
    mut request: SessionRequest,
    earlier: Option<Job>,
    artifacts: &Artifacts,
) -> Result<Admission, AdmitError> {
    let start = match earlier {
        Some(job) => Some(start_from(&policy, job, &mut request, artifacts).await?),
        None if request.with_patch.is_some() => Err(invalid("withPatch", "it needs \"fromJob\""))?,
        None => None,
    };
    for (field, value) in [("connection", &request.connection), ("image", &request.image)] {
        if value.is_empty() {
            return Err(invalid(field, "it is missing"));
        }
    }
    let git_ref = check_ref(&request.git_ref)?;
    let common = request.take_common();
    admit_work(policy, peer, common, Work::session(request, git_ref, start)?).await
}

/// Fills in what `request` leaves open.
async fn start_from(
    policy: &Policy,
    job: Job,
    request: &mut SessionRequest,
    artifacts: &Artifacts,
) -> Result<StartingPoint, AdmitError> {
    if job.finished_at.is_none() {
        return Err(invalid("fromJob", format!("job {} has not ended", job.id)));
    }
    if !request.connection.is_empty() && request.connection != job.connection {
        return Err(invalid("connection", format!("the job's is {:?}", job.connection)));
    }
    if request.git_ref.is_some() {
        return Err(invalid("ref", "give either it or \"fromJob\""));
    }
    let (_connection, team) = policy.connection(&job.connection)?;
    if team.name() != job.team {
        return Err(invalid("fromJob", "its connection has moved to another team"));
    }
    let wants_patch = job.patch_artifact_id.is_some() && request.with_patch != Some(false);
    if wants_patch && job.patch_sha256.is_none() {
        let problem =
            "an earlier release stored its patch; set \"withPatch\": false, and use `git apply`";
        return Err(invalid("fromJob", problem));
    }

    request.connection = job.connection;
    if request.image.is_empty() {
        request.image = job.image;
    }
    // What a container step checked out may be a tag, and a session with no branch records a commit.
    if job.kind == JobKind::Shell && job.branch != job.base_sha {
        request.branch = request.branch.take().or(job.branch);
    }
    request.memory = request.memory.take().or(job.memory);
    request.cpus = request.cpus.or(job.cpus);
    request.network = request.network.or(job.network);
    if request.secrets.is_empty() {
        request.secrets = job.secrets;
    }
    if request.credentials.is_empty() {
        request.credentials = job.credentials;
    }
    request.history = request.history.or(job.history);
    request.lfs = request.lfs.or(Some(job.lfs));
    request.submodules = request.submodules.or(Some(job.submodules.is_some()));
    let commit = job.committed_sha.filter(|_| !wants_patch).or(job.base_sha);
    // The commit need not be on any branch, so the session has the rules of a step with a `ref` too.
    request.git_ref = job.git_ref.map(|asked| commit.clone().unwrap_or(asked));
    let patch_note = PatchNote::read(artifacts, &job.id).await.ok().flatten();
    Ok(StartingPoint {
        patch_flaw: patch_note.and_then(|note| note.flaw).filter(|_| wants_patch),
        job_id: job.id,
        image_id: job.image_id,
        commit,
        patch_sha256: job.patch_sha256.filter(|_| wants_patch),
    })
}
