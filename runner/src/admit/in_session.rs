//! Admits what a caller asks of an open session: a command, a path or a commit.
//!
//! A session can outlast many reloads. So who may use it, whether it may have a terminal, and all the
//! rules for a push are those of the policy that is in force now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use sandstep_policy::{Branch, Connection, Policy, Team, shell_word};
use sandstep_protocol::{
    CommitRequest, ExecRequest, Job, JobState, MAX_COMMAND_BYTES, Phase, PullRequestFields,
};
use sandstep_sandbox::{Input, TerminalSize};

use super::admitted::Admitted;
use super::approval::check_may_push_at_once;
use super::delivery::{check_expected_sha, check_has_forge, check_message, check_pull_request};
use super::error::{AdmitError, invalid};
use super::fields::{check_command, check_env, check_range};
use super::services::{admit_images_again, without_commands};
use super::signing_key::read_signing_key;
use crate::peer::Peer;

/// Linux allows this much for all of a program's arguments and variables.
const MAX_ARGV_BYTES: usize = 2 << 20;
/// The limit on a command as the audit log writes it. A whole entry may have 4 MiB.
const MAX_RECORDED_BYTES: usize = 3 << 20;
const MAX_PATH_BYTES: usize = 4095;
/// No session lasts longer.
const MAX_TIMEOUT_MS: u64 = 7 * 24 * 3_600_000;

/// A command that its caller may run in a session.
pub struct AdmittedCommand {
    pub program: Program,
    /// The command as a shell would take it, with the session's secrets masked.
    pub text: String,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub input: Input,
    /// What it gets on stdin at once.
    pub stdin: String,
    /// Whether more input may follow that.
    pub input_stays_open: bool,
    pub timeout: Option<Duration>,
    pub is_background: bool,
    _only_made_here: OnlyMadeHere,
}

pub enum Program {
    /// A script for `sh -c`.
    Script(String),
    /// A program's name or path, and its arguments.
    Direct(String, Vec<String>),
}

/// A commit that its caller may ask for. The branch and the paths are checked later, as for any push.
pub struct AdmittedCommit {
    pub policy: Arc<Policy>,
    pub connection: Arc<Connection>,
    pub team: Arc<Team>,
    pub branch: Branch,
    pub push: bool,
    /// These two are not masked yet.
    pub message: Option<String>,
    pub pull_request: Option<PullRequestFields>,
    /// It replaces what the session expects of its branch.
    pub expected_sha: Option<String>,
    _only_made_here: OnlyMadeHere,
}

/// No other file can name this type.
struct OnlyMadeHere;

/// Checks that `peer` may use `session`. Returns the session's connection and team as they are now.
pub fn admit_use<'a>(
    policy: &'a Policy,
    peer: &Peer,
    session: &Admitted,
) -> Result<(&'a Arc<Connection>, &'a Arc<Team>), AdmitError> {
    let opened_on = session.connection();
    let (connection, team) = policy.connection(&opened_on.name)?;
    peer.may_act_for(team)?;
    if connection.team != opened_on.team || connection.url != opened_on.url {
        return Err(AdmitError::ConnectionChanged(connection.name.clone()));
    }
    Ok((connection, team))
}

/// Checks that `peer` may type in a terminal of `session`, which may have been opened before a reload.
pub fn admit_keys(policy: &Policy, peer: &Peer, session: &Admitted) -> Result<(), AdmitError> {
    let (_connection, team) = admit_use(policy, peer, session)?;
    Ok(team.admit_terminal()?)
}

pub fn admit_command(
    policy: &Policy,
    peer: &Peer,
    session: &Admitted,
    request: ExecRequest,
) -> Result<AdmittedCommand, AdmitError> {
    let (program, text) = check_program(session, request.command, request.argv)?;
    let cwd = request.cwd.map(|cwd| check_path("cwd", cwd)).transpose()?;
    let env = check_env(request.env)?;
    let timeout_ms = request.timeout_ms.map(|ms| check_range("timeoutMs", ms, 1..=MAX_TIMEOUT_MS));
    let timeout = timeout_ms.transpose()?.map(Duration::from_millis);

    let (_connection, team) = admit_use(policy, peer, session)?;
    let input_stays_open = request.open_stdin == Some(true) || request.terminal.is_some();
    let input = match request.terminal {
        // Keys are recorded line by line, and that happens only on their own route.
        Some(_) if request.stdin.is_some() => {
            return Err(invalid(
                "stdin",
                "a terminal takes its input through the command's stdin route",
            ));
        }
        Some(size) => {
            team.admit_terminal()?;
            Input::Terminal(TerminalSize { rows: size.rows, columns: size.columns })
        }
        None if input_stays_open || request.stdin.is_some() => Input::Pipe,
        None => Input::Nothing,
    };
    let is_background = request.background == Some(true);
    let has_default_timeout = !is_background && request.terminal.is_none();
    Ok(AdmittedCommand {
        program,
        text,
        cwd,
        env,
        input,
        stdin: request.stdin.unwrap_or_default(),
        input_stays_open,
        timeout: timeout.or(has_default_timeout.then(|| session.timeout())),
        is_background,
        _only_made_here: OnlyMadeHere,
    })
}

/// Returns the program, and its masked text.
fn check_program(
    session: &Admitted,
    command: Option<String>,
    argv: Option<Vec<String>>,
) -> Result<(Program, String), AdmitError> {
    let mask = session.secrets().mask();
    let mut argv = match (command, argv) {
        (Some(command), None) => {
            let script = check_command(command)?;
            let text = mask.text(&script);
            return Ok((Program::Script(script), text));
        }
        (None, Some(argv)) => argv,
        _ => return Err(invalid("command", "give either it or \"argv\"")),
    };
    if argv.first().is_none_or(String::is_empty) {
        return Err(invalid("argv", "it names no program"));
    }
    if argv.iter().any(|word| word.contains('\0')) {
        return Err(invalid("argv", "it holds a NUL character"));
    }
    let bytes: usize = argv.iter().map(String::len).sum();
    if bytes > MAX_ARGV_BYTES || argv.iter().any(|word| word.len() > MAX_COMMAND_BYTES) {
        let problem = format!("Linux allows {MAX_COMMAND_BYTES} bytes in a word, and 2 MiB in all");
        return Err(invalid("argv", problem));
    }
    // Each word is masked before it is quoted, since the mask would not recognise a quoted secret.
    let words: Vec<String> = argv.iter().map(|word| shell_word(mask.text(word))).collect();
    let text = mask.text(&words.join(" "));
    if serde_json::to_string(&text).is_ok_and(|json| json.len() > MAX_RECORDED_BYTES) {
        return Err(invalid(
            "argv",
            "with its quotes and escapes, it is too large for the audit log",
        ));
    }
    Ok((Program::Direct(argv.remove(0), argv), text))
}

/// Checks a path in a session. It may lead anywhere, since only the sandbox will resolve it.
pub fn check_path(field: &'static str, path: String) -> Result<String, AdmitError> {
    if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains('\0') {
        return Err(invalid(
            field,
            format!("it must have 1 to {MAX_PATH_BYTES} bytes, and no NUL"),
        ));
    }
    Ok(path)
}

/// Returns the commit, and the first record of its job. `record` is that of the session.
pub async fn admit_commit(
    policy: Arc<Policy>,
    peer: &Peer,
    session: &Admitted,
    record: Job,
    request: CommitRequest,
) -> Result<(AdmittedCommit, Job), AdmitError> {
    let work = session.work().as_session().ok_or(AdmitError::NoBranch)?;
    let branch = work.branch().ok_or(AdmitError::NoBranch)?;
    let message = check_message(request.message)?.or_else(|| work.message.clone());
    let pull_request =
        check_pull_request(request.pull_request, branch)?.or_else(|| work.pull_request.clone());
    let push = request.push.unwrap_or(work.push);
    let expected_sha = check_expected_sha(request.expected_sha)?;

    let (connection, team) = admit_use(&policy, peer, session)?;
    team.admit_image(session.image().requested())?;
    admit_images_again(team, &record.services)?;
    if pull_request.is_some() {
        check_has_forge(connection)?;
    }
    if push {
        check_may_push_at_once(team)?;
        read_signing_key(connection).await?;
    }

    let record = Job {
        id: String::new(),
        created_at: Timestamp::UNIX_EPOCH,
        state: JobState::Queued,
        phase: Some(Phase::Queue),
        caller: peer.caller,
        policy_hash: policy.hash().to_owned(),
        push: Some(push),
        cancelled_by: None,
        session: false,
        commit_of: Some(record.id.clone()),
        from_job: None,
        // The session may have begun to end, and to note what it has stored.
        finished_at: None,
        artifact_id: None,
        patch_artifact_id: None,
        patch_sha256: None,
        services: without_commands(&record.services),
        ..record
    };
    let commit = AdmittedCommit {
        connection: connection.clone(),
        team: team.clone(),
        policy: policy.clone(),
        branch: branch.clone(),
        push,
        message,
        pull_request,
        expected_sha,
        _only_made_here: OnlyMadeHere,
    };
    Ok((commit, record))
}
