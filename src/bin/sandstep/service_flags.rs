//! The flags that describe a step's services.

use sandstep_policy::MemoryLimit;
use sandstep_protocol::Service;

use crate::failure::Failure;
use crate::values;

type ParseError = Box<dyn std::error::Error + Send + Sync>;

#[derive(clap::Args)]
#[group(id = "services_of_step")]
pub struct Args {
    /// Run a server beside the step, which reaches it as NAME:PORT [repeatable]
    #[arg(long, value_name = "NAME:PORT=IMAGE", value_parser = service)]
    service: Vec<Service>,
    /// Set a variable of that service [repeatable]
    #[arg(long, value_name = "NAME:VARIABLE[=VALUE]", value_parser = |text: &str| for_service(text, values::variable))]
    service_env: Vec<(String, (String, String))>,
    /// Run this script in that service, in place of its image's entrypoint
    #[arg(long, value_name = "NAME:SCRIPT", value_parser = |text: &str| for_service(text, str::parse::<String>))]
    service_command: Vec<(String, String)>,
    /// That service's memory limit [default: 512m]
    #[arg(long, value_name = "NAME:SIZE", value_parser = |text: &str| for_service(text, MemoryLimit::parse))]
    service_memory: Vec<(String, MemoryLimit)>,
    /// How long that service may take to accept a connection [default: 60s]
    #[arg(long, value_name = "NAME:DURATION", value_parser = |text: &str| for_service(text, values::millis))]
    service_timeout: Vec<(String, u64)>,
}

impl Args {
    /// Refuses a setting for a service that there is not.
    pub fn check(&self) -> Result<(), Failure> {
        let is_known = |name: &String| self.service.iter().any(|service| service.name == *name);
        let mut names = (self.service_env.iter().map(|(name, _)| name))
            .chain(self.service_command.iter().map(|(name, _)| name))
            .chain(self.service_memory.iter().map(|(name, _)| name))
            .chain(self.service_timeout.iter().map(|(name, _)| name));
        names
            .find(|name| !is_known(name))
            .map_or(Ok(()), |name| Err(Failure::UnknownService(name.clone())))
    }

    pub fn most_memory(&self) -> Option<MemoryLimit> {
        self.service_memory.iter().map(|(_name, memory)| *memory).max()
    }

    pub fn services(&self) -> Vec<Service> {
        let with_settings = |service: &Service| Service {
            env: values_for(service, &self.service_env).collect(),
            command: values_for(service, &self.service_command).last(),
            memory: values_for(service, &self.service_memory)
                .last()
                .map(|memory| memory.to_string()),
            ready_timeout_ms: values_for(service, &self.service_timeout).last(),
            ..service.clone()
        };
        self.service.iter().map(with_settings).collect()
    }
}

fn values_for<T: Clone>(service: &Service, settings: &[(String, T)]) -> impl Iterator<Item = T> {
    settings.iter().filter(|(name, _)| *name == service.name).map(|(_, value)| value.clone())
}

fn service(text: &str) -> Result<Service, ParseError> {
    let parse = || {
        let (address, image) = text.split_once('=')?;
        let (name, port) = address.split_once(':')?;
        Some(Service {
            name: name.trim().to_ascii_lowercase(),
            port: port.trim().parse().ok()?,
            image: image.trim().to_owned(),
            ..Service::default()
        })
    };
    parse().ok_or_else(|| "write NAME:PORT=IMAGE, such as db:5432=postgres:16".into())
}

/// A service's name, a colon, and a value.
fn for_service<T, E: Into<ParseError>>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<(String, T), ParseError> {
    let (name, value) = text.split_once(':').ok_or("start with the service's name and a colon")?;
    Ok((name.trim().to_ascii_lowercase(), parse(value).map_err(Into::into)?))
}
