//! `services.yaml` and `resources.yaml`: the addresses and the directories that a flow may name.
//!
//! Like the catalog, these files belong to the machine that does the work, and each process reads
//! them again. No run stores them, so nobody who starts a run from another machine can choose them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandstep_workflow::flow::{Document, File, Service, Transport};
use sandstep_workflow::{Code, Finding, Place};
use serde::Deserialize;

use super::endpoint::{Address, CredentialName, Endpoint, KeySettings, KeyVariable};
use super::transfer::{Redirects, Transfer};
use super::{CatalogError, Problem, listing};
use crate::resources::{Resource, ResourceError};

const SERVICES: &str = "services";
const RESOURCES: &str = "resources";

/// An entry that cannot be used stops only the flows that name it.
type Entries<T> = BTreeMap<String, Result<T, Finding>>;

/// The services and resources of one folder.
#[derive(Debug, Default)]
pub struct Folder {
    path: Option<PathBuf>,
    /// `services.yaml`, for a flow to be checked against.
    pub services: Option<File>,
    endpoints: Entries<HttpService>,
    resources: Entries<Resource>,
}

#[derive(Debug)]
pub(crate) struct HttpService {
    pub endpoint: Endpoint,
    pub retries: u32,
    /// About settings that cannot be obeyed.
    pub warnings: Vec<Finding>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    base_url: Address,
    api_key_env: Option<KeyVariable>,
    credential: Option<CredentialName>,
    allow_http: Option<bool>,
    #[serde(default)]
    redirects: Redirects,
    max_response_bytes: Option<NonZeroUsize>,
}

/// Reads one byte more than a YAML file may have, so that its reader can say so.
pub fn read_file(path: &Path) -> io::Result<File> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(File::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(File { name: path.display().to_string(), bytes })
}

fn spellings(directory: &Path, stem: &str) -> [PathBuf; 2] {
    ["yaml", "yml"].map(|extension| directory.join(stem).with_extension(extension))
}

fn optional(directory: &Path, stem: &str) -> Result<Option<(File, Document)>, CatalogError> {
    for path in spellings(directory, stem) {
        match read_file(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => return Err(CatalogError { path, problem: cause.into() }),
            Ok(file) => return Ok(Some((file.clone(), Document::parse(&file).map_err(unusable)?))),
        }
    }
    Ok(None)
}

fn unusable(found: Finding) -> CatalogError {
    let path = found.file.unwrap_or_default().into();
    CatalogError { path, problem: Problem::Line(found.line, found.message) }
}

impl Folder {
    /// The directory of a flow's services: its own, or else the one above.
    pub fn of_flow(flow: &Path) -> Option<PathBuf> {
        let own = flow.parent()?;
        let above =
            own.file_name().and(own.parent()).map_or_else(|| own.join(".."), Path::to_owned);
        let has =
            |directory: &Path, stem| spellings(directory, stem).iter().any(|file| file.exists());
        let with = |stem| [own, &above].into_iter().find(|directory| has(directory, stem));
        let found = with(SERVICES).or_else(|| with(RESOURCES))?;
        Some(if found.as_os_str().is_empty() { ".".into() } else { found.to_owned() })
    }

    /// Reads the two files, of which one may be missing.
    pub fn load(directory: &Path) -> Result<Self, CatalogError> {
        let mut folder = Self { path: Some(directory.to_owned()), ..Self::default() };
        let shown = directory.strip_prefix(".").unwrap_or(directory);
        let services = optional(shown, SERVICES)?;
        let resources = optional(shown, RESOURCES)?;
        if services.is_none() && resources.is_none() {
            return Err(CatalogError { path: directory.to_owned(), problem: Problem::EmptyFolder });
        }
        if let Some((file, document)) = services {
            for (name, place, read) in Service::all(&document).map_err(unusable)? {
                if let Ok((Transport::Http, service)) = read {
                    folder.endpoints.insert(name.into(), endpoint(&document, service, &place));
                }
            }
            folder.services = Some(file);
        }
        if let Some((_, document)) = resources {
            for (name, value, place) in document.entries(RESOURCES, "provider").map_err(unusable)? {
                folder
                    .resources
                    .insert(name.into(), Resource::read(&document, value, &place, directory));
            }
        }
        Ok(folder)
    }

    /// Where it is.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn service(&self, name: &str, used_at: &Place) -> Result<&HttpService, Finding> {
        self.find(&self.endpoints, ("services.yaml", "http service"), name, used_at)
    }

    pub(crate) fn resource(&self, name: &str, used_at: &Place) -> Result<&Resource, Finding> {
        self.find(&self.resources, ("resources.yaml", "resource"), name, used_at)
    }

    /// An action is given no resource, so one that it requires may have any provider.
    pub(crate) fn check_declared(&self, name: &str, used_at: &Place) -> Option<Finding> {
        self.resource(name, used_at).err().filter(|_| !self.resources.contains_key(name))
    }

    /// An entry could not be read back, and whoever gave `recipients` wants nothing kept in clear.
    pub(crate) fn cache(&self, name: &str, used_at: &Place) -> Result<&Resource, Finding> {
        let resource = self.resource(name, used_at)?;
        if !resource.recipients.is_empty() {
            let message = format!("{name:?} has recipients, and a cache is not encrypted");
            return Err(Finding::new(Code::IllegalCombination, used_at.clone(), message));
        }
        Ok(resource)
    }

    fn find<'a, T>(
        &self,
        entries: &'a Entries<T>,
        (file, kind): (&str, &str),
        name: &str,
        used_at: &Place,
    ) -> Result<&'a T, Finding> {
        let unknown = || {
            let message = match self.path {
                Some(_) => {
                    format!("{file} has no {kind} {name:?}; it has {}", listing(entries.keys()))
                }
                None => {
                    format!("the {kind} {name:?} needs a {file}; name its folder with --services")
                }
            };
            Finding::new(Code::InvalidSpec, used_at.clone(), message)
        };
        entries.get(name).ok_or_else(unknown)?.as_ref().map_err(Finding::clone)
    }

    /// Deletes the cache entries and the records whose time is up. Gives how many, by resource.
    pub fn expire(&self) -> Vec<(&str, Result<usize, ResourceError>)> {
        let expire = |resource: &Result<Resource, Finding>| match resource {
            Ok(resource) => resource.expire(),
            Err(found) => Err(ResourceError::Unusable(found.line, found.message.clone())),
        };
        self.resources.iter().map(|(name, resource)| (&**name, expire(resource))).collect()
    }
}

fn endpoint(file: &Document, service: Service, entry: &Place) -> Result<HttpService, Finding> {
    let place = entry.at("transport_config");
    let refuse = |why: String| file.locate(Finding::new(Code::InvalidSpec, place.clone(), why));
    let config: Config = file.read(&service.transport_config.into(), &place)?;
    if config.base_url.has_query() {
        return Err(refuse("base_url may have no query; put one in the action".into()));
    }
    let transfer = Transfer {
        connect_timeout: service.connect_timeout_sec.map(|n| Duration::from_secs(n.get().into())),
        redirects: config.redirects,
        max_response_bytes: config.max_response_bytes.map(NonZeroUsize::get),
    };
    let is_via_runner = config.credential.is_some();
    if is_via_runner && transfer.redirects != Redirects::Deny {
        return Err(refuse(
            "the runner follows no redirect, so a credential needs redirects: deny".into(),
        ));
    }
    let mut warnings = Vec::new();
    if is_via_runner && transfer.connect_timeout.is_some() {
        let why = "with a credential it is the runner that connects, within a limit of its own";
        let place = entry.at("connect_timeout_sec");
        warnings.push(file.locate(Finding::new(Code::IgnoredField, place, why)));
    }
    let timeout = service.dispatch_timeout_sec.map(|seconds| seconds.get() * 1000);
    let Config { base_url, api_key_env, credential, allow_http, .. } = config;
    let keys = KeySettings { api_key_env, credential, allow_http };
    let mut endpoint = Endpoint::new(base_url, keys, timeout).map_err(refuse)?;
    endpoint.transfer = transfer;
    Ok(HttpService { endpoint, retries: service.retries.map_or(0, |n| n.get()), warnings })
}
