//! Git over SSH, served by OpenSSH's `sshd` as the current user.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{User, geteuid};
use tempfile::TempDir;

use super::command::run;
use super::files::temp_dir;
use super::listener::Listener;
use super::remote::Remote;

/// An `sshd` with a host key of its own and one authorised key, which may only run git.
pub struct SshServer {
    listener: Listener,
    repository: PathBuf,
    dir: TempDir,
}

impl SshServer {
    /// Serves `remote`.
    pub fn serve(remote: &Remote) -> Self {
        let dir = temp_dir();
        for name in ["host", "client"] {
            let options = ["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"];
            run(Command::new("ssh-keygen").args(options).arg(dir.path().join(name)));
        }
        if geteuid().is_root() {
            // Run as root, sshd insists on the directory that its service unit would make.
            fs::create_dir_all("/run/sshd").expect("create sshd's privilege separation directory");
        }
        let config = dir.path().join("sshd_config");
        fs::write(&config, configuration(dir.path())).expect("write sshd's configuration");
        let listener = Listener::inetd(move || {
            let mut command = Command::new("/usr/sbin/sshd");
            command.args(["-i", "-e", "-f"]).arg(&config);
            command
        });
        let server = Self { listener, repository: remote.path(), dir };
        let entry = format!("{} {}\n", server.host_pattern(), server.host_key());
        fs::write(server.known_hosts_file(), entry).expect("write known_hosts");
        server
    }

    /// The repository's URL.
    pub fn url(&self) -> String {
        let user = User::from_uid(geteuid()).ok().flatten().expect("a passwd entry").name;
        format!("ssh://{user}@127.0.0.1:{}{}", self.listener.port(), self.repository.display())
    }

    /// Prints `text` to stderr and fails, as a forge does, in place of running git.
    pub fn refuse(&self, text: &str) {
        fs::write(self.dir.path().join("refusal"), text).expect("write the refusal");
    }

    /// Undoes [`SshServer::refuse`].
    pub fn stop_refusing(&self) {
        fs::remove_file(self.dir.path().join("refusal")).expect("remove the refusal");
    }

    /// Answers `git-lfs-authenticate` with this JSON.
    pub fn set_lfs_link(&self, json: &str) {
        fs::write(self.dir.path().join("lfs-link"), json).expect("write the link");
    }

    /// The private key that the server accepts.
    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join("client")
    }

    /// A `known_hosts` file with this server's key.
    pub fn known_hosts_file(&self) -> PathBuf {
        self.dir.path().join("known_hosts")
    }

    /// How `known_hosts` names this server: `[127.0.0.1]:port`.
    pub fn host_pattern(&self) -> String {
        format!("[127.0.0.1]:{}", self.listener.port())
    }

    /// The host key as `known_hosts` spells it: `ssh-ed25519 AAAA…`.
    pub fn host_key(&self) -> String {
        let key = fs::read_to_string(self.dir.path().join("host.pub")).expect("read the host key");
        key.trim().to_owned()
    }
}

fn configuration(dir: &Path) -> String {
    let dir = dir.display();
    format!(
        "HostKey {dir}/host\n\
         AuthorizedKeysFile {dir}/client.pub\n\
         AuthenticationMethods publickey\n\
         PermitRootLogin prohibit-password\n\
         StrictModes no\n\
         UsePAM no\n\
         DisableForwarding yes\n\
         PermitUserRC no\n\
         SetEnv GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null\n\
         ForceCommand test -e {dir}/refusal && cat {dir}/refusal >&2 && exit 1; \
         case $SSH_ORIGINAL_COMMAND in git-lfs-authenticate*) exec cat {dir}/lfs-link;; esac; \
         git shell -c \"$SSH_ORIGINAL_COMMAND\"\n"
    )
}
