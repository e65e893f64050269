//! Asks the policy whether this caller may run this step.
//!
//! Every field is checked before the policy is asked, so a malformed request gets the same answer
//! under any policy. No secret is read until the caller is known to act for the team.

use std::mem;
use std::sync::Arc;

use jiff::Timestamp;
use sandstep_checkout::RefLookup;
use sandstep_policy::{AllowedImage, EgressRules, Grant, ImageRefusal, Policy, Team};
use sandstep_protocol::{
    CommonFields, ContainerRequest, Job, JobState, Network, Phase, ShellRequest,
};
use serde::Serialize;

use super::admitted::Admitted;
use super::approval::check_may_push_at_once;
use super::credentials;
use super::delivery::check_has_forge;
use super::error::{AdmitError, invalid};
use super::fields::{CheckedFields, check_ref, mask_labels, mask_variable_names};
use super::services::{admit_services, check_services};
use super::signing_key::read_signing_key;
use super::work::Work;
use crate::peer::Peer;
use crate::secrets::Secrets;

/// A request for either kind of step. It serialises exactly as the request inside it does.
#[derive(Serialize)]
#[serde(untagged)]
pub enum StepRequest {
    Shell(ShellRequest),
    Container(ContainerRequest),
}

impl StepRequest {
    /// Shows `read` the request without `commitKey` and `confirmPush`. They do not change the work,
    /// so a worker that has begun to send them can still join a job that it started before.
    pub fn without_push_guards<T>(&mut self, read: impl FnOnce(&Self) -> T) -> T {
        let Self::Shell(request) = self else { return read(self) };
        let commit_key = request.commit_key.take();
        let confirm_push = request.confirm_push.take();
        let result = read(self);
        if let Self::Shell(request) = self {
            request.commit_key = commit_key;
            request.confirm_push = confirm_push;
        }
        result
    }
}

/// A request that may become a job.
pub struct Admission {
    /// The job's first record, with the step's secrets masked. Its `id`, `created_at` and
    /// `backend` are placeholders until the job is created.
    pub record: Job,
    /// The step to run. A request that is refused only for its image still becomes a job, with a
    /// record and an outcome, but it has no step that could run.
    pub step: Result<Admitted, ImageRefusal>,
}

/// Checks a request from `peer` against `policy`, and reads the secrets that it names.
pub async fn admit(
    policy: Arc<Policy>,
    peer: &Peer,
    request: StepRequest,
) -> Result<Admission, AdmitError> {
    let (common, work) = match request {
        StepRequest::Shell(mut request) => {
            let git_ref = check_ref(&request.git_ref)?;
            (request.take_common(), Work::shell(request, git_ref)?)
        }
        StepRequest::Container(mut request) => {
            let git_ref = check_ref(&request.git_ref)?;
            (request.take_common(), Work::container(request, git_ref)?)
        }
    };
    admit_work(policy, peer, common, work).await
}

pub(super) async fn admit_work(
    policy: Arc<Policy>,
    peer: &Peer,
    mut common: CommonFields,
    work: Work,
) -> Result<Admission, AdmitError> {
    let services = check_services(mem::take(&mut common.services))?;
    let mut fields = CheckedFields::check(common)?;
    if let (Some(field), None) = (fields.first_about_the_checkout(), work.branch()) {
        return Err(invalid(field, "it needs a checkout"));
    }

    let (connection, team) = policy.connection(&fields.connection)?;
    peer.may_act_for(team)?;
    let memory = fields.memory.unwrap_or(team.default_memory());
    team.admit_memory(memory)?;
    let millicpus = team.admit_cpus(fields.millicpus)?;
    let timeout = team.admit_timeout(fields.timeout)?;
    let session = work.as_session();
    let session_times =
        session.map(|asked| team.admit_session(asked.idle_timeout, asked.lifetime)).transpose()?;
    let egress = admit_egress(team, fields.network, &work)?;
    let secrets = Secrets::read(team, fields.secret_names.clone()).await?;
    fields.credential_names = credentials::admit(team, &fields.credential_names).await?;
    let cache = match work.cache_name() {
        Some(name) => Some(team.admit_cache(name.clone())?),
        None => None,
    };
    if let (_message, Some(_pull_request)) = work.commit_fields() {
        check_has_forge(connection)?;
    }
    if matches!(&work, Work::Shell(work) if work.push) {
        check_may_push_at_once(team)?;
        read_signing_key(connection).await?;
    }
    let image = team.admit_image(&fields.image);

    let mask = secrets.mask();
    let (service_records, services) = admit_services(team, services, mask)?;
    let is_named_after_its_ref =
        fields.git_ref.is_some() && work.lookup() != RefLookup::BranchOrNew;
    let record = Job {
        id: String::new(),
        created_at: Timestamp::UNIX_EPOCH,
        kind: work.kind(),
        state: JobState::Queued,
        phase: Some(Phase::Queue),
        caller: peer.caller,
        policy_hash: policy.hash().to_owned(),
        team: team.name().to_owned(),
        connection: connection.name.clone(),
        image: fields.image_as_written.clone(),
        pinned_image: image.as_ref().ok().and_then(AllowedImage::pinned_name),
        secrets: secrets.names(),
        credentials: fields.credential_names.clone(),
        idempotency_key: None,
        command: work.command().map(|command| mask.text(command)),
        cache: cache.as_ref().map(|cache| cache.name().to_string()),
        branch: work.branch().filter(|_| !is_named_after_its_ref).map(ToString::to_string),
        git_ref: fields.git_ref.as_ref().map(ToString::to_string),
        history: fields.history,
        lfs: fields.lfs,
        submodules: fields.submodules.then(Vec::new),
        services: service_records,
        memory: Some(memory.to_string()),
        cpus: Some(f64::from(millicpus) / 1000.0),
        network: Some(if egress.is_some() { Network::Egress } else { Network::None }),
        push: work.pushes(),
        variables: mask_variable_names(&fields.env, mask),
        traceparent: None,
        cancelled_by: None,
        session: session.is_some(),
        commit_of: None,
        from_job: session.and_then(|work| Some(work.start.as_ref()?.job_id.clone())),
        labels: mask_labels(&fields.labels, mask),
        backend: None,
        image_id: None,
        image_digests: Vec::new(),
        base_sha: None,
        finished_at: None,
        artifact_id: None,
        patch_artifact_id: None,
        patch_sha256: None,
        push_of: None,
        approver: None,
        approvals: Vec::new(),
        committed_sha: None,
        result: None,
        error: None,
    };
    let step = image.and_then(|image| Ok((image, services?))).map(|(image, services)| Admitted {
        grant: Arc::new(Grant {
            images: services.iter().map(|it| it.image.clone()).chain([image.clone()]).collect(),
            secrets: secrets.names(),
            credentials: fields.credential_names.clone(),
            pushes: matches!(&work, Work::Shell(work) if work.push),
            ..Grant::new(connection, team)
        }),
        services,
        policy: policy.clone(),
        connection: connection.clone(),
        team: team.clone(),
        image,
        memory,
        millicpus,
        timeout,
        egress,
        secrets,
        cache,
        session_times,
        fields,
        work,
    });
    if let Ok(step) = &step {
        team.admit_total_memory(step.total_memory_bytes())?;
    }
    Ok(Admission { record, step })
}

/// The egress rules that the step gets, or `None` for no network.
fn admit_egress(
    team: &Team,
    requested: Option<Network>,
    work: &Work,
) -> Result<Option<Arc<EgressRules>>, AdmitError> {
    let team_rules = team.egress().cloned();
    match requested {
        Some(Network::None) => Ok(None),
        // A sidecar gets its team's egress by default, and still runs if the team has none.
        _ if work.sidecar().is_some() => Ok(team_rules),
        None => Ok(None),
        Some(Network::Egress) if team_rules.is_some() => Ok(team_rules),
        Some(Network::Egress) => Err(AdmitError::EgressNotAllowed { team: team.name().to_owned() }),
    }
}
