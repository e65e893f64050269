//! A request's `services`: their defaults and limits, and what the policy says to them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use sandstep_policy::{AllowedImage, ImageRef, ImageRefusal, MemoryLimit, Team, quote};
use sandstep_protocol::{MAX_SERVICES, Service, ServiceRecord};
use sandstep_sandbox::HOSTNAME;

use super::error::{AdmitError, invalid};
use super::fields::{check_command, check_env, check_range, parse_optional};
use crate::secrets::Mask;

/// The longest that a step waits for its services.
pub const MAX_SERVICE_READY_TIME: Duration = Duration::from_secs(300);

const DEFAULT_READY_TIMEOUT_MS: u64 = 60_000;
const READY_TIMEOUT_RANGE_MS: RangeInclusive<u64> =
    1000..=MAX_SERVICE_READY_TIME.as_millis() as u64;
const DEFAULT_MEMORY: &str = "512m";
/// All of a step's commands must fit in one line of the audit log.
const MAX_COMMAND_BYTES: usize = 32 << 10;
const MAX_NAME_BYTES: usize = 63;
/// A sandbox's connections to this port go to the runner's DNS server.
const DNS_PORT: u16 = 53;

/// A service whose fields are within their limits. The policy has not seen it yet.
pub struct CheckedService {
    /// A host name of one label, in lower case.
    pub name: String,
    pub port: u16,
    /// With `None`, the image's entrypoint runs.
    pub command: Option<String>,
    pub env: BTreeMap<String, String>,
    pub ready_timeout: Duration,
    image: ImageRef,
    image_as_written: String,
    memory: Option<MemoryLimit>,
}

/// A service whose image and memory the policy allows.
pub struct AdmittedService {
    pub fields: CheckedService,
    pub image: AllowedImage,
    pub memory: MemoryLimit,
}

/// The services' records, and the services unless the image of one is refused.
pub(super) type ServicesAdmission =
    (Vec<ServiceRecord>, Result<Vec<AdmittedService>, ImageRefusal>);

pub(super) fn check_services(services: Vec<Service>) -> Result<Vec<CheckedService>, AdmitError> {
    if services.len() > MAX_SERVICES {
        return Err(invalid("services", format!("the limit is {MAX_SERVICES}")));
    }
    let mut checked: Vec<CheckedService> = Vec::new();
    for service in services {
        let name = quote(&service.name).up_to(80).to_string();
        let in_service =
            |problem: &dyn Display| invalid("services", format!("\"{name}\": {problem}"));
        let service = check_service(service).map_err(|error| in_service(&error))?;
        if checked.iter().any(|other| other.name == service.name) {
            return Err(in_service(&"there are two of that name"));
        }
        checked.push(service);
    }
    Ok(checked)
}

fn check_service(service: Service) -> Result<CheckedService, AdmitError> {
    let Service { name, image, port, command, env, memory, ready_timeout_ms } = service;
    if port == DNS_PORT {
        return Err(invalid("port", "53 is that of the sandbox's DNS server"));
    }
    if command.as_ref().is_some_and(|command| command.len() > MAX_COMMAND_BYTES) {
        return Err(invalid("command", format!("the limit is {} KiB", MAX_COMMAND_BYTES >> 10)));
    }
    let ready_ms = ready_timeout_ms.unwrap_or(DEFAULT_READY_TIMEOUT_MS);
    Ok(CheckedService {
        name: check_name(&name)?,
        port: check_range("port", port, 1..=u16::MAX)?,
        command: command.map(check_command).transpose()?,
        env: check_env(env)?,
        ready_timeout: Duration::from_millis(check_range(
            "readyTimeoutMs",
            ready_ms,
            READY_TIMEOUT_RANGE_MS,
        )?),
        image: ImageRef::parse(&image).map_err(|problem| invalid("image", problem))?,
        image_as_written: image,
        memory: parse_optional("memory", memory.as_deref(), MemoryLimit::parse)?,
    })
}

/// The name goes into `/etc/hosts`. It has no dot, so it cannot stand in for a host on the internet.
fn check_name(name: &str) -> Result<String, AdmitError> {
    let name = name.to_ascii_lowercase();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    if !is_plain || !name.starts_with(char::is_alphabetic) || name.len() > MAX_NAME_BYTES {
        let problem = format!(
            "it must start with a letter, and have up to {MAX_NAME_BYTES} letters, digits, - and _"
        );
        return Err(invalid("name", problem));
    }
    if name == "localhost" || name == HOSTNAME {
        return Err(invalid("name", "it is the step's own"));
    }
    Ok(name)
}

pub(super) fn admit_services(
    team: &Team,
    services: Vec<CheckedService>,
    mask: &Mask,
) -> Result<ServicesAdmission, AdmitError> {
    let mut records = Vec::new();
    let mut admitted = Vec::new();
    for fields in services {
        let memory = fields.memory.unwrap_or_else(|| default_memory(team));
        team.admit_memory(memory)?;
        let image = team.admit_image(&fields.image);
        records.push(ServiceRecord {
            name: fields.name.clone(),
            port: fields.port,
            image: fields.image_as_written.clone(),
            pinned_image: image.as_ref().ok().and_then(AllowedImage::pinned_name),
            command: fields.command.as_ref().map(|command| mask.text(command)),
            ..ServiceRecord::default()
        });
        admitted.push(image.map(|image| AdmittedService { fields, image, memory }));
    }
    Ok((records, admitted.into_iter().collect()))
}

/// The default is cut down for a team that may not have so much.
fn default_memory(team: &Team) -> MemoryLimit {
    let usual =
        MemoryLimit::parse(DEFAULT_MEMORY).ok().filter(|usual| team.admit_memory(*usual).is_ok());
    usual.unwrap_or(team.default_memory())
}

/// Checks that the images of an earlier job's services are still allowed.
pub(super) fn admit_images_again(
    team: &Team,
    services: &[ServiceRecord],
) -> Result<Vec<AllowedImage>, ImageRefusal> {
    let images = services.iter().filter_map(|service| ImageRef::parse(&service.image).ok());
    images.map(|image| team.admit_image(&image)).collect()
}

/// The services of a step or a session, for the record of a commit that is made of its work.
pub(super) fn without_commands(services: &[ServiceRecord]) -> Vec<ServiceRecord> {
    services.iter().map(|service| ServiceRecord { command: None, ..service.clone() }).collect()
}

impl CheckedService {
    /// The size of its bulky fields.
    pub(super) fn text_bytes(&self) -> usize {
        let env_bytes: usize = self.env.iter().map(|(name, value)| name.len() + value.len()).sum();
        env_bytes + self.command.as_ref().map_or(0, String::len)
    }
}
