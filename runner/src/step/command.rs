//! Builds the command that init will run: its program, environment and working directory.
//!
//! The step's secrets go in here, as variables. The command travels over init's own socket, so it
//! appears in no request to the backend and on no command line of the host.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::Duration;

use sandstep_sandbox::{
    Background, CHECKOUT_DIRECTORY, Command, HOSTNAME, Image, Input, SandboxError, UnusedSandbox,
    WORKSPACE,
};
use sandstep_state::blocking::run_blocking_in_place;

use super::error::OpenError;
use super::tls::StepTls;
use super::{result_file, toolchains};
use crate::admit::{
    Admitted, AdmittedCommand, AdmittedService, ContainerWork, INPUT_FILE_VARIABLE, INPUT_VARIABLE,
    MAX_SERVICE_READY_TIME, Program, SessionWork, Work, fits_in_a_variable,
};

/// The name of a shell step's home directory in the workspace.
pub const HOME_DIRECTORY: &str = "home";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_TERMINAL_TYPE: &str = "xterm";
/// How long after the runner's own time limit init kills a step, in case the runner hangs.
const INIT_DEADLINE_MARGIN: Duration = Duration::from_secs(5);
/// A service's deadline also leaves time for a session to open and to wind down.
const SERVICE_DEADLINE_MARGIN: Duration = Duration::from_secs(300);

/// Environment variables in order. A later entry overrides an earlier one of the same name.
type Variables = Vec<(String, String)>;

/// Builds the command, and creates in `sandbox` the files and directories that its variables name.
pub fn build(
    step: &Admitted,
    sandbox: &UnusedSandbox,
    tls: &StepTls,
) -> Result<Command, OpenError> {
    let image = &sandbox.shape().image;
    // Each command of a session puts its own program in this one's place.
    let script = step.work().command().or(step.work().as_session().map(|_| ""));
    let (program, args) = program_and_args(script, image)?;

    let mut env = vec![variable("PATH", DEFAULT_PATH), variable("HOSTNAME", HOSTNAME)];
    env.extend_from_slice(&image.env);
    let inherited_count = env.len();
    env.extend(runner_variables(step.work(), sandbox).map_err(SandboxError::Storage)?);
    env.extend(tls.ca_files.iter().flat_map(|files| files.variables()));
    env.extend(step.team().env().clone());
    env.extend(step.env().clone());
    env.extend(step.secrets().variables());
    env.extend_from_slice(&tls.placeholders);
    env.extend(tls.ca_files.as_ref().map(|files| files.java_variable(&env)));
    let (inherited, chosen) = env.split_at(inherited_count);

    let directory = match step.work() {
        Work::Container(_) | Work::Session(SessionWork { checkout: None, .. }) => {
            WORKSPACE.to_owned()
        }
        Work::Shell(_) | Work::Session(_) => format!("{WORKSPACE}/{CHECKOUT_DIRECTORY}"),
    };
    Ok(Command {
        program,
        args,
        directory,
        // Only the image's own entrypoint may need the image's `WORKDIR`.
        image_workdir: if script.is_none() { image.workdir.clone() } else { None },
        search_path: search_path(&env),
        env_overrides: toolchains::env_overrides(inherited, chosen),
        env,
        deadline_seconds: init_deadline(step).as_secs() as u32,
        background: Background::Kill,
    })
}

/// Builds the command of one of the services of `step`. It gets none of the step's variables or secrets.
pub fn build_for_service(
    step: &Admitted,
    service: &AdmittedService,
    image: &Image,
) -> Result<Command, SandboxError> {
    let (program, args) = program_and_args(service.fields.command.as_deref(), image)?;
    let mut env = vec![
        variable("PATH", DEFAULT_PATH),
        variable("HOSTNAME", HOSTNAME),
        variable("HOME", WORKSPACE),
    ];
    env.extend_from_slice(&image.env);
    env.extend(service.fields.env.clone());

    let time_in_use =
        step.session_times().map_or_else(|| init_deadline(step), |times| times.lifetime);
    let deadline = MAX_SERVICE_READY_TIME + time_in_use + SERVICE_DEADLINE_MARGIN;
    Ok(Command {
        program,
        args,
        directory: image.workdir.clone().unwrap_or_else(|| WORKSPACE.to_owned()),
        image_workdir: None,
        search_path: search_path(&env),
        env_overrides: Vec::new(),
        env,
        deadline_seconds: u32::try_from(deadline.as_secs()).unwrap_or(u32::MAX),
        background: Background::Kill,
    })
}

/// Builds one of a session's commands from what [`build`] gave for the session.
pub fn build_in_session(session: &Command, asked: &AdmittedCommand) -> Command {
    let (program, args) = match &asked.program {
        Program::Script(script) => shell_running(script),
        Program::Direct(program, args) => (program.clone(), args.clone()),
    };
    let mut command = Command { program, args, ..session.clone() };
    if matches!(asked.input, Input::Terminal(_)) {
        command.env.insert(0, variable("TERM", DEFAULT_TERMINAL_TYPE));
    }
    command.env.extend(asked.env.clone());
    command.env_overrides.retain(|change| !asked.env.contains_key(&change.variable));
    if let Some(cwd) = &asked.cwd {
        command.directory = path_in_session(session, cwd);
    }

    // With no shell to do it, a program that the session has installed must be found here.
    let extended_path = command.env_overrides.iter().filter(|change| change.variable == "PATH");
    let mut paths = command.env.clone();
    paths.extend(extended_path.map(|change| variable("PATH", &change.value)));
    command.search_path = search_path(&paths);
    command
}

/// The absolute form of `path`, in the session for which [`build`] gave `session`.
pub fn path_in_session(session: &Command, path: &str) -> String {
    Path::new(&session.directory).join(path).display().to_string()
}

fn shell_running(script: &str) -> (String, Vec<String>) {
    // Without `--`, the shell would take a script that starts with a dash for an option.
    ("sh".to_owned(), vec!["-c".to_owned(), "--".to_owned(), script.to_owned()])
}

fn program_and_args(
    script: Option<&str>,
    image: &Image,
) -> Result<(String, Vec<String>), SandboxError> {
    if let Some(script) = script {
        return Ok(shell_running(script));
    }
    match image.entrypoint.split_first() {
        Some((program, args)) => Ok((program.clone(), args.to_vec())),
        None => {
            Err(SandboxError::ImageUnusable("it has no ENTRYPOINT or CMD; give a command".into()))
        }
    }
}

/// Returns the variables that the runner itself sets, after creating what they name.
fn runner_variables(work: &Work, sandbox: &UnusedSandbox) -> io::Result<Variables> {
    match work {
        Work::Shell(_) => {
            let mut variables = run_blocking_in_place(|| shell_variables(sandbox))?;
            variables.push(variable(result_file::VARIABLE, &result_file::path_in_sandbox()));
            Ok(variables)
        }
        Work::Session(_) => run_blocking_in_place(|| shell_variables(sandbox)),
        Work::Container(work) => container_variables(work, sandbox),
    }
}

/// A shell step's home and temporary directories are on disk, beside the checkout.
fn shell_variables(sandbox: &UnusedSandbox) -> io::Result<Variables> {
    let home = sandbox.add_directory(HOME_DIRECTORY)?;
    sandbox.set_home(&home)?;
    let temporary = sandbox.add_directory("tmp")?;
    Ok(vec![variable("HOME", &home), variable("TMPDIR", &temporary)])
}

fn container_variables(work: &ContainerWork, sandbox: &UnusedSandbox) -> io::Result<Variables> {
    let mut variables = vec![variable("HOME", "/tmp"), variable("TMPDIR", "/tmp")];
    let inputs = work.inputs.as_str();
    if fits_in_a_variable(INPUT_VARIABLE, inputs) {
        variables.push(variable(INPUT_VARIABLE, inputs));
    }
    if work.input_file {
        let path = run_blocking_in_place(|| sandbox.add_file("input.json", inputs.as_bytes()))?;
        variables.push(variable(INPUT_FILE_VARIABLE, &path));
    }
    Ok(variables)
}

/// Lists the directories in which to look for `sh` or the entrypoint.
///
/// The step's own `PATH` comes first, and then each `PATH` that it overrides. Someone who sets
/// `PATH` for a command does not mean to lose the shell that runs the command.
fn search_path(env: &[(String, String)]) -> String {
    let mut seen = HashSet::new();
    let mut directories = Vec::new();
    for (name, value) in env.iter().rev() {
        if name == "PATH" {
            directories.extend(value.split(':').filter(|directory| seen.insert(*directory)));
        }
    }
    directories.join(":")
}

/// A little more than the longest time for which the runner lets the step run.
fn init_deadline(step: &Admitted) -> Duration {
    let time_to_get_ready = match step.work().sidecar() {
        Some(endpoint) => endpoint.ready_timeout,
        None => Duration::ZERO,
    };
    time_to_get_ready + step.timeout() + step.policy().limits().timeout_grace + INIT_DEADLINE_MARGIN
}

fn variable(name: &str, value: &str) -> (String, String) {
    (name.to_owned(), value.to_owned())
}
