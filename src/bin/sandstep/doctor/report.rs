//! The promises, and what was found out about each.

use serde::Serialize;

use super::backend::{Backend, Chosen};
use crate::table::{table, wire_name};

/// A promise, and what to do on each backend if it fails.
struct Wording {
    promise: &'static str,
    native_remedy: &'static str,
    docker_remedy: &'static str,
}

const EGRESS_REMEDY: &str = "load the kernel's nf_tables, nft_chain_nat and nft_redir modules, and \
    let the runner reach loopback";

/// The promises of `SECURITY.md` that depend on the host, from 1.
const PROMISES: [Wording; 6] = [
    Wording {
        promise: "A step is not root, has no capabilities and cannot gain any",
        native_remedy: "run the runner as root or as an ordinary user, with no uid 0 in \
            image_users, on a kernel that has seccomp filters",
        docker_remedy: "run the runner as root or as an ordinary user, with no uid 0 in \
            image_users, on an engine and a runtime that apply seccomp profiles",
    },
    Wording {
        promise: "A step can write only to /workspace, /tmp and /dev/shm, and has no Docker socket",
        native_remedy: "look for a program on this host that adds mounts to other processes' \
            namespaces; if there is none, report this as a fault in Sandstep",
        docker_remedy: "use an engine and a runtime that add no mounts of their own; look for \
            default-runtime and plugins in daemon.json",
    },
    Wording {
        promise: "The limits on memory, CPU, processes and time hold",
        native_remedy: "enable the memory, cpu and pids cgroup controllers, with swap accounting \
            if the host has swap, and delegate them to the runner's cgroup",
        docker_remedy: "enable the memory, cpu and pids cgroup controllers on Linux 4.13 or later, \
            with swap accounting if the host has swap, and let the runner read the host's cgroup \
            tree",
    },
    Wording {
        promise: "A step has no network interface but loopback",
        native_remedy: "look for a program or a kernel module on this host that brings up an \
            interface in each new network namespace",
        docker_remedy: "use an engine and a runtime that attach no network of their own; look for \
            default-runtime and plugins in daemon.json",
    },
    Wording {
        promise: "With egress, only allowed names resolve and connect",
        native_remedy: EGRESS_REMEDY,
        docker_remedy: EGRESS_REMEDY,
    },
    Wording {
        promise: "Nothing outlives a step",
        native_remedy: "look in the runner's log for failed removals, and see that the runner may \
            delete its cgroups and all that is in its state directory",
        docker_remedy: "look in Docker's log for failed removals, and see that the runner may \
            delete all that is in its state directory",
    },
];

const UNCHECKED_PROMISES_NOTE: &str = "Promises 7 and up (images, git, secrets, callers, the audit log) are the \
                     runner's own logic. They do not depend on the host, and were not checked.";

/// From best to worst: a promise is as good as its worst check.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Held,
    NotChecked,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    pub status: Status,
    /// What was seen.
    pub detail: String,
}

impl Check {
    pub fn that(holds: bool, detail: impl Into<String>) -> Self {
        Self { status: if holds { Status::Held } else { Status::Failed }, detail: detail.into() }
    }

    pub fn not_made(why: impl Into<String>) -> Self {
        Self { status: Status::NotChecked, detail: why.into() }
    }
}

/// What an examination has found so far.
#[derive(Default)]
pub struct Findings {
    pub chosen: Option<Chosen>,
    /// The checks of the first promises, in order. The rest were not reached.
    pub checks: Vec<Vec<Check>>,
}

#[derive(Serialize)]
struct Promise {
    number: usize,
    promise: &'static str,
    status: Status,
    checks: Vec<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Report {
    pub passed: bool,
    /// The backend that was checked. There is none if no runner answered.
    #[serde(flatten)]
    chosen: Option<Chosen>,
    /// Why the examination could not be finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    promises: Vec<Promise>,
    /// The proxy and the authorities of the policy, if one was given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    network: Vec<Check>,
    note: &'static str,
}

impl Report {
    pub fn new(found: Findings, network: Vec<Check>, problem: Option<String>) -> Self {
        let chosen = found.chosen;
        let mut found = found.checks.into_iter();
        let promises = PROMISES.into_iter().zip(1..).map(|(wording, number)| {
            let checks = found.next().unwrap_or_default();
            let status = checks.iter().map(|check| check.status).max();
            let status = status.unwrap_or(Status::NotChecked);
            let failed_on = chosen.as_ref().filter(|_| status == Status::Failed);
            let remedy = failed_on.map(|chosen| match chosen.backend {
                Backend::Native => wording.native_remedy,
                Backend::Docker => wording.docker_remedy,
            });
            Promise { number, promise: wording.promise, status, checks, remedy }
        });
        let promises: Vec<Promise> = promises.collect();
        let statuses = promises.iter().map(|p| p.status).chain(network.iter().map(|c| c.status));
        let passed = problem.is_none() && statuses.max() != Some(Status::Failed);
        Self { passed, chosen, problem, promises, network, note: UNCHECKED_PROMISES_NOTE }
    }

    pub fn table(&self) -> String {
        let word = |status| match status {
            Status::Held => "held",
            Status::NotChecked => "not checked",
            Status::Failed => "FAILED",
        };
        let mut rows: Vec<[String; 3]> = Vec::new();
        let indented = |line: String| [String::new(), String::new(), line];
        for promise in &self.promises {
            rows.push([
                promise.number.to_string(),
                word(promise.status).into(),
                promise.promise.into(),
            ]);
            for check in &promise.checks {
                rows.push(indented(match check.status {
                    Status::Held => format!("- {}", check.detail),
                    other => format!("- {}: {}", word(other), check.detail),
                }));
            }
            if let Some(remedy) = promise.remedy {
                rows.push(indented(format!("Remedy: {remedy}")));
            }
        }
        for check in &self.network {
            rows.push(["net".into(), word(check.status).into(), check.detail.clone()]);
        }
        let problem = self.problem.iter().map(|why| [format!("Could not finish: {why}")]);
        format!("{}{}\n{}\n{}", self.heading(), table(rows.into_iter()), self.note, table(problem))
    }

    fn heading(&self) -> String {
        let Some(chosen) = &self.chosen else { return String::new() };
        let lines = [
            ("Backend:", Some(wire_name(chosen.backend))),
            ("Chosen because:", chosen.backend_reason.clone()),
            ("Disk limit:", Some(chosen.disk_limit.clone())),
            ("Chosen because:", chosen.disk_limit_reason.clone()),
        ];
        let rows = lines.into_iter().filter_map(|(label, text)| Some([label.to_owned(), text?]));
        table(rows) + "\n"
    }
}
