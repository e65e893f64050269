//! Kills all that a helper's command has started, and nothing of other commands.
//!
//! The helper is a *subreaper*: an orphan below it becomes its child, and not init's. So even a
//! daemon that has forked twice stays among its descendants.

use std::collections::HashMap;
use std::{fs, io};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid};

use crate::processes::{self, Reaped};

struct Process {
    pid: Pid,
    group: Pid,
}

/// Returns when the helper has no descendant left. `on_reaped` hears of each of its children.
pub fn kill_and_reap(mut on_reaped: impl FnMut(Reaped)) -> io::Result<()> {
    let helper = getpid();
    loop {
        for Process { pid, group } in descendants_of(helper)? {
            // A signal to a whole group also gets the processes that are forked meanwhile.
            if group != helper && group.as_raw() > 1 {
                let _ = killpg(group, Signal::SIGKILL);
            }
            let _ = kill(pid, Signal::SIGKILL);
        }
        let Some(first) = processes::wait_and_reap()? else { return Ok(()) };
        on_reaped(first);
        while let Some(next) = processes::reap_if_ended()? {
            on_reaped(next);
        }
    }
}

fn descendants_of(ancestor: Pid) -> io::Result<Vec<Process>> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for entry in fs::read_dir("/proc")?.flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        // The process may have gone meanwhile.
        let Ok(stat) = fs::read(entry.path().join("stat")) else { continue };
        if let Some((parent, group)) = parent_and_group(&String::from_utf8_lossy(&stat)) {
            children.entry(parent).or_default().push(Process { pid, group });
        }
    }

    let mut found = Vec::new();
    let mut unvisited = vec![ancestor];
    while let Some(parent) = unvisited.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            unvisited.push(child.pid);
            found.push(child);
        }
    }
    Ok(found)
}

/// They are the second and third field after the name, which may itself hold spaces and brackets.
fn parent_and_group(stat: &str) -> Option<(Pid, Pid)> {
    let (_name, fields) = stat.rsplit_once(") ")?;
    let mut pids = fields.split(' ').skip(1).map(parse_pid);
    Some((pids.next()??, pids.next()??))
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_another_parent() {
        let found = parent_and_group("9 (a) S 1 1) S 7 8 8 0 -1");
        assert_eq!(found, Some((Pid::from_raw(7), Pid::from_raw(8))));
        assert_eq!(parent_and_group("9 (a) S 7"), None);
    }
}
