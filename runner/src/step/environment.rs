//! A step's program, variables and working directory.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use sandstep_protocol::ApiError;
use sandstep_sandbox::{Command, HOSTNAME, Image, Sandbox, SandboxError, WORKSPACE};

use super::prepare::{CHECKOUT, HOME, no_sandbox};
use super::{Task, trust};
use crate::admit::{
    Admitted, ContainerWork, INPUT_FILE_VARIABLE, INPUT_VARIABLE, ResultTransport, Work,
    fits_in_a_variable,
};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LAST_RESORT_MARGIN: Duration = Duration::from_secs(5);

pub fn command(Task { step, .. }: Task<'_>, sandbox: &Sandbox) -> Result<Command, ApiError> {
    let image = &sandbox.shape().image;
    let (program, args) = program(step.work().command(), image).map_err(no_sandbox)?;
    let own = own_variables(step.work(), sandbox);
    let own = own.map_err(|cause| no_sandbox(SandboxError::Storage(cause)))?;

    let pair = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    let mut env = Vec::from([("PATH", DEFAULT_PATH), ("HOSTNAME", HOSTNAME)].map(pair));
    env.extend_from_slice(image.env());
    let inherited = env.len();
    let own = own.into_iter().chain(trust::variables(step, sandbox)?);
    env.extend(own.map(|(name, value)| (name.to_owned(), value)));
    env.extend(step.team().env().clone());
    env.extend(step.env().clone());
    env.extend(step.secrets().variables());
    let directory = match step.work() {
        Work::Shell(_) => format!("{WORKSPACE}/{CHECKOUT}"),
        Work::Container(_) => WORKSPACE.to_owned(),
    };
    let relocations = super::toolchains::relocations(&env, inherited);
    let search_path = search_path(&env);
    let workdir = image.workdir().filter(|_| step.work().command().is_none()).map(Into::into);
    let last_resort_seconds = last_resort(step).as_secs() as u32;
    Ok(Command {
        program,
        search_path,
        args,
        env,
        directory,
        workdir,
        last_resort_seconds,
        relocations,
    })
}

/// A little more than the longest that the runner lets the step run.
fn last_resort(step: &Admitted) -> Duration {
    let getting_ready = match step.work() {
        Work::Container(ContainerWork {
            transport: ResultTransport::Sidecar(endpoint), ..
        }) => endpoint.ready_timeout,
        _ => Duration::ZERO,
    };
    getting_ready + step.timeout() + LAST_RESORT_MARGIN
}

/// Where to look for `sh` or the entrypoint: in the step's `PATH`, and then in those that it
/// replaced. Whoever sets `PATH` for a command does not mean to lose the shell that runs it.
fn search_path(env: &[(String, String)]) -> String {
    let paths = env.iter().rev().filter(|(name, _)| name == "PATH");
    let mut seen = HashSet::new();
    let directories = paths.flat_map(|(_, path)| path.split(':'));
    directories.filter(|directory| seen.insert(*directory)).collect::<Vec<_>>().join(":")
}

fn program(script: Option<&str>, image: &Image) -> Result<(String, Vec<String>), SandboxError> {
    match (script, image.entrypoint()) {
        // Without `--`, the shell would take a script that starts with a dash for its own option.
        (Some(script), _) => Ok(("sh".into(), ["-c", "--", script].map(Into::into).into())),
        (None, [program, args @ ..]) => Ok((program.clone(), args.to_vec())),
        (None, []) => {
            Err(SandboxError::ImageUnfit("it has no ENTRYPOINT or CMD; give a command".into()))
        }
    }
}

/// The variables that the runner sets, after making what they name.
fn own_variables(work: &Work, sandbox: &Sandbox) -> io::Result<Vec<(&'static str, String)>> {
    let Work::Container(work) = work else {
        let home = sandbox.add_directory(HOME)?;
        sandbox.set_home(&home)?;
        return Ok(vec![("HOME", home), ("TMPDIR", sandbox.add_directory("tmp")?)]);
    };
    let mut variables = vec![("HOME", "/tmp".into()), ("TMPDIR", "/tmp".into())];
    let inputs = work.inputs.as_str();
    if fits_in_a_variable(INPUT_VARIABLE, inputs) {
        variables.push((INPUT_VARIABLE, inputs.to_owned()));
    }
    if work.input_file {
        variables.push((INPUT_FILE_VARIABLE, sandbox.add_file("input.json", inputs.as_bytes())?));
    }
    Ok(variables)
}
