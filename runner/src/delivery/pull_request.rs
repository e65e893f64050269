//! The phase after a push: the branch gets its pull request.

use sandstep_checkout::Checkout;
use sandstep_protocol::{PullRequest, PullRequestFields};
use tokio::time::timeout;

use super::consent::check_still_wanted;
use super::destination::Destination;
use super::error::PullRequestFailure;
use crate::secrets::Mask;

/// It holds `None` if none was asked for, or if the branch has nothing to merge.
pub type PullRequestOutcome = Result<Option<PullRequest>, PullRequestFailure>;

/// Opens or updates the pull request of a branch that exists. `fields` must be masked.
pub async fn open_pull_request(
    to: Destination<'_>,
    fields: Option<&PullRequestFields>,
) -> PullRequestOutcome {
    let Some(fields) = fields else { return Ok(None) };
    if let Some(cause) = to.job.push_ban() {
        return Err(PullRequestFailure::Banned(cause));
    }
    // A job that pushed nothing has not met these rules yet, and must not get at other branches.
    to.team.admit_push(to.branch)?;
    to.connection.admit_push(to.branch)?;

    // A forge can take long. After a crash in that time, the record still shows the commit.
    if let Err(error) = to.runner.records.note_progress(to.job.record()).await {
        tracing::warn!(%error, "the job's commit is not recorded yet");
    }
    let repos = &to.runner.repos;
    let opening = repos.open_or_update_pull_request(to.connection, to.branch, fields.clone());
    match timeout(to.git_timeout(), opening).await {
        Ok(Ok(pull_request)) => Ok(Some(pull_request)),
        Ok(Err(error)) if error.is_nothing_to_merge() => Ok(None),
        Ok(Err(error)) => Err(error.into()),
        Err(_elapsed) => Err(PullRequestFailure::TimedOut(to.git_timeout())),
    }
}

/// Does the same for a job that has made no push, and so has not been confirmed yet.
pub async fn open_pull_request_without_push(
    to: Destination<'_>,
    fields: Option<&PullRequestFields>,
) -> PullRequestOutcome {
    if fields.is_some() {
        check_still_wanted(to.job).await.map_err(PullRequestFailure::Unwanted)?;
    }
    open_pull_request(to, fields).await
}

/// Does the same for a step that changed nothing in `checkout`.
///
/// No push has shown that the forge lets the runner write to the branch. So the branch must be the
/// runner's own, or a caller could rewrite, retarget and label a person's pull request.
pub async fn open_pull_request_without_commit(
    to: Destination<'_>,
    fields: Option<&PullRequestFields>,
    checkout: &Checkout,
) -> PullRequestOutcome {
    if fields.is_none() {
        return Ok(None);
    }
    match checkout.is_own_branch().await? {
        None => Ok(None),
        Some(false) => Err(PullRequestFailure::NotOurBranch),
        Some(true) => open_pull_request_without_push(to, fields).await,
    }
}

pub fn mask_pull_request(fields: &PullRequestFields, mask: &Mask) -> PullRequestFields {
    PullRequestFields {
        title: mask.text(&fields.title),
        body: fields.body.as_deref().map(|body| mask.text(body)),
        labels: fields.labels.iter().map(|label| mask.text(label)).collect(),
        ..fields.clone()
    }
}
