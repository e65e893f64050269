//! Names the limits of the sandbox that a failed step ran into, each with what to do about it.
//!
//! The kernel counts kills at the memory limit, and refused forks. It keeps no count of refused
//! writes, and programs often delete their files as they fail. For those limits the only evidence is
//! the step's own output, and the wording says so.

use nix::sys::signal::Signal;
use sandstep_policy::{Wording, format_size, quote};
use sandstep_sandbox::{Exit, SHM_BYTES, TMP_BYTES, WORKSPACE};

use crate::admit::{Admitted, Work};
use crate::edge::exit_code;
use crate::step::Execution;

// How the C library, Node, Go, the JVM and common clients report each failure, in lower case.
const NO_SPACE: &[&str] = &["no space left on device", "enospc"];
const READ_ONLY: &[&str] = &["read-only file system", "erofs"];
const HEAP_FULL: &[&str] = &["javascript heap out of memory", "outofmemoryerror: java heap space"];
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
/// Node's recursive `mkdir` prints this, followed by the path, even on a read-only file system.
const NODE_MKDIR_FAILED: &str = "no such file or directory, mkdir '";

/// Returns one sentence for each limit that the step seems to have run into.
pub fn findings(execution: &Execution, step: &Admitted) -> Vec<String> {
    let output = format!("{}\n{}", execution.stdout.text(), execution.stderr.text());
    let output = output.to_ascii_lowercase();
    let findings = [
        memory_limit(execution, step, &output),
        process_limit(execution, step),
        tmpfs_limit(execution, step, &output),
        own_disk_limit(execution, step, &output),
        read_only_image(&output),
        no_network(execution, step, &output),
        unused_workdir(execution, step),
        foreign_architecture(execution),
    ];
    findings.into_iter().flatten().collect()
}

fn mentions(output: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| output.contains(phrase))
}

fn memory_limit(execution: &Execution, step: &Admitted, output: &str) -> Option<String> {
    let limit = step.memory();
    let team_limit = step.team().max_memory();
    // A policy that is generated from flags allows as much memory as its steps ask for.
    let remedy = match step.policy().wording() {
        Wording::StepFlags => "raise it with --memory SIZE".to_owned(),
        Wording::RunFlags => "raise \"memory\"".to_owned(),
        Wording::PolicyFile if limit < team_limit => {
            format!("raise \"memory\", which may be up to {team_limit}")
        }
        Wording::PolicyFile => "raise the team's max_memory, and then \"memory\"".to_owned(),
    };
    if execution.was_oom_killed() {
        return Some(format!("out of memory: killed at the limit of {limit} ({remedy})"));
    }
    if mentions(output, HEAP_FULL) {
        return Some(format!(
            "the output reports a full heap, whose default size follows the memory limit of \
             {limit} ({remedy})"
        ));
    }
    None
}

fn process_limit(execution: &Execution, step: &Admitted) -> Option<String> {
    if execution.counters.refused_forks? == 0 {
        return None;
    }
    let limit = step.policy().limits().pids;
    let raise = step.policy().wording().raise_limit("pids", "N");
    Some(format!(
        "reached the limit of {limit} processes and threads (run fewer at once, or {raise})"
    ))
}

fn tmpfs_limit(execution: &Execution, step: &Admitted, output: &str) -> Option<String> {
    let tmp = format_size(TMP_BYTES);
    let shm = format_size(SHM_BYTES);
    let cause = if execution.full.tmp {
        format!("/tmp is full at its limit of {tmp}")
    } else if execution.full.shm {
        format!("/dev/shm is full at its limit of {shm}")
    } else if mentions(output, NO_SPACE) {
        format!("the output reports a lack of space: /tmp holds {tmp}, and /dev/shm {shm}")
    } else {
        return None;
    };
    Some(match step.work() {
        Work::Shell(_) | Work::Session(_) => {
            format!("{cause} (write under $TMPDIR, which is on disk)")
        }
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

/// A step that deletes its files as soon as its own disk refuses a write leaves no other evidence.
fn own_disk_limit(execution: &Execution, step: &Admitted, output: &str) -> Option<String> {
    let cause_is_known =
        execution.interruption.is_some() || execution.full.tmp || execution.full.shm;
    if !execution.had_own_disk || cause_is_known || !mentions(output, NO_SPACE) {
        return None;
    }
    let limit = format_size(step.policy().limits().workspace_bytes);
    let raise = step.policy().wording().raise_limit("workspace_bytes", "SIZE");
    Some(format!(
        "the workspace may have been full for a moment, at its limit of {limit} ({raise})"
    ))
}

fn read_only_image(output: &str) -> Option<String> {
    let mut failed_directories = output.split(NODE_MKDIR_FAILED).skip(1);
    let problem = if mentions(output, READ_ONLY) {
        "a read-only file system"
    } else if failed_directories.any(is_in_the_image) {
        "a directory that could not be made"
    } else {
        return None;
    };
    Some(format!(
        "the output reports {problem}: the image's files cannot be changed (point the tool at $HOME \
         or {WORKSPACE}, or put what it needs in the image)"
    ))
}

fn is_in_the_image(path: &str) -> bool {
    let is_in_own_mount = [WORKSPACE, "/tmp", "/dev"].iter().any(|mount| path.starts_with(mount));
    path.starts_with('/') && !is_in_own_mount
}

fn no_network(execution: &Execution, step: &Admitted, output: &str) -> Option<String> {
    // A step that has services has a filter too, which refuses all else.
    let has_tried = !execution.egress.refused.is_empty() || mentions(output, NO_NETWORK);
    if step.egress().is_some() || !has_tried {
        return None;
    }
    let team_has_egress = step.team().egress().is_some();
    let remedy = match step.policy().wording() {
        Wording::PolicyFile => {
            "set \"network\" to \"egress\", with the host in the team's egress list"
        }
        Wording::StepFlags if team_has_egress => "add --network egress",
        Wording::StepFlags => "add --network egress --allow-host HOST",
        Wording::RunFlags if team_has_egress => "set \"network\" to \"egress\"",
        Wording::RunFlags => "set \"network\" to \"egress\", and add --allow-host HOST",
    };
    Some(format!("the output reports a network failure: the step has no network ({remedy})"))
}

/// An entrypoint starts in the image's `WORKDIR` only if its command line names a file there. It may
/// have failed because it needs a file there that it does not name.
fn unused_workdir(execution: &Execution, step: &Admitted) -> Option<String> {
    let workdir = execution.unused_workdir.as_deref()?;
    let has_failed = matches!(execution.exit, Some(Exit::Code(1..)));
    let ran_the_entrypoint = step.work().command().is_none();
    if !has_failed || !ran_the_entrypoint || workdir == WORKSPACE {
        return None;
    }
    Some(format!(
        "the entrypoint started in {WORKSPACE} (if it needs the image's WORKDIR {:?}, give a \
         command that changes to it first)",
        quote(workdir)
    ))
}

/// The seccomp profile sends `SIGSYS` to a program that makes another architecture's system calls.
fn foreign_architecture(execution: &Execution) -> Option<String> {
    const SIGSYS: u8 = Signal::SIGSYS as u8;
    let got_sigsys = match execution.exit? {
        Exit::Signal(signal) => signal == SIGSYS,
        Exit::Code(code) => i32::from(code) == exit_code::killed_by(SIGSYS),
        Exit::NotStarted(_) => false,
    };
    got_sigsys.then(|| "a 32-bit program ends this way in a sandbox (use a 64-bit one)".to_owned())
}
