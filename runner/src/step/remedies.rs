//! The limits that a failed step ran into, each with what to do about it.
//!
//! The kernel counts OOM kills and refused forks. It keeps no count of refused writes, and programs
//! tidy up as they fail, so for those the step's own words are the evidence, and the text says so.
//! Nothing but the explanation depends on them.

use nix::sys::signal::Signal;
use sandstep_policy::{Wording, format_size, quote};
use sandstep_sandbox::{End, Exit, SHM_BYTES, TMP_BYTES, WORKSPACE};

use super::execute::Ran;
use crate::admit::{Admitted, Work};

/// How the C library, Node, Go, the JVM and common clients put it, in lower case.
const NO_SPACE: &[&str] = &["no space left on device", "enospc"];
const READ_ONLY: &[&str] = &["read-only file system", "erofs"];
const NO_HEAP: &[&str] = &["javascript heap out of memory", "outofmemoryerror: java heap space"];
const NO_NETWORK: &[&str] = &[
    "eai_again",
    "temporary failure in name resolution",
    "could not resolve host",
    "couldn't resolve host",
    "could not translate host name",
    "dial tcp: lookup",
    "bad address '",
    "network is unreachable",
    "network unreachable",
];
/// Node's recursive `mkdir` says this, and then the path, on a read-only file system too.
const NO_DIRECTORY: &str = "no such file or directory, mkdir '";

pub fn of(ran: &Ran, step: &Admitted) -> Vec<String> {
    let said = ran.excerpts.to_ascii_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    [
        memory(ran, step, says(NO_HEAP)),
        processes(ran, step),
        scratch(ran, step, says(NO_SPACE)),
        read_only(&said, says(READ_ONLY)),
        (step.egress().is_none() && says(NO_NETWORK)).then(|| no_network(step)),
        unused_workdir(ran, step),
        foreign_calls(ran),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// An entrypoint starts in its `WORKDIR` only if it names a file there, and it may need one unnamed.
fn unused_workdir(ran: &Ran, step: &Admitted) -> Option<String> {
    let has_failed = matches!(ran.finished.end, End::Exited(Exit::Code(1..)));
    let workdir = ran.finished.unused_workdir.as_deref().filter(|path| *path != WORKSPACE)?;
    (has_failed && step.work().command().is_none()).then(|| {
        format!(
            "the entrypoint started in {WORKSPACE} (if it needs the image's WORKDIR {:?}, give a \
             command that changes to it first)",
            quote(workdir)
        )
    })
}

/// The seccomp profile kills a program that makes the system calls of another architecture.
fn foreign_calls(ran: &Ran) -> Option<String> {
    const SIGSYS: u8 = Signal::SIGSYS as u8;
    const AS_A_SHELL_REPORTS_IT: u8 = 128 + SIGSYS;
    matches!(
        ran.finished.end,
        End::Exited(Exit::Signal(SIGSYS) | Exit::Code(AS_A_SHELL_REPORTS_IT))
    )
    .then(|| "a 32-bit program ends this way in a sandbox (use a 64-bit one)".to_owned())
}

fn no_network(step: &Admitted) -> String {
    let has_hosts = step.team().egress().is_some();
    let remedy = match step.policy().wording() {
        Wording::PolicyFile => {
            "set \"network\" to \"egress\", with the host in the team's egress list"
        }
        Wording::StepFlags if has_hosts => "add --network egress",
        Wording::StepFlags => "add --network egress --allow-host HOST",
        Wording::RunFlags if has_hosts => "set \"network\" to \"egress\"",
        Wording::RunFlags => "set \"network\" to \"egress\", and add --allow-host HOST",
    };
    format!("the output reports a network failure: the step has no network ({remedy})")
}

fn memory(ran: &Ran, step: &Admitted, heap_is_full: bool) -> Option<String> {
    let limit = step.memory();
    let most = step.team().max_memory();
    // A policy that is made from flags allows as much as its steps ask for.
    let remedy = match step.policy().wording() {
        Wording::StepFlags => "raise it with --memory SIZE".to_owned(),
        Wording::RunFlags => "raise \"memory\"".to_owned(),
        Wording::PolicyFile if limit < most => {
            format!("raise \"memory\", which may be up to {most}")
        }
        Wording::PolicyFile => "raise the team's max_memory, and then \"memory\"".to_owned(),
    };
    if ran.finished.counters.oom_kills.is_some_and(|kills| kills > 0) {
        return Some(format!("out of memory: killed at the limit of {limit} ({remedy})"));
    }
    heap_is_full.then(|| {
        format!(
            "the output reports a full heap, whose default size follows the memory limit of \
             {limit} ({remedy})"
        )
    })
}

fn processes(ran: &Ran, step: &Admitted) -> Option<String> {
    ran.finished.counters.refused_forks.is_some_and(|forks| forks > 0).then(|| {
        format!(
            "reached the limit of {} processes and threads (run fewer at once, or {})",
            step.policy().limits().pids,
            step.policy().wording().raise_limit("pids", "N")
        )
    })
}

fn scratch(ran: &Ran, step: &Admitted, no_space: bool) -> Option<String> {
    let (tmp, shm) = (format_size(TMP_BYTES), format_size(SHM_BYTES));
    let cause = match ran.finished.full {
        full if full.tmp => format!("/tmp is full at its limit of {tmp}"),
        full if full.shm => format!("/dev/shm is full at its limit of {shm}"),
        _ if no_space => {
            format!("the output reports a lack of space: /tmp holds {tmp}, and /dev/shm {shm}")
        }
        _ => return None,
    };
    Some(match step.work() {
        Work::Shell(_) => format!("{cause} (write under $TMPDIR, which is on disk)"),
        Work::Container(_) if step.policy().wording() == Wording::StepFlags => format!(
            "{cause} (write under {WORKSPACE}, which is on disk, and add --env HOME={WORKSPACE} \
             --env TMPDIR={WORKSPACE})"
        ),
        Work::Container(_) => format!(
            "{cause} (write under {WORKSPACE}, which is on disk, and set HOME and TMPDIR to it in \
             \"env\")"
        ),
    })
}

fn read_only(said: &str, in_so_many_words: bool) -> Option<String> {
    let in_the_image = |path: &str| {
        path.starts_with('/') && ![WORKSPACE, "/tmp", "/dev"].iter().any(|it| path.starts_with(it))
    };
    let report = if in_so_many_words {
        "a read-only file system"
    } else if said.split(NO_DIRECTORY).skip(1).any(in_the_image) {
        "a directory that could not be made"
    } else {
        return None;
    };
    Some(format!(
        "the output reports {report}: the image's files cannot be changed (point the tool at $HOME \
         or {WORKSPACE}, or put what it needs in the image)"
    ))
}
