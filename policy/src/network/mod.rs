//! The network that the runner stands in: its proxy and its private authorities.

mod bypass;
mod proxy;

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use crate::error::{PolicyError, Problem};
use crate::source::{Source, Text};
use bypass::Bypass;
pub use proxy::{Direct, Endpoint, Proxy, ProxyError, ProxySettings};

/// The `[network]` table, as written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of the network's settings")]
pub(crate) struct NetworkTable {
    proxy: Option<Text>,
    no_proxy: Option<Spanned<Words>>,
    proxy_auth_file: Option<Text>,
    ca_file: Option<Text>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "no_proxy must be a string or a list of strings")]
enum Words {
    One(String),
    Several(Vec<String>),
}

/// What git and steps need to get out of the runner's network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// With none, every host is dialled directly.
    pub proxy: Option<Arc<Proxy>>,
    /// Files of authorities that are trusted beside the public ones.
    pub ca_files: Vec<PathBuf>,
}

impl Network {
    pub(crate) fn read(source: &Source, table: &NetworkTable) -> Result<Self, PolicyError> {
        let proxy = table.proxy(source)?.map(Arc::new);
        Self { proxy, ca_files: Vec::new() }.trusting(source, &table.ca_file)
    }

    /// The same network, with one more `ca_file`.
    pub(crate) fn trusting(
        &self,
        source: &Source,
        file: &Option<Text>,
    ) -> Result<Self, PolicyError> {
        let mut network = self.clone();
        let file = file.as_ref().map(|file| source.path(file)).transpose()?;
        network.ca_files.extend(file.filter(|file| !self.ca_files.contains(file)));
        Ok(network)
    }
}

impl NetworkTable {
    fn proxy(&self, source: &Source) -> Result<Option<Proxy>, PolicyError> {
        let Some(mut proxy) = source.optional(&self.proxy, Proxy::parse)? else {
            let needs = |key| Problem::Needs { key, needs: "proxy" };
            return match (&self.no_proxy, &self.proxy_auth_file) {
                (Some(words), _) => Err(source.error(words, needs("no_proxy"))),
                (_, Some(file)) => Err(source.error(file, needs("proxy_auth_file"))),
                (None, None) => Ok(None),
            };
        };
        if let Some(words) = &self.no_proxy {
            let rules = match words.get_ref() {
                Words::One(text) => Bypass::parse_list(text),
                Words::Several(texts) => Bypass::parse_list(&texts.join(",")),
            };
            proxy.no_proxy = rules.map_err(|problem| source.error(words, problem))?;
        }
        proxy.auth_file =
            self.proxy_auth_file.as_ref().map(|file| source.path(file)).transpose()?;
        Ok(Some(proxy))
    }
}
