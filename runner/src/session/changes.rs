//! Finds a session's changes while it is frozen, and moves its checkout on after a commit.
//!
//! Only the end of the session may cancel this work: a sandbox that is dropped while it is frozen is lost.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use sandstep_checkout::{
    Advanced, Changes, Checkout, CheckoutError, CommitKey, FileUpdate, FileUpdates, NewFile,
    Selection,
};
use sandstep_sandbox::{CHECKOUT_DIRECTORY, FileError, Files, WORKSPACE};
use sandstep_state::blocking::run_blocking_io;
use tokio::io::AsyncReadExt;
use tokio::sync::MutexGuard;
use tokio::time::timeout;

use super::error::SessionError;
use super::note;
use super::state::{End, Repository, Session};
use crate::runner::Runner;
use crate::step::deliver::{Collected, collect, limits_for_keeping};
use crate::store::{Payload, StoreError};

const PIECE_BYTES: usize = 64 << 10;

/// The patch of the changes since the last commit, with the session's secrets masked.
pub async fn diff(runner: &Runner, session: &Session) -> Result<Payload, SessionError> {
    let _in_use = session.begin_use()?;
    let mut repository = lock_repository(session).await?;
    let collected = collect_selected(runner, session, &mut repository).await?;
    drop(repository);

    let changes = collected.map_err(|error| SessionError::Diff(error.to_string()))?;
    let draft = runner.artifacts.new_draft().await.map_err(StoreError::Io)?;
    let written = changes.write_patch(draft.path(), session.mask().matcher()).await;
    written.map_err(|error| StoreError::Io(io::Error::other(error)))?;
    Ok(run_blocking_io(move || Payload::open_blocking(draft.path()))
        .await
        .map_err(StoreError::Io)?)
}

pub(super) async fn lock_repository(
    session: &Session,
) -> Result<MutexGuard<'_, Repository>, SessionError> {
    Ok(session.repository.as_ref().ok_or(SessionError::NoCheckout)?.lock().await)
}

/// The changes since the last commit that the session's request selects.
pub(super) async fn collect_selected(
    runner: &Runner,
    session: &Session,
    repository: &mut Repository,
) -> Result<Collected, SessionError> {
    catch_up(runner, session, repository).await?;
    let collected = collect_frozen(session, &repository.checkout, selection_of(session)).await?;
    if let Ok(changes) = &collected
        && !repository.not_updated.is_empty()
    {
        // A path that no longer differs from the commit has been given the others' version.
        let changed = ChangedPaths::of(changes);
        repository.not_updated.retain(|path| changed.may_include(path));
        if let Some(base) = repository.checkout.commit() {
            note::move_on(runner, session, &base, &repository.not_updated).await;
        }
    }
    Ok(collected)
}

pub(super) fn selection_of(session: &Session) -> &Selection {
    static EVERYTHING: Selection =
        Selection { globs: None, tracked_only: false, except: BTreeSet::new() };
    session.admitted.work().as_session().map_or(&EVERYTHING, |work| &work.selection)
}

async fn collect_frozen(
    session: &Session,
    checkout: &Checkout,
    selection: &Selection,
) -> Result<Collected, SessionError> {
    let end_session = |error| {
        session.end(End::Sandbox(error));
        SessionError::Closed
    };
    let mut place = session.sandbox.lock().await;
    let sandbox = place.take().ok_or(SessionError::Closed)?;
    let frozen = sandbox.freeze().await.map_err(end_session)?;
    let limits = limits_for_keeping(session.admitted.policy());
    let collected = collect(checkout, &frozen.workspace(), limits, selection).await;
    *place = Some(frozen.resume().await.map_err(end_session)?);
    Ok(collected)
}

/// Moves the checkout on to the commit that was last pushed, if it is not there yet. After an error it
/// is where it was, and this can be tried again.
pub(super) async fn catch_up(
    runner: &Runner,
    session: &Session,
    repository: &mut Repository,
) -> Result<(), SessionError> {
    let limit = session.admitted.policy().limits().git_timeout;
    if repository.pushed.is_none() && repository.may_have_landed {
        // If the server is down, a diff must still work. A push would find that commit by itself.
        let found =
            timeout(limit, landed_commit(&repository.checkout, &session.job.id.to_string())).await;
        repository.pushed = found.ok().and_then(Result::ok).flatten();
    }
    let Some(commit) = repository.pushed.clone() else { return Ok(()) };
    let advanced = timeout(limit, repository.checkout.advance_to(&commit)).await;
    let Advanced { checkout, others_work, dot_git } =
        advanced.map_err(|_| SessionError::FetchTimedOut(limit.as_secs()))??;

    if !others_work.updates.is_empty() {
        let (writable, edited) =
            split_by_own_changes(session, &repository.checkout, &others_work).await;
        repository.not_updated.extend(edited.into_iter().map(path_of));
        let being_updated = writable.iter().copied().map(path_of).collect();
        note::begin_update(runner, session, &commit, &repository.not_updated, being_updated).await;
        repository.not_updated.extend(write_each(session, writable).await);
    }
    repository.checkout = checkout;
    repository.pushed = None;
    repository.may_have_landed = false;
    note::move_on(runner, session, &commit, &repository.not_updated).await;

    match async { write_all(session, &dot_git?).await }.await {
        Ok(()) => repository.checkout.note_dot_git_written(),
        Err(SessionError::Closed) => {}
        Err(error) => {
            let error = session.mask().text(&error.to_string());
            tracing::warn!(error, "the session's .git does not show its commit");
        }
    }
    Ok(())
}

/// The commit that the session's changes on top of `checkout` have become, if the branch has one.
pub(super) async fn landed_commit(
    checkout: &Checkout,
    session_id: &str,
) -> Result<Option<String>, CheckoutError> {
    let key = CommitKey::parse(&note::commit_key(session_id, checkout.commit().as_deref()));
    let Ok(key) = key else { return Ok(None) };
    Ok(checkout.commit_with_key(&key).await?.map(|commit| commit.sha))
}

/// Returns the updates that can be written, and then those that may meet a change of the session's own.
/// The latter is all of them if the sandbox has gone.
async fn split_by_own_changes<'a>(
    session: &Session,
    old_checkout: &Checkout,
    others_work: &'a FileUpdates,
) -> (Vec<&'a FileUpdate>, Vec<&'a FileUpdate>) {
    let own_changes = collect_frozen(session, old_checkout, &Selection::default()).await;
    let own_paths = own_changes.ok().and_then(Result::ok).map(|changes| ChangedPaths::of(&changes));
    let is_writable = |update: &&FileUpdate| {
        own_paths.as_ref().is_some_and(|own| !own.may_include(&path_of(update)))
    };
    others_work.updates.iter().partition(is_writable)
}

/// Returns the paths that could not be written.
async fn write_each(session: &Session, updates: Vec<&FileUpdate>) -> Vec<String> {
    let mut files = session.start_helper().await.ok().map(Files::new);
    let mut not_written = Vec::new();
    for update in updates {
        let Some(helper) = files.as_mut() else {
            not_written.push(path_of(update));
            continue;
        };
        if let Err(error) = write_one(helper, update).await {
            files.take_if(|_| error == FileError::Lost);
            not_written.push(path_of(update));
        }
    }
    not_written
}

pub(super) fn path_of(update: &FileUpdate) -> String {
    String::from_utf8_lossy(&update.path).into_owned()
}

/// The paths that a session has changed, whether they can be committed or not.
pub(super) struct ChangedPaths {
    known: BTreeSet<String>,
    has_others: bool,
}

impl ChangedPaths {
    pub fn of(changes: &Changes) -> Self {
        let refused = changes.refused_paths().cloned().unwrap_or_default();
        let has_others = refused.count > refused.named.len();
        let refused_paths = refused.named.into_iter().map(|(path, _reason)| path);
        Self { known: changes.paths().into_iter().chain(refused_paths).collect(), has_others }
    }

    /// A refused path may be a directory, so those above `path` count too. So may `path` itself be.
    pub fn may_include(&self, path: &str) -> bool {
        let inside = format!("{path}/");
        self.has_others
            || self
                .known
                .range(inside.clone()..)
                .next()
                .is_some_and(|next| next.starts_with(&inside))
            || Path::new(path)
                .ancestors()
                .any(|above| self.known.contains(&*above.to_string_lossy()))
    }
}

/// Has a helper write these files into the checkout. It stops at the first that fails.
pub(super) async fn write_all(session: &Session, all: &FileUpdates) -> Result<(), SessionError> {
    let mut files = Files::new(session.start_helper().await?);
    for update in &all.updates {
        write_one(&mut files, update).await.map_err(|cause| {
            let path = session.mask().text(&path_of(update));
            SessionError::File { path, cause }
        })?;
    }
    Ok(())
}

/// What is there goes first, so that nothing is written through a link.
async fn write_one(files: &mut Files, update: &FileUpdate) -> Result<(), FileError> {
    let path = [format!("{WORKSPACE}/{CHECKOUT_DIRECTORY}/").as_bytes(), &update.path].concat();
    files.remove(&path).await?;
    match &update.new {
        None => Ok(()),
        Some(NewFile::Directory) => files.make_directory(&path).await,
        Some(NewFile::Link(target)) => files.link(&path, target).await,
        Some(NewFile::Regular { source, executable }) => {
            // The helper is in the middle of a file if the runner's own copy fails.
            let unreadable = |_| FileError::Lost;
            let mut source = tokio::fs::File::open(source).await.map_err(unreadable)?;
            files.start_writing(&path, Some(*executable)).await?;
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            while source.read_buf(&mut piece).await.map_err(unreadable)? > 0 {
                files.write(&piece).await?;
                piece.clear();
            }
            files.finish_writing().await
        }
    }
}
