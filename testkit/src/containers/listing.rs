//! All that one runner has on its backend.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::cgroups;
use super::container::Container;
use crate::wait::poll;
use crate::{Backend, docker};

/// The containers of the runner with one id, including those of its earlier processes.
pub struct Containers {
    backend: Backend,
    runner_id: String,
}

impl Containers {
    /// Asks nothing yet.
    pub fn of_runner(backend: Backend, runner_id: &str) -> Self {
        Self { backend, runner_id: runner_id.to_owned() }
    }

    /// The containers, running or not. On the native backend, one exists while it has any cgroup.
    pub fn list(&self) -> Vec<Container> {
        let container = |id: &str, sandbox_id: &str| Container {
            id: id.to_owned(),
            sandbox_id: sandbox_id.to_owned(),
            backend: self.backend,
        };
        match self.backend {
            Backend::Native => self.sandbox_cgroups().iter().map(|id| container(id, id)).collect(),
            Backend::Docker => {
                let filter = self.docker_filter();
                let format = "--format={{.ID}} {{.Names}}";
                let rows = docker::list(&["ps", "--all", "--no-trunc", &filter, format]);
                let rows = rows.iter().filter_map(|row| row.split_once(' '));
                rows.map(|(id, name)| container(id, name.trim_start_matches("sandstep-"))).collect()
            }
        }
    }

    /// The containers in which any process is left.
    pub fn running(&self) -> Vec<Container> {
        let mut containers = self.list();
        containers.retain(|container| !container.processes().is_empty());
        containers
    }

    /// What the backend keeps for all of the containers: Docker's volumes, or their parent cgroups.
    pub fn shared_objects(&self) -> Vec<String> {
        match self.backend {
            Backend::Docker => docker::list(&["volume", "ls", "--quiet", &self.docker_filter()]),
            Backend::Native => {
                self.parent_cgroups().iter().map(|path| path.display().to_string()).collect()
            }
        }
    }

    /// Makes a container that belongs to no sandbox and runs nothing, as a crash can leave one.
    pub fn add_stray(&self, image: &str) -> Container {
        let sandbox_id = hex::encode(self.runner_id.bytes().take(16).collect::<Vec<_>>());
        let id = match self.backend {
            Backend::Docker => {
                let name = format!("--name=sandstep-{sandbox_id}");
                let label = format!("--label={}", self.docker_label());
                docker::run(&["create", "--network=none", &name, &label, image, "true"])
            }
            Backend::Native => {
                for parent in self.parent_cgroups() {
                    fs::create_dir(parent.join(&sandbox_id)).expect("make a cgroup");
                }
                sandbox_id.clone()
            }
        };
        Container { id, sandbox_id, backend: self.backend }
    }

    /// Removes the container that [`Self::add_stray`] made.
    pub fn remove_stray(&self, stray: &Container) {
        match self.backend {
            Backend::Docker => drop(docker::run(&["rm", &stray.id])),
            Backend::Native => cgroups::try_to_remove(&cgroups::named(&stray.id)),
        }
    }

    /// Cleans up after a runner that could not. It may run during a panic, so it ignores failures.
    pub fn remove_all(&self) {
        match self.backend {
            Backend::Docker => self.remove_from_docker(),
            Backend::Native => drop(poll(|| {
                cgroups::try_to_remove(&self.parent_cgroups());
                self.parent_cgroups().is_empty().then_some(()).ok_or(String::new())
            })),
        }
    }

    fn remove_from_docker(&self) {
        let docker = |args: &[&str]| Command::new("docker").args(args).output();
        for (kind, quiet) in [("container", "-aq"), ("volume", "-q")] {
            let Ok(listing) = docker(&[kind, "ls", quiet, &self.docker_filter()]) else { return };
            for name in String::from_utf8_lossy(&listing.stdout).lines() {
                let _ = docker(&[kind, "rm", "--force", name]);
            }
        }
    }

    fn parent_cgroups(&self) -> Vec<PathBuf> {
        let name = format!("sandstep-{}", self.runner_id);
        let mut parents = cgroups::named(&name);
        parents.retain(|cgroup| cgroup.ends_with(&name));
        parents
    }

    /// The names of the cgroups that are below the runner's, in any hierarchy.
    fn sandbox_cgroups(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for parent in self.parent_cgroups() {
            let children = cgroups::tree(&parent).filter(|cgroup| *cgroup != parent);
            names.extend(children.map(|cgroup| cgroups::name_of(&cgroup)));
        }
        names
    }

    fn docker_label(&self) -> String {
        format!("dev.sandstep.runner={}", self.runner_id)
    }

    fn docker_filter(&self) -> String {
        format!("--filter=label={}", self.docker_label())
    }
}
