//! The defaults and limits of the fields that every kind of step has.
//!
//! The values come straight from the caller. These checks are the same under every policy.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use sandstep_checkout::GitRef;
use sandstep_policy::{CPUS_RANGE, ImageRef, MAX_TIMEOUT, MemoryLimit, PathGlob, quote};
use sandstep_protocol::{CommonFields, History, MAX_COMMAND_BYTES, Network};

use super::error::{AdmitError, invalid};
use crate::secrets::Mask;

/// The variable that holds a container step's inputs.
pub const INPUT_VARIABLE: &str = "CONTAINER_STEP_INPUT";
/// The variable that names a file with those inputs.
pub const INPUT_FILE_VARIABLE: &str = "CONTAINER_STEP_INPUT_FILE";

const TIMEOUT_RANGE_MS: RangeInclusive<u64> = 1000..=MAX_TIMEOUT.as_millis() as u64;
/// The kernel's limit on one `NAME=value`, with its closing NUL.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
const MAX_ENV_ENTRIES: usize = 256;
const MAX_ENV_BYTES: usize = 512 << 10;
const MAX_RECORDED_NAME_CHARS: usize = 64;
const MAX_GLOBS: usize = 64;
const MAX_GLOB_BYTES: usize = 256;
const MAX_LABELS: usize = 32;
/// The limit on one label's name and value together.
const MAX_LABEL_BYTES: usize = 1024;

/// A request's [`CommonFields`], parsed and within their limits. The policy has not seen them yet.
pub(super) struct CheckedFields {
    pub connection: String,
    pub image: ImageRef,
    pub image_as_written: String,
    pub network: Option<Network>,
    pub memory: Option<MemoryLimit>,
    pub millicpus: Option<u32>,
    pub timeout: Option<Duration>,
    pub env: BTreeMap<String, String>,
    pub secret_names: Vec<String>,
    pub credential_names: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub artifacts: Vec<PathGlob>,
    pub history: Option<History>,
    pub git_ref: Option<GitRef>,
    pub submodules: bool,
    pub lfs: bool,
}

impl CheckedFields {
    /// Checks the fields in this order, and reports the first that is wrong.
    pub fn check(common: CommonFields) -> Result<Self, AdmitError> {
        Ok(Self {
            image: ImageRef::parse(&common.image).map_err(|problem| invalid("image", problem))?,
            image_as_written: common.image,
            memory: parse_optional("memory", common.memory.as_deref(), MemoryLimit::parse)?,
            millicpus: common.cpus.map(check_cpus).transpose()?,
            timeout: common.timeout_ms.map(check_timeout).transpose()?,
            env: check_env(common.env)?,
            labels: check_labels(common.labels)?,
            artifacts: check_globs("artifacts", &common.artifacts)?,
            history: common.history,
            git_ref: check_ref(&common.git_ref)?,
            submodules: common.submodules.unwrap_or(false),
            lfs: common.lfs.unwrap_or(false),
            // Only the policy can judge these four.
            connection: common.connection,
            network: common.network,
            secret_names: common.secrets,
            credential_names: common.credentials,
        })
    }

    /// The first field that is set, of those that mean nothing without a checkout.
    pub fn first_about_the_checkout(&self) -> Option<&'static str> {
        let fields = [
            ("history", self.history.is_some()),
            ("submodules", self.submodules),
            ("lfs", self.lfs),
        ];
        fields.into_iter().find_map(|(field, is_set)| is_set.then_some(field))
    }
}

pub(super) fn check_command(command: String) -> Result<String, AdmitError> {
    if command.trim().is_empty() {
        return Err(invalid("command", "it is empty"));
    }
    if command.contains('\0') {
        return Err(invalid("command", "it holds a NUL character"));
    }
    if command.len() > MAX_COMMAND_BYTES {
        let problem = format!("{} bytes, and Linux allows {MAX_COMMAND_BYTES}", command.len());
        return Err(invalid("command", problem));
    }
    Ok(command)
}

pub(super) fn check_ref(text: &Option<String>) -> Result<Option<GitRef>, AdmitError> {
    parse_optional("ref", text.as_deref().map(str::trim), GitRef::parse)
}

/// Parses a field that may be absent.
pub(super) fn parse_optional<T, E: Display>(
    field: &'static str,
    text: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, AdmitError> {
    let Some(text) = text else { return Ok(None) };
    parse(text).map(Some).map_err(|problem| invalid(field, problem))
}

pub(super) fn check_range<T: PartialOrd + Display>(
    field: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, AdmitError> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(invalid(field, format!("{value} is not between {} and {}", range.start(), range.end())))
}

/// Gives the CPU limit in thousandths of a core.
fn check_cpus(cpus: f64) -> Result<u32, AdmitError> {
    let cpus = check_range("cpus", cpus, CPUS_RANGE)?;
    Ok((cpus * 1000.0).round() as u32)
}

fn check_timeout(ms: u64) -> Result<Duration, AdmitError> {
    check_range("timeoutMs", ms, TIMEOUT_RANGE_MS).map(Duration::from_millis)
}

/// Whether the kernel would start a program with this variable in its environment.
pub fn fits_in_a_variable(name: &str, value: &str) -> bool {
    name.len() + value.len() + "=\0".len() <= MAX_VARIABLE_BYTES
}

pub(super) fn check_env(
    env: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, AdmitError> {
    let bytes: usize = env.iter().map(|(name, value)| name.len() + value.len()).sum();
    if env.len() > MAX_ENV_ENTRIES || bytes > MAX_ENV_BYTES {
        let problem = format!("the limit is {MAX_ENV_ENTRIES} variables and 512 KiB");
        return Err(invalid("env", problem));
    }
    for (name, value) in &env {
        if let Some(problem) = problem_with_variable(name, value) {
            return Err(invalid("env", format!("{:?} {problem}", quote(name).up_to(80))));
        }
    }
    Ok(env)
}

fn problem_with_variable(name: &str, value: &str) -> Option<&'static str> {
    if name.is_empty() || name.contains(['=', '\0']) {
        Some("is not the name of a variable")
    } else if name == INPUT_VARIABLE || name == INPUT_FILE_VARIABLE {
        Some("is set by the runner")
    } else if value.contains('\0') {
        Some("holds a NUL character")
    } else if !fits_in_a_variable(name, value) {
        Some("is over 128 KiB")
    } else {
        None
    }
}

pub(super) fn check_globs(
    field: &'static str,
    globs: &[String],
) -> Result<Vec<PathGlob>, AdmitError> {
    if globs.len() > MAX_GLOBS || globs.iter().any(|glob| glob.len() > MAX_GLOB_BYTES) {
        let problem = format!("the limit is {MAX_GLOBS} globs of {MAX_GLOB_BYTES} bytes each");
        return Err(invalid(field, problem));
    }
    let parse = |glob: &String| PathGlob::parse(glob.trim()).map_err(|error| invalid(field, error));
    globs.iter().map(parse).collect()
}

pub(super) fn check_labels(
    labels: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, AdmitError> {
    let too_long = labels.iter().any(|(name, value)| name.len() + value.len() > MAX_LABEL_BYTES);
    if too_long || labels.len() > MAX_LABELS {
        let problem = format!("the limit is {MAX_LABELS} labels of {MAX_LABEL_BYTES} bytes each");
        return Err(invalid("labels", problem));
    }
    Ok(labels)
}

pub(super) fn mask_labels(
    labels: &BTreeMap<String, String>,
    mask: &Mask,
) -> BTreeMap<String, String> {
    labels.iter().map(|(name, value)| (mask.text(name), mask.text(value))).collect()
}

/// The names of a request's variables, for its record. A long one is cut short.
pub(super) fn mask_variable_names(env: &BTreeMap<String, String>, mask: &Mask) -> Vec<String> {
    let recorded = |name: &String| mask.text(name).chars().take(MAX_RECORDED_NAME_CHARS).collect();
    env.keys().map(recorded).collect()
}
