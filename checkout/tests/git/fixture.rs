//! A runner's git state, a remote, and the steps between them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sandstep_checkout::{
    Changes, Checkout, CheckoutError, CheckoutKind, CheckoutRequest, CollectError, CommitKey,
    CommitLimits, Contents, NewCommit, NotApproved, Owner, Prepared, PushError, Pushed, Reason,
    RefLookup, Repos, Selection, Settings, Start,
};
use sandstep_policy::{
    Author, Branch, Connection, Credentials, GitUrl, Network, Policy, PushRules, SecretMatcher,
    Team,
};
use sandstep_sandbox::StoppedWorkspace;
use sandstep_testkit::git::{GitDaemon, Remote, git, git_command};
use sandstep_testkit::wait_for;
use tempfile::TempDir;

use crate::KIND;
use crate::mount::{MountedOverlay, enter_own_mount_namespace};

/// Only a policy can make a [`GitUrl`].
pub fn git_url(text: &str) -> GitUrl {
    let policy = format!("version = 1\n[connections.site]\nteam = 'web'\nurl = {text:?}");
    let policy = Policy::parse(&policy, Path::new("/")).unwrap();
    policy.connection("site").unwrap().0.url.clone()
}

pub fn connection(url: &str) -> Connection {
    Connection {
        name: "site".into(),
        team: "web".into(),
        url: git_url(url),
        base_branch: None,
        credentials: Credentials::None,
        ca_file: None,
        network: Network::default(),
        author: Author::default(),
        push_rules: PushRules::default(),
        signing_key_file: None,
        isolate_history: false,
        lfs_hosts: Vec::new(),
        forge: None,
    }
}

pub fn no_spares() -> Settings {
    Settings { spares: 0, ..Settings::default() }
}

/// A remote with two files, served by `git daemon`, and a runner connected to it.
pub fn site() -> (Remote, GitDaemon, Runner) {
    site_with(&[("a.txt", "one\n"), ("dir/b.txt", "two\n")])
}

pub fn site_with(files: &[(&str, &str)]) -> (Remote, GitDaemon, Runner) {
    let remote = Remote::with_files(files);
    let daemon = GitDaemon::serve(&remote);
    let runner = Runner::new(connection(&daemon.url()));
    (remote, daemon, runner)
}

pub struct Runner {
    pub repos: Repos,
    pub connection: Arc<Connection>,
    steps: AtomicUsize,
    dir: TempDir,
}

impl Runner {
    pub fn new(connection: Connection) -> Self {
        Self::with(connection, no_spares())
    }

    pub fn with(connection: Connection, settings: Settings) -> Self {
        if KIND == CheckoutKind::Overlay {
            enter_own_mount_namespace();
        }
        let dir = tempfile::tempdir().unwrap();
        let repos = Repos::open(&dir.path().join("state"), settings).unwrap();
        Self { repos, connection: Arc::new(connection), steps: AtomicUsize::new(0), dir }
    }

    /// Another runner on the same connection, which shares nothing with this one.
    pub fn other(&self) -> Self {
        Self::new((*self.connection).clone())
    }

    pub fn state(&self) -> PathBuf {
        self.dir.path().join("state")
    }

    /// What is in a directory of the state directory, sorted.
    pub fn list(&self, dir: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state().join(dir)).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }

    /// How many spare checkouts are written, or lack only their last few files.
    pub fn spares(&self) -> usize {
        self.list("scratch").iter().filter(|dir| dir.join(".git/packed-refs").exists()).count()
    }

    pub fn wait_for_spares(&self, count: usize) {
        wait_for(|| match self.spares() {
            ready if ready == count => Ok(()),
            ready => Err(format!("{ready} spare checkouts")),
        });
    }

    async fn prepare(&self, branch: &str, owner: Option<Owner>) -> Result<Prepared, CheckoutError> {
        self.repos.prepare(&self.request(branch, Start::Tip), KIND, owner).await
    }

    fn request(&self, branch: &str, start: Start) -> CheckoutRequest {
        CheckoutRequest {
            connection: self.connection.clone(),
            name: Branch::parse(branch).unwrap(),
            lookup: RefLookup::BranchOrNew,
            start,
            contents: Contents::default(),
        }
    }

    /// The commit that was pushed to `branch` under `key`, if there is one.
    pub async fn earlier_commit(&self, branch: &str, key: &str) -> Option<Pushed> {
        let prepared = self.prepare(branch, None).await.unwrap();
        prepared.earlier_commit(&CommitKey::parse(key).unwrap()).await.unwrap()
    }

    pub async fn try_step(&self, branch: &str) -> Result<Step, CheckoutError> {
        self.try_step_as(branch, None).await
    }

    pub async fn try_step_as(
        &self,
        branch: &str,
        owner: Option<Owner>,
    ) -> Result<Step, CheckoutError> {
        let name = format!("step-{}", self.steps.fetch_add(1, Ordering::Relaxed));
        let own_dir = self.dir.path().join(name);
        let checkout = self.prepare(branch, owner).await?.move_to(&own_dir).await?;
        let mount = |lower| MountedOverlay::new(&self.state().join("layers"), lower, &own_dir);
        let mounted = checkout.lower_layers().map(mount);
        let dir = mounted.as_ref().map_or(&own_dir, |mounted| &mounted.dir).clone();
        Ok(Step { mounted, checkout, dir, own_dir })
    }

    pub async fn step(&self, branch: &str) -> Step {
        self.try_step(branch).await.unwrap()
    }

    /// Why `main` cannot be checked out.
    pub async fn failure(&self) -> CheckoutError {
        self.try_step("main").await.err().expect("a failure")
    }

    /// What `script` changes in a new checkout of `branch`.
    pub async fn run(&self, branch: &str, script: &str) -> Changes {
        self.step(branch).await.sh(script).changes().await
    }

    /// Writes the changes of `step` as a patch.
    pub async fn store(&self, step: &Step) -> StoredPatch {
        let file = tempfile::NamedTempFile::new().unwrap();
        let written =
            step.changes().await.write_patch(file.path(), &SecretMatcher::default()).await;
        let sha256 = written.unwrap().sha256;
        StoredPatch { file: file.reopen().unwrap(), sha256, base: step.checkout.commit() }
    }

    pub async fn restore(
        &self,
        branch: &str,
        patch: StoredPatch,
    ) -> Result<Changes, CheckoutError> {
        let StoredPatch { file, sha256, base } = patch;
        let request = self.request(branch, Start::Commit(base));
        self.repos.restore(request, sandstep_checkout::StoredPatch { file, sha256 }).await
    }

    pub async fn push(&self, branch: &str, script: &str) -> Pushed {
        self.run(branch, script).await.push("A step").await.unwrap()
    }
}

/// A patch, and the commit that it was made on.
pub struct StoredPatch {
    pub file: fs::File,
    pub sha256: String,
    pub base: Option<String>,
}

pub struct Step {
    mounted: Option<MountedOverlay>,
    pub checkout: Checkout,
    /// Where the step sees its files.
    pub dir: PathBuf,
    /// Where what it writes ends up: `dir`, or the upper directory of its overlay.
    pub own_dir: PathBuf,
}

impl Step {
    #[track_caller]
    pub fn sh(&self, script: &str) -> &Self {
        sh(&self.dir, script);
        self
    }

    pub fn git(&self, args: &[&str]) -> String {
        git(&self.dir, args)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.dir.join(path)).unwrap()
    }

    pub async fn changes(&self) -> Changes {
        self.try_changes(CommitLimits::default()).await.unwrap()
    }

    pub async fn try_changes(&self, limits: CommitLimits) -> Result<Changes, CollectError> {
        self.try_selected(limits, &Selection::default()).await
    }

    /// These tests have no sandbox. Their scripts have ended by the time that this is called.
    pub async fn try_selected(
        &self,
        limits: CommitLimits,
        selection: &Selection,
    ) -> Result<Changes, CollectError> {
        let mut workspace = StoppedWorkspace::without_a_sandbox(self.dir.parent().unwrap());
        if let Some(mounted) = &self.mounted {
            workspace = workspace.with_overlay(&mounted.overlay);
        }
        self.checkout.changes(&workspace, limits, selection).await
    }

    /// The tree that git itself makes of these files.
    pub fn tree_by_git(&self) -> String {
        self.git(&["add", "-A"]);
        self.git(&["write-tree"])
    }
}

/// The team `web`, with these lines as its part of the policy.
pub fn team(rules: &str) -> Arc<Team> {
    let policy = Policy::parse(&format!("version = 1\n[teams.web]\n{rules}"), Path::new("/"));
    policy.unwrap().team("web").unwrap().clone()
}

/// Short ways to use changes, for a team that has no rules.
pub trait ChangesExt {
    /// Why the changes are not approved, when there are no secrets.
    async fn objection(&self) -> Option<NotApproved>;
    /// The first path to which the step added one of `secrets`.
    async fn path_with_secret(&self, secrets: &SecretMatcher) -> Option<String>;
    async fn push(&self, message: &str) -> Result<Pushed, PushError>;
    async fn push_once(&self, message: &str, key: &str) -> Result<Pushed, PushError>;
}

impl ChangesExt for Changes {
    async fn objection(&self) -> Option<NotApproved> {
        self.approve(&team(""), &SecretMatcher::default()).await.err()
    }

    async fn path_with_secret(&self, secrets: &SecretMatcher) -> Option<String> {
        match self.approve(&team(""), secrets).await {
            Ok(_) => None,
            Err(NotApproved::Secret(path)) => Some(path),
            Err(other) => panic!("{other}"),
        }
    }

    async fn push(&self, message: &str) -> Result<Pushed, PushError> {
        let approved = self.approve(&team(""), &SecretMatcher::default()).await.unwrap();
        approved.push(&NewCommit { text: message.into(), ..NewCommit::default() }).await
    }

    async fn push_once(&self, message: &str, key: &str) -> Result<Pushed, PushError> {
        let approved = self.approve(&team(""), &SecretMatcher::default()).await.unwrap();
        let key = Some(CommitKey::parse(key).unwrap());
        approved.push(&NewCommit { text: message.into(), key, ..NewCommit::default() }).await
    }
}

/// Runs `script` in `dir`, where `git` reads none of the host's configuration.
#[track_caller]
pub fn sh(dir: &Path, script: &str) {
    let git = git_command(dir);
    let variables = git.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut command = Command::new("sh");
    let output = command.args(["-ec", script]).current_dir(dir).env_clear().envs(variables);
    let output = output.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

pub fn refused(changes: &Changes) -> Vec<(&str, Reason)> {
    let paths = changes.refused_paths().map_or(&[][..], |refusal| &refusal.named);
    paths.iter().map(|(path, reason)| (path.as_str(), reason.clone())).collect()
}

pub fn commits(remote: &Remote, branch: &str) -> usize {
    remote.git(&["rev-list", "--count", branch]).parse().unwrap()
}

pub fn tree(remote: &Remote, revision: &str) -> String {
    remote.git(&["rev-parse", &format!("{revision}^{{tree}}")])
}
