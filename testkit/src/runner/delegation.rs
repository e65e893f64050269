//! A cgroup that is handed to an ordinary user, as systemd does for a unit with `Delegate=yes`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::geteuid;

use crate::containers::cgroups;
use crate::process::{as_root, stdout_of};
use crate::wait::poll;

const V1_CONTROLLERS: [&str; 6] = ["memory", "cpu", "cpuacct", "pids", "freezer", "devices"];
const V2_CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];

/// Dropping it removes the cgroups, once their processes have gone.
pub(super) struct DelegatedCgroup {
    /// The highest cgroup that was made, in each hierarchy.
    tops: Vec<PathBuf>,
    /// The cgroups in which the runner starts.
    leaves: Vec<PathBuf>,
}

impl DelegatedCgroup {
    /// Makes a cgroup in which `uid` can use every controller but `withheld`.
    pub(super) fn new(name: &str, uid: u32, withheld: Option<&str>) -> Self {
        if cgroups::is_v2() {
            Self::on_v2(name, uid, withheld)
        } else {
            Self::on_v1(name, uid, withheld)
        }
    }

    fn on_v1(name: &str, uid: u32, withheld: Option<&str>) -> Self {
        let own_cgroups = fs::read_to_string("/proc/self/cgroup").expect("read our cgroups");
        let mut tops = Vec::new();
        for line in own_cgroups.lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let has = |wanted: &str| controllers.split(',').any(|name| name == wanted);
            if !V1_CONTROLLERS.into_iter().any(has) {
                continue;
            }
            let cgroup = PathBuf::from(format!("{}/{controllers}{path}", cgroups::ROOT)).join(name);
            stdout_of(as_root("mkdir").arg(&cgroup));
            if !withheld.is_some_and(has) {
                give_to(uid, &cgroup);
            }
            tops.push(cgroup);
        }
        Self { leaves: tops.clone(), tops }
    }

    /// The top cgroup decides which controllers the user's cgroup has. The runner starts in a leaf
    /// below that one, since a cgroup that hands controllers to its children can hold no process.
    fn on_v2(name: &str, uid: u32, withheld: Option<&str>) -> Self {
        let top = Path::new(cgroups::ROOT).join(name);
        let delegated = top.join("delegated");
        let leaf = delegated.join("runner");
        stdout_of(as_root("mkdir").arg("-p").arg(&delegated));
        for controller in V2_CONTROLLERS.into_iter().filter(|name| Some(*name) != withheld) {
            for parent in [Path::new(cgroups::ROOT), &top] {
                let script = format!("echo +{controller} >cgroup.subtree_control");
                stdout_of(as_root("sh").args(["-c", &script]).current_dir(parent));
            }
        }
        give_to(uid, &delegated);
        stdout_of(as_root("mkdir").arg(&leaf));
        Self { tops: vec![top], leaves: vec![leaf] }
    }

    /// A command that moves itself into the cgroup, and then becomes `program`.
    pub(super) fn enter_and_run(&self, program: &Command) -> Command {
        let sudo = if geteuid().is_root() { "" } else { "sudo --non-interactive" };
        let script = format!(
            "until [ \"$1\" = -- ]; do
                 echo $$ | {sudo} tee \"$1/cgroup.procs\" >/dev/null || exit; shift
             done
             shift; exec \"$@\""
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, "sh"]).args(&self.leaves).arg("--");
        shell.arg(program.get_program()).args(program.get_args());
        shell
    }
}

fn give_to(uid: u32, cgroup: &Path) {
    stdout_of(as_root("chown").args(["--recursive", &uid.to_string()]).arg(cgroup));
}

impl Drop for DelegatedCgroup {
    fn drop(&mut self) {
        // A runner's launcher exits a moment after the runner. Until then its cgroup cannot go.
        let _ = poll(|| {
            let left: Vec<PathBuf> = self.tops.iter().flat_map(|top| cgroups::tree(top)).collect();
            if left.is_empty() {
                return Ok(());
            }
            let _ = as_root("rmdir").args(left).output();
            Err(String::new())
        });
    }
}
