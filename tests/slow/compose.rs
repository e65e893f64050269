//! The runner as a container, from `images/runner` and `packaging/compose.yaml`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use sandstep_testkit::git::{HttpServer, Remote, SshServer};
use sandstep_testkit::{TEST_LABEL, as_root, docker, stdout_of, wait_for};
use serde_json::json;
use tempfile::TempDir;

use crate::page::{self, ScriptOutput};
use crate::site::{assert_mentions, repository, text};
use crate::step::busybox;

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
const COMPOSE: &str = "docker-compose -f packaging/compose.yaml";
const SHELL: &str = "sandstep shell --socket /run/sandstep/runner.sock --image alpine";

/// The recipe's first line builds the image. It is given the tests' own name, so that a user's
/// image is never replaced.
static BUILT: LazyLock<(String, &str)> = LazyLock::new(|| {
    let recipe = page::block("The runner in a container");
    let (build, rest) = recipe.split_once('\n').expect("several lines");
    let build = format!("{build} -l {TEST_LABEL} -t sandstep-test/runner:{}", std::process::id());
    (stdout_of(&mut page::shell(&build, Path::new(SOURCE))), rest)
});

/// A Compose project with its own name, configuration and state, which go when it is dropped.
struct Project {
    directory: TempDir,
    remote: Remote,
    _servers: (HttpServer, SshServer),
}

impl Project {
    /// Its repository is the connection `site` over HTTPS, and `by-ssh`.
    fn new() -> Self {
        let directory = TempDir::new().expect("make a directory");
        let remote = repository();
        let https = HttpServer::https(&remote);
        let ssh = SshServer::serve(&remote);
        let config = directory.path().join("config");
        fs::create_dir(&config).expect("make a directory");
        for (name, file) in
            [("ca", https.ca_file()), ("key", ssh.key_file()), ("known", ssh.known_hosts_file())]
        {
            fs::copy(file, config.join(name)).expect("copy a credential");
        }
        let policy = format!(
            "version = 1\npins = {{ alpine = {:?} }}\n\
             [teams.web]\ncaller_uids = [1000]\n\
             [connections.site]\nteam = 'web'\nurl = {:?}\nca_file = 'ca'\ntoken_file = 'token'\n\
             [connections.by-ssh]\nteam = 'web'\nurl = {:?}\n\
             ssh_key_file = 'key'\nknown_hosts_file = 'known'\n",
            busybox(),
            https.url(),
            ssh.url(),
        );
        for (name, content) in [("policy.toml", &*policy), ("token", HttpServer::TOKEN)] {
            fs::write(config.join(name), content).expect("write the configuration");
        }
        Self { directory, remote, _servers: (https, ssh) }
    }

    fn shell(&self, script: &str) -> Command {
        let root = self.directory.path().canonicalize().expect("it exists");
        let name = root.file_name().expect("a name").to_string_lossy().replace('.', "");
        let mut shell = page::shell(script, Path::new(SOURCE));
        shell
            .env("COMPOSE_PROJECT_NAME", format!("sandstep-test-{}", name.to_lowercase()))
            .env("SANDSTEP_IMAGE", &BUILT.0)
            .env("SANDSTEP_CONFIG", root.join("config"))
            .env("SANDSTEP_STATE", root.join("state"))
            .env("SANDSTEP_DOCKER_SOCKET", docker::socket());
        shell
    }

    fn run(&self, script: &str) -> ScriptOutput {
        ScriptOutput::run(&mut self.shell(script))
    }

    /// Starts the image as it is, with these options of `docker run`, and gives its whole log once
    /// it has exited or, having tried a sandbox, is ready.
    fn try_runner(&self, options: &[&str]) -> String {
        let id = stdout_of(&mut self.shell(&format!(
            "docker run --detach --network none --volume $SANDSTEP_CONFIG:/etc/sandstep:ro \
             --volume $SANDSTEP_DOCKER_SOCKET:/var/run/docker.sock {} $SANDSTEP_IMAGE \
             --policy /etc/sandstep/policy.toml --socket /run/socket --state-dir $SANDSTEP_STATE",
            options.join(" ")
        )));
        let log = || self.run(&format!("docker logs {id} 2>&1")).stdout;
        wait_for(|| {
            let running =
                docker::run(&["inspect", "--format", "{{.State.Running}}", &id]) == "true";
            (!running || log().lines().any(|line| line == "ready")).then_some(()).ok_or_else(log)
        });
        docker::run(&["stop", &id]);
        let log = log();
        docker::run(&["rm", &id]);
        log
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.run(&format!("{COMPOSE} logs")).stdout);
        }
        self.run(&format!("{COMPOSE} down --volumes"));
        let _ = as_root("rm").arg("-rf").arg(self.directory.path().join("state")).status();
    }
}

#[test]
fn worker_runs_shell_steps_with_the_runners_socket_and_without_dockers() {
    let project = Project::new();
    let answer = project.run(BUILT.1).passed();
    assert_eq!(project.remote.read("auto/hello", "hello.txt"), "hello\n");
    assert!(answer["usage"]["peakMemoryBytes"].as_u64().unwrap() > 0, "{answer}");

    let worker = |command: &str| project.run(&format!("{COMPOSE} exec -T worker {command}"));
    let private = "'mkdir -m 700 private; id -u >private/uid'";
    worker(&format!("{SHELL} --connection by-ssh --branch auto/ssh -- {private}")).passed();
    assert_eq!(project.remote.read("auto/ssh", "private/uid"), "65534\n");
    let hog = "--memory 32m -- dd if=/dev/zero of=/dev/null bs=100M count=1";
    assert_eq!(worker(&format!("{SHELL} --connection site {hog}")).failed()["oomKilled"], true);

    let id = project.run(&format!("{COMPOSE} ps --quiet worker")).stdout;
    let mounts = docker::inspect("container", id.trim()).unwrap()["Mounts"].take();
    let mounts = mounts.as_array().unwrap().iter().map(|m| (text(&m["Destination"]), &m["RW"]));
    assert_eq!(mounts.collect::<Vec<_>>(), [("/run/sandstep", &json!(false))]);

    let stranger =
        format!("{COMPOSE} exec -T --user 1000:1000 worker {SHELL} --connection site -- true");
    assert_mentions(&project.run(&stranger).stderr, "ermission denied");

    let id = project.run(&format!("{COMPOSE} exec -T runner cat $SANDSTEP_STATE/runner-id")).stdout;
    let label = format!("label=dev.sandstep.runner={}", id.trim());
    let sandboxes = || docker::list(&["ps", "--all", "--quiet", "--filter", &label]).len();
    assert!(sandboxes() > 0, "the pool has none waiting");
    assert!(project.run(&format!("{COMPOSE} stop")).succeeded);
    assert_eq!(sandboxes(), 0);
}

#[test]
fn runner_works_in_its_own_cgroup_namespace_and_names_what_its_container_lacks() {
    let project = Project::new();
    let pids = "--pid host";
    let cgroups = "--volume /sys/fs/cgroup:/sys/fs/cgroup:ro";
    let state = "--volume $SANDSTEP_STATE:$SANDSTEP_STATE";
    let log = project.try_runner(&[pids, cgroups, state, "--cgroupns private"]);
    assert!(log.lines().any(|line| line == "ready"), "{log}");

    assert_mentions(&project.try_runner(&[cgroups, state]), "--pid host");
    assert_mentions(&project.try_runner(&[pids, state]), "a mount of /sys/fs/cgroup");
    assert_mentions(&project.try_runner(&[pids, cgroups]), "state directory at the same path");
}
