//! Checks that the probes' containers and directories are removed.
//!
//! One sandbox is first looked for while it runs. If it cannot be found even then, its absence later
//! proves nothing, and the check is reported as not made.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::backend::Backend;
use super::report::Check;
use super::steps::{Facts, Steps};
use super::{DoctorError, docker};

/// The runner answers first and removes afterwards.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

const CGROUP_TREE: &str = "/sys/fs/cgroup";

const LINGERING_SCRIPT: &str =
    "sh -c 'kill -STOP $$' & : >/workspace/left; echo 'ready now'; kill -STOP $$";

#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// Where the Docker backend has its containers.
    Engine,
    /// Where the native backend has them. A cgroup cannot be removed while it holds a process.
    Cgroups(&'a Path),
    StateDir(Option<&'a Path>),
}

impl Location<'_> {
    /// How many of these sandboxes it still has.
    async fn count(self, ids: &[String]) -> Result<usize, String> {
        let present: Vec<bool> = match self {
            Self::Engine => {
                let list = ["ps", "--all", "--filter", "name=sandstep-", "--format", "{{.Names}}"];
                let names = docker::run(&list, Stdio::null()).await.map_err(|e| e.to_string())?;
                ids.iter().map(|id| names.contains(id)).collect()
            }
            Self::Cgroups(tree) => {
                let cgroups = directories_below(tree);
                ids.iter().map(|id| cgroups.iter().any(|path| path.ends_with(id))).collect()
            }
            Self::StateDir(None) => return Err("give the runner's --state-dir".into()),
            Self::StateDir(Some(state)) => {
                let exists = ids.iter().map(|id| state.join("sandboxes").join(id).try_exists());
                exists.collect::<Result<_, _>>().map_err(|e| format!("{}: {e}", state.display()))?
            }
        };
        Ok(present.into_iter().filter(|present| *present).count())
    }

    /// Whether all of these sandboxes are gone by `deadline`. `before` is an earlier count of one.
    pub async fn wait_until_gone(
        self,
        ids: &[String],
        before: Result<usize, String>,
        deadline: Instant,
    ) -> Check {
        let what = match self {
            Self::Engine => "containers",
            Self::Cgroups(_) => "cgroups",
            Self::StateDir(_) => "directories",
        };
        let mut left = match before {
            Ok(0) => Err("that of a running step could not be found".to_owned()),
            other => other,
        };
        while matches!(left, Ok(1..)) && Instant::now() < deadline {
            sleep(POLL).await;
            left = self.count(ids).await;
        }
        match left {
            Ok(left) => Check::that(left == 0, format!("{what} left: {left} of {}", ids.len())),
            Err(why) => Check::not_made(format!("{what}: {why}")),
        }
    }
}

/// `top` and all of the directories below it that can be read. It follows no link.
fn directories_below(top: &Path) -> Vec<PathBuf> {
    let mut found = vec![top.to_owned()];
    let mut listed = 0;
    while let Some(parent) = found.get(listed) {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(children.map(|child| child.path()));
        listed += 1;
    }
    found
}

pub async fn check(
    steps: &mut Steps<'_>,
    backend: Backend,
    state: Option<&Path>,
) -> Result<Vec<Check>, DoctorError> {
    let containers = match backend {
        Backend::Docker => Location::Engine,
        Backend::Native => Location::Cgroups(Path::new(CGROUP_TREE)),
    };
    let state = Location::StateDir(state);
    let client = steps.client;
    let request = steps.request(LINGERING_SCRIPT);
    let live = watch::Sender::default();
    let mut during = None;
    let look = async {
        let mut updates = live.subscribe();
        let ready = updates.wait_for(|facts: &Facts| facts.last("ready").is_some()).await;
        let facts = ready.map(|facts| facts.clone()).unwrap_or_default();
        let id = Vec::from_iter(facts.sandbox().map(String::from));
        during = Some((containers.count(&id).await, state.count(&id).await));
        // If this fails, the step's time limit ends it.
        let _ = client.cancel(facts.last("job").unwrap_or_default()).await;
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = steps.follow(request, &live) => ended?,
        ended = look => ended,
    };
    let Some((container, directory)) = during else {
        ended.finished()?;
        return Ok(vec![Check::not_made("the probe ended before it could be looked at")]);
    };
    Ok(vec![
        containers
            .wait_until_gone(&steps.sandboxes, container, Instant::now() + REMOVAL_TIMEOUT)
            .await,
        state.wait_until_gone(&steps.sandboxes, directory, Instant::now() + REMOVAL_TIMEOUT).await,
    ])
}
