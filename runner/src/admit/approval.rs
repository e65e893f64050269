//! The signed approvals that a team with an `approvers_file` needs for every push.
//!
//! Admission asks here so that a request is refused before any work is done for it. The check that
//! decides is the one that `delivery` repeats just before it pushes. The file is read each time, so
//! a key that is removed from it stops counting at once.

use std::path::Path;

use jiff::Timestamp;
use sandstep_approval::{Approvers, Claim, ListError, PatchToPush, Refusal};
use sandstep_policy::{Team, quote_path};
use sandstep_protocol::VerifiedApproval;
use sandstep_state::blocking::run_blocking_io;

/// Why a push does not have the approval that it needs.
#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    #[error(
        "team {0:?} pushes only what an approver has signed; set \"push\": false (--no-push), and \
         then push the stored patch with \"approvals\" (`sandstep push JOB --sign KEY`)"
    )]
    PushAtOnce(String),
    #[error(
        "team {0:?} pushes only what an approver has signed; give \"approvals\" \
         (`sandstep push JOB --sign KEY`), or in a workflow answer a question that shows the patch \
         with `--approve --sign KEY`"
    )]
    Missing(String),
    #[error("approval {number} does not count for this patch on branch {branch:?}: {cause}")]
    Refused { number: usize, branch: String, cause: Refusal },
    #[error("the approvals by {0:?} and {1:?} are not by different people")]
    SamePerson(String, String),
    #[error("approvers_file {path}: {cause}")]
    List { path: String, cause: ListError },
}

/// Nobody can have approved changes that are pushed as soon as they are made.
pub fn check_may_push_at_once(team: &Team) -> Result<(), ApprovalError> {
    match team.approvers_file() {
        Some(_) => Err(ApprovalError::PushAtOnce(team.name().to_owned())),
        None => Ok(()),
    }
}

/// Checks that there is a signature, and that each is another approver's. For a team that has no
/// approvers, nothing is checked and none is returned.
pub async fn verify_approvals(
    team: &Team,
    patch: PatchToPush<'_>,
    signatures: &[String],
) -> Result<Vec<VerifiedApproval>, ApprovalError> {
    let Some(file) = team.approvers_file() else { return Ok(Vec::new()) };
    if signatures.is_empty() {
        return Err(ApprovalError::Missing(team.name().to_owned()));
    }
    let approvers = read_approvers(file).await?;
    let claim = Claim::push(patch);
    let mut verified: Vec<VerifiedApproval> = Vec::new();
    for (signature, number) in signatures.iter().zip(1..) {
        let refused = |cause| ApprovalError::Refused { number, branch: patch.branch.into(), cause };
        let signer = approvers.verify(&claim, signature, Timestamp::now()).map_err(refused)?;
        let mut earlier = verified.iter().map(|approval| &approval.approver);
        if let Some(same) = earlier.find(|name| approvers.may_be_one_person(name, &signer.name)) {
            return Err(ApprovalError::SamePerson(same.clone(), signer.name));
        }
        verified.push(VerifiedApproval {
            approver: signer.name,
            key: signer.key,
            signature: signer.signature,
        });
    }
    Ok(verified)
}

async fn read_approvers(file: &Path) -> Result<Approvers, ApprovalError> {
    let path = file.to_owned();
    let read = run_blocking_io(move || Approvers::read(&path)).await;
    read.map_err(|cause| ApprovalError::List { path: quote_path(file), cause })
}
