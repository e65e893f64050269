//! A real Gitea on loopback, with one user, one repository and a key that signs for that user.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::stand_in::write_private;
use crate::git::git_with_lfs;
use crate::process::{Server, stdout_of};
use crate::reserved_port::ReservedPort;
use crate::wait_for;

const EMAIL: &str = "bot@example.com";
const PASSWORD: &str = "fixture-password-93be";

/// A Gitea that keeps everything in a temporary directory, and dials nothing.
pub struct Gitea {
    // Before `dir`, so that the server has ended when its files are removed.
    _server: Server,
    dir: TempDir,
    port: u16,
    token: String,
}

impl Gitea {
    /// The user, who owns the repository.
    pub const USER: &str = "bot";
    /// A private repository, whose branch `main` has one commit with a `README.md`.
    pub const REPOSITORY: &str = "bot/app";
    /// The author of the commits that Gitea verifies with [`Gitea::signing_key_file`].
    pub const AUTHOR: &str = "Sandstep Bot <bot@example.com>";

    /// Starts one. The first call installs Gitea.
    pub fn start() -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/gitea");
        let program = stdout_of(&mut Command::new(script));
        let dir = tempfile::tempdir().expect("make a directory");
        let reserved = ReservedPort::new();
        let port = reserved.number;
        fs::write(dir.path().join("app.ini"), settings(dir.path(), port)).expect("write app.ini");
        let command = || gitea_command(&program, dir.path());
        stdout_of(command().arg("migrate"));
        let token = create_user(command);

        let log = File::create(dir.path().join("web.log")).expect("create the log");
        let errors = log.try_clone().expect("share the log");
        let server = Server::spawn(command().arg("web").stdout(log).stderr(errors));
        let gitea = Self { _server: server, dir, port, token };
        wait_for(|| match gitea.try_api("GET", "/user", &Value::Null) {
            (200, _) => Ok(()),
            _ => Err(fs::read_to_string(gitea.file("web.log")).unwrap_or_default()),
        });
        write_private(&gitea.token_file(), gitea.token.as_bytes());
        gitea.add_repository("app");
        gitea.add_signing_key();
        gitea
    }

    /// Makes another repository like [`Gitea::REPOSITORY`], and returns its URL.
    pub fn add_repository(&self, name: &str) -> String {
        let repository =
            json!({"name": name, "private": true, "auto_init": true, "default_branch": "main"});
        self.api("POST", "/user/repos", &repository);
        format!("http://127.0.0.1:{}/{}/{name}.git", self.port, Self::USER)
    }

    /// Runs git in `dir` as a user would who has Git LFS installed and is logged in.
    #[track_caller]
    pub fn git(&self, dir: &Path, args: &[&str]) -> String {
        let login = format!(
            "credential.helper=!echo username={}; echo password={} #",
            Self::USER,
            self.token
        );
        git_with_lfs(dir, &[&["-c", &login], args].concat())
    }

    /// The repository's URL for git.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}.git", self.port, Self::REPOSITORY)
    }

    /// [`Gitea::url`] with the user and the token in it, for a test's own `git` commands.
    pub fn url_with_login(&self) -> String {
        self.url().replacen("://", &format!("://{}:{}@", Self::USER, self.token), 1)
    }

    /// Where the API's routes start.
    pub fn api_url(&self) -> String {
        format!("http://127.0.0.1:{}/api/v1", self.port)
    }

    /// A file with a token that has all of the user's rights, for git and for the API.
    pub fn token_file(&self) -> PathBuf {
        self.file("token")
    }

    /// A file with a new token that has only these scopes, such as `write:repository`.
    pub fn token_file_with(&self, scopes: &[&str]) -> PathBuf {
        let name = format!("token-{}", scopes.join("-"));
        let login = ["--user", &format!("{}:{PASSWORD}", Self::USER)];
        let route = format!("/users/{}/tokens", Self::USER);
        let (_, answer) =
            self.curl(login, "POST", &route, &json!({"name": name, "scopes": scopes}));
        let token = answer["sha1"].as_str().unwrap_or_else(|| panic!("no token in {answer}"));
        write_private(&self.file(&name), token.as_bytes());
        self.file(&name)
    }

    /// An Ed25519 private key in OpenSSH's format. Its public key is beside it, ending in `.pub`.
    pub fn signing_key_file(&self) -> PathBuf {
        self.file("signing_key")
    }

    /// A list of allowed signers, as git reads it, with that key for the author's address.
    pub fn allowed_signers_file(&self) -> PathBuf {
        self.file("allowed_signers")
    }

    /// Lets only verified commits be pushed to the branches that match `glob`, such as `auto/**`.
    pub fn require_signed_commits(&self, glob: &str) {
        let rule = json!({"rule_name": glob, "enable_push": true, "require_signed_commits": true});
        self.api("POST", &format!("/repos/{}/branch_protections", Self::REPOSITORY), &rule);
    }

    /// Calls a route such as `/repos/bot/app/pulls` as the user, and panics unless it succeeds.
    /// A null `body` is not sent.
    #[track_caller]
    pub fn api(&self, method: &str, route: &str, body: &Value) -> Value {
        let (status, answer) = self.try_api(method, route, body);
        assert!((200..300).contains(&status), "{method} {route}: {status} {answer}");
        answer
    }

    /// Reads a route below the repository's own, such as `/pulls`.
    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.api("GET", &format!("/repos/{}{route}", Self::REPOSITORY), &Value::Null)
    }

    /// As [`Gitea::api`], and gives the status too. That is 0 if there was no answer.
    pub fn try_api(&self, method: &str, route: &str, body: &Value) -> (u16, Value) {
        self.curl(
            ["--header", &format!("Authorization: token {}", self.token)],
            method,
            route,
            body,
        )
    }

    fn curl(&self, login: [&str; 2], method: &str, route: &str, body: &Value) -> (u16, Value) {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--globoff", "--noproxy", "*", "--max-time", "120"]);
        curl.args(login).args(["--request", method, "--write-out", "\n%{http_code}"]);
        if !body.is_null() {
            curl.args(["--header", "Content-Type: application/json", "--data-raw"]);
            curl.arg(body.to_string());
        }
        let output = curl.arg(self.api_url() + route).output().expect("run curl");
        let text = String::from_utf8_lossy(&output.stdout);
        let (answer, status) = text.rsplit_once('\n').unwrap_or_default();
        (status.parse().unwrap_or(0), serde_json::from_str(answer).unwrap_or_default())
    }

    fn add_signing_key(&self) {
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"]);
        stdout_of(keygen.arg(self.signing_key_file()));
        let public = fs::read_to_string(self.file("signing_key.pub")).expect("read the key");
        let signers = format!("{EMAIL} {}\n", public.trim());
        fs::write(self.allowed_signers_file(), signers).expect("write the allowed signers");
        self.api("POST", "/user/keys", &json!({"title": "signing", "key": public.trim()}));

        // Gitea trusts a key once its owner has proved to hold it, for which the API has no route.
        let script = "import sqlite3, sys\n\
            with sqlite3.connect(sys.argv[1], timeout=60) as db: \
            db.execute('UPDATE public_key SET verified = 1')";
        stdout_of(Command::new("python3").args(["-c", script]).arg(self.file("gitea.db")));
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

/// A `gitea` command that reads nothing of the user's own settings.
fn gitea_command(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", dir).env("GITEA_WORK_DIR", dir).current_dir(dir);
    command.env("USER", "gitea").arg("--config").arg(dir.join("app.ini"));
    command
}

/// Returns the user's token.
fn create_user(gitea: impl Fn() -> Command) -> String {
    let mut create = gitea();
    create.args(["admin", "user", "create", "--username", Gitea::USER, "--email", EMAIL]);
    stdout_of(create.args(["--password", PASSWORD, "--must-change-password=false"]));
    let mut generate = gitea();
    generate.args(["admin", "user", "generate-access-token", "--username", Gitea::USER]);
    let output = stdout_of(generate.args(["--scopes", "all", "--raw"]));
    output.lines().last().expect("a token").to_owned()
}

/// Pages hold only 5 items, so that a few pull requests or labels need paging.
fn settings(dir: &Path, port: u16) -> String {
    let dir = dir.display();
    format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {dir}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
PATH = {dir}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[api]
MAX_RESPONSE_ITEMS = 5
[security]
INSTALL_LOCK = true
[actions]
ENABLED = false
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[oauth2]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[log]
LEVEL = Warn
"
    )
}
