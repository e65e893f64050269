//! The pod's containers under Docker, started as a kubelet would start them.
//!
//! They share a network namespace that has only loopback. The container that owns it also stands
//! for the world outside: it serves one web page. No container has Docker's socket.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use sandstep_testkit::git::git;
use sandstep_testkit::{TEST_LABEL, as_root, docker, stdout_of, wait_for};
use serde_json::Value;
use tempfile::TempDir;

use super::manifest::{Manifest, docker_options, words};
use crate::site::repository;

const POLICY: &str = r#"version = 1
[teams.web]
caller_uids = [1000]
egress = ["allowed.example.com:8080"]
private_ranges = ["127.0.0.1"]
[connections.site]
team = "web"
url = "/tmp/site.git"
"#;

const SERVER: &str = "cd /tmp; echo welcome >index.html; exec httpd -f -p 127.0.0.1:8080";
const NETWORK: [&str; 4] = [
    "--network=none",
    "--dns=127.0.0.1",
    "--add-host=allowed.example.com:127.0.0.1",
    "--add-host=unlisted.example.com:127.0.0.1",
];

/// Holds the runner back until its cgroup is as a kubelet leaves it.
const GATE: &str = "until [ -e /tmp/start ]; do sleep 0.05; done; exec sandstep-runner \"$@\"";

/// The directories that have `images/` and the programs. The guest has only the installed package.
fn source_and_programs() -> (&'static str, &'static Path) {
    if env!("CARGO_CRATE_NAME") == "host" {
        return ("/usr/share/sandstep", Path::new("/usr/bin"));
    }
    let programs = Path::new(env!("CARGO_BIN_EXE_sandstep")).parent().expect("a directory");
    (env!("CARGO_MANIFEST_DIR"), programs)
}

/// The runner's image.
static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let (source, programs) = source_and_programs();
    let tag = format!("sandstep-test/pod:{}", std::process::id());
    let mut build = Command::new(format!("{source}/images/runner/build"));
    stdout_of(build.args(["-l", TEST_LABEL, "-t", &tag]).arg(programs))
});

/// Its containers and volumes go when it is dropped.
pub struct Pod {
    volumes: TempDir,
    /// The ids of the network's owner, the runner and the worker, as far as they have been started.
    containers: Vec<String>,
}

impl Pod {
    /// Returns the runner's log if the runner exits before its start-up probe passes.
    pub fn start(manifest: &Manifest) -> Result<Self, String> {
        let mut pod = Self { volumes: make_volumes(manifest), containers: Vec::new() };
        pod.run(&NETWORK, &["sh", "-c", SERVER]);

        let runner = manifest.runner();
        pod.join(runner, &[vec!["sh", "-c", GATE, "sh"], words(&runner["args"])].concat());
        pod.set_memory_oom_group();
        fs::write(pod.volumes.path().join("tmp/start"), "").expect("open the gate");
        let probe = words(&runner["startupProbe"]["exec"]["command"]);
        let is_ready = wait_for(|| {
            let is_ready = exec(pod.runner(), &probe).status.success();
            if is_ready || !pod.runner_is_running() { Ok(is_ready) } else { Err(pod.log()) }
        });
        if !is_ready {
            return Err(pod.log());
        }

        pod.load_base_image()?;
        pod.join(manifest.worker(), &words(&manifest.worker()["command"]));
        Ok(pod)
    }

    /// The id of the runner's container.
    pub fn runner(&self) -> &str {
        &self.containers[1]
    }

    /// Runs a shell step from the worker's container. Returns its answer, or else the error.
    pub fn shell(&self, flags: &[&str], command: &str) -> Result<Value, String> {
        let shell = "sandstep shell --socket=/run/sandstep/runner.sock --connection=site \
                     --image=sandstep/base --branch=auto/pod";
        let shell: Vec<&str> = shell.split_whitespace().collect();
        let output = exec(&self.containers[2], &[&shell, flags, &["--", command]].concat());
        let stderr = String::from_utf8_lossy(&output.stderr);
        serde_json::from_slice(&output.stdout).map_err(|_| stderr.into_owned())
    }

    /// Runs a script in the runner's container, and returns what it printed.
    pub fn in_runner(&self, script: &str) -> String {
        docker::run(&["exec", self.runner(), "sh", "-ec", script])
    }

    pub fn log(&self) -> String {
        let output = Command::new("docker").args(["logs", self.runner()]).output();
        String::from_utf8_lossy(&output.expect("run docker").stderr).into_owned()
    }

    /// The host's directory of the cgroup that has the runner's container's memory limit.
    pub fn memory_cgroup(&self) -> PathBuf {
        let named_for_it = format!("*{}*", self.runner());
        let mut find = Command::new("find");
        find.args(["/sys/fs/cgroup", "-maxdepth", "6", "-type", "d", "-name", &named_for_it]);
        // Other cgroups come and go during the search, so its exit status means nothing.
        let found = String::from_utf8(find.output().expect("run find").stdout).expect("paths");
        let mut cgroups = found.lines().map(PathBuf::from);
        cgroups.find(|cgroup| cgroup.join("memory.stat").exists()).expect("the runner's cgroup")
    }

    /// As the manual says, with `docker exec` in place of `kubectl exec`.
    fn load_base_image(&self) -> Result<(), String> {
        let load = "images/archive base sandstep/base:latest \"$(command -v busybox)\" |
            docker exec -i \"$0\" sandstep image load - --state-dir /var/lib/sandstep";
        let mut shell = Command::new("sh");
        shell.args(["-c", load, self.runner()]).current_dir(source_and_programs().0);
        let output = shell.output().expect("run sh");
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() { Ok(()) } else { Err(stderr) }
    }

    fn runner_is_running(&self) -> bool {
        docker::run(&["inspect", "--format={{.State.Running}}", self.runner()]) == "true"
    }

    /// A kubelet does this on cgroup v2, and Docker has no option for it.
    fn set_memory_oom_group(&self) {
        let file = self.memory_cgroup().join("memory.oom.group");
        if file.exists() {
            stdout_of(as_root("sh").args(["-c", "echo 1 >\"$0\""]).arg(file));
        }
    }

    fn join(&mut self, container: &Value, argv: &[&str]) {
        let mut options = docker_options(container, self.volumes.path());
        options.push(format!("--network=container:{}", self.containers[0]));
        self.run(&options.iter().map(String::as_str).collect::<Vec<_>>(), argv);
    }

    fn run(&mut self, options: &[&str], argv: &[&str]) {
        let run = ["run", "--detach", "--entrypoint", argv[0]];
        let id = docker::run(&[&run, options, &[IMAGE.as_str()], &argv[1..]].concat());
        self.containers.push(id);
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() && self.containers.len() > 1 {
            eprintln!("--- the runner's log ---\n{}", self.log());
        }
        let _ = Command::new("docker").args(["rm", "--force"]).args(&self.containers).output();
        let _ = as_root("rm").arg("-rf").arg(self.volumes.path()).status();
    }
}

/// Makes a directory for each volume. They hold the policy, and the repository that it names.
fn make_volumes(manifest: &Manifest) -> TempDir {
    let volumes = TempDir::new().expect("make a directory");
    for name in manifest.volume_names() {
        let volume = volumes.path().join(name);
        fs::create_dir(&volume).expect("make a volume");
        fs::set_permissions(volume, Permissions::from_mode(0o777)).expect("give it a pod's mode");
    }
    fs::write(volumes.path().join("config/policy.toml"), POLICY).expect("write the policy");
    git(volumes.path(), &["clone", "--quiet", "--bare", &repository().url(), "tmp/site.git"]);
    // Or the runner would need capabilities for files that, in a pod, are root's.
    stdout_of(as_root("sh").args(["-c", "chown -R 0:0 \"$0\"/*"]).arg(volumes.path()));
    volumes
}

fn exec(container: &str, argv: &[&str]) -> Output {
    Command::new("docker").args(["exec", container]).args(argv).output().expect("run docker")
}
