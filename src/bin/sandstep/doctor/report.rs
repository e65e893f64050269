//! The promises, and what was found out about each.

use serde::Serialize;

use crate::table::table;

/// The promises of `SECURITY.md` that depend on the host, from 1, each with its remedy.
const PROMISES: [(&str, &str); 6] = [
    (
        "A step is not root, has no capabilities and cannot gain any",
        "run the runner as root or as an ordinary user, with no uid 0 in image_users, on an engine \
         and a runtime that apply seccomp profiles",
    ),
    (
        "A step can write only to /workspace, /tmp and /dev/shm, and has no Docker socket",
        "use an engine and a runtime that add no mounts of their own; look for default-runtime \
         and plugins in daemon.json",
    ),
    (
        "The limits on memory, CPU, processes and time hold",
        "enable the memory, cpu and pids cgroup controllers on Linux 4.13 or later, with swap \
         accounting if the host has swap, and let the runner read the host's cgroup tree",
    ),
    (
        "A step has no network interface but loopback",
        "use an engine and a runtime that attach no network of their own; look for \
         default-runtime and plugins in daemon.json",
    ),
    (
        "With egress, only allowed names resolve and connect",
        "load the kernel's nf_tables, nft_chain_nat and nft_redir modules, and let the runner \
         reach loopback",
    ),
    (
        "Nothing outlives a step",
        "look in Docker's log for failed removals, and see that the runner may delete all that is \
         in its state directory",
    ),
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
    /// `found` has the checks of the first promises, in order. The rest were not reached.
    pub fn new(found: Vec<Vec<Check>>, network: Vec<Check>, problem: Option<String>) -> Self {
        let mut found = found.into_iter();
        let promises = PROMISES.into_iter().zip(1..).map(|((promise, remedy), number)| {
            let checks = found.next().unwrap_or_default();
            let status = checks.iter().map(|check| check.status).max();
            let status = status.unwrap_or(Status::NotChecked);
            let remedy = (status == Status::Failed).then_some(remedy);
            Promise { number, promise, status, checks, remedy }
        });
        let promises: Vec<Promise> = promises.collect();
        let statuses = promises.iter().map(|p| p.status).chain(network.iter().map(|c| c.status));
        let passed = problem.is_none() && statuses.max() != Some(Status::Failed);
        Self { passed, problem, promises, network, note: UNCHECKED_PROMISES_NOTE }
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
        format!("{}\n{}\n{}", table(rows.into_iter()), self.note, table(problem))
    }
}
