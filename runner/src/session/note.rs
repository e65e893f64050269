//! What a session's commits say about it, and the note from which that is known after a crash.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use sandstep_audit::ChainHead;
use sandstep_checkout::Checkout;
use sandstep_protocol::{Egress, PullRequestFields};
use sandstep_provenance::StepFacts;
use sha2::{Digest, Sha256};

use super::state::Session;
use crate::admit::SessionWork;
use crate::delivery::mask_pull_request;
use crate::host_audit::mask_hosts;
use crate::lock::lock;
use crate::runner::Runner;
use crate::step::commit_plan::facts_of_job;
use crate::store::{CommitPlan, SessionNote};

/// The facts of the session so far. `audit_entry` must come after those of all its commands.
pub(super) fn facts(session: &Session, egress: Egress, audit_entry: &ChainHead) -> StepFacts {
    let egress = mask_hosts(egress, session.mask());
    facts_of_job(session.job.record(), &egress, &lock(&session.credentials_used), audit_entry)
}

/// The plan of a commit on top of `base`.
pub(super) fn plan(
    session: &Session,
    base: Option<&str>,
    message: Option<&str>,
    pull_request: Option<&PullRequestFields>,
) -> CommitPlan {
    let mask = session.mask();
    let id = session.job.id.to_string();
    CommitPlan {
        message: message.map_or_else(|| format!("auto: session {id}"), |text| mask.text(text)),
        key: Some(commit_key(&id, base)),
        request: None,
        pull_request: pull_request.map(|fields| mask_pull_request(fields, mask)),
        expected_sha: lock(&session.expected_sha).clone(),
        result_job: None,
    }
}

/// A session lands one commit on each base. So if a push was not confirmed, or a stored patch was pushed
/// meanwhile, the next commit finds that one, and goes on from there.
pub(super) fn commit_key(session_id: &str, base: Option<&str>) -> String {
    // A team's own keys start with the team's name, which is never empty.
    hex::encode(Sha256::digest(format!("\nsession {session_id} {}", base.unwrap_or_default())))
}

/// Stores the first note of a session that has a checkout.
pub(super) async fn write_first(
    runner: &Runner,
    session: &Session,
    work: &SessionWork,
    checkout: &Checkout,
    started: &ChainHead,
) -> io::Result<()> {
    let base = checkout.commit();
    let globs = work.selection.globs.as_ref();
    let note = SessionNote {
        version: SessionNote::VERSION,
        // A session that has no branch is named after its commit.
        branch: work.branch().map(ToString::to_string).or(base.clone()).unwrap_or_default(),
        paths: globs.map(|globs| globs.iter().map(|glob| glob.written().to_owned()).collect()),
        tracked_only: work.selection.tracked_only,
        facts: facts(session, Egress::default(), started),
        plan: plan(session, base.as_deref(), work.message.as_deref(), work.pull_request.as_ref()),
        first_commit: base,
        not_updated: BTreeSet::new(),
        being_updated: BTreeSet::new(),
        secrets_digest: session.admitted.secrets().digest(&session.job.id.to_string()),
    };
    note.write(&runner.artifacts).await?;
    *session.note.lock().await = Some(note);
    Ok(())
}

/// Makes `base` the commit that the session's changes are compared with, after a crash too.
pub(super) async fn move_on(
    runner: &Runner,
    session: &Session,
    base: &str,
    not_updated: &BTreeSet<String>,
) {
    begin_update(runner, session, base, not_updated, BTreeSet::new()).await;
}

/// Does what [`move_on`] does, before the files of `being_updated` are overwritten. If a crash leaves one
/// of them half written, that is then not taken for the session's work.
pub(super) async fn begin_update(
    runner: &Runner,
    session: &Session,
    base: &str,
    not_updated: &BTreeSet<String>,
    being_updated: BTreeSet<String>,
) {
    // The lock comes first, so that no refresh stores the new base without its paths.
    let mut stored = session.note.lock().await;
    session.job.set_base_sha(base);
    if let Some(expected) = lock(&session.expected_sha).as_mut() {
        base.clone_into(expected);
    }
    if let Some(note) = stored.as_mut() {
        note.not_updated = not_updated.clone();
        note.being_updated = being_updated;
        set_base(note, base);
        store(runner, session, note).await;
    }
}

/// Makes `note` that of a session whose last commit is `base`.
pub(super) fn set_base(note: &mut SessionNote, base: &str) {
    note.facts.base = Some(base.to_owned());
    note.plan.key = Some(commit_key(&note.facts.job_id, Some(base)));
    if let Some(expected) = &mut note.plan.expected_sha {
        base.clone_into(expected);
    }
}

/// Stores the note again, if the session has used another host or credential, or if the last try failed.
pub(super) async fn refresh(runner: &Runner, session: &Session, egress: Egress) {
    let mut stored = session.note.lock().await;
    let Some(note) = stored.as_mut() else { return };
    let entry = &note.facts.audit_entry;
    let facts = facts(session, egress, &ChainHead { seq: entry.seq, hash: entry.hash.clone() });
    if facts != note.facts || session.is_note_unstored.load(Relaxed) {
        note.facts = facts;
        store(runner, session, note).await;
    }
}

/// A rescue looks for the commits that came after an older note. But it would pass over edits to that note's
/// `being_updated`, so [`refresh`] tries again.
async fn store(runner: &Runner, session: &Session, note: &SessionNote) {
    let written = note.write(&runner.artifacts).await;
    session.is_note_unstored.store(written.is_err(), Relaxed);
    if let Err(error) = written {
        tracing::warn!(%error, "the session's note is out of date");
    }
}
