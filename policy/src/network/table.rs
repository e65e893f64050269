//! Reads the `[network]` table. The files that it names are not opened here.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::bypass::Bypass;
use super::proxy::Proxy;
use crate::error::{PolicyError, Problem};
use crate::source::{Source, Text};

/// The `[network]` table, as written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of the network's settings")]
pub(crate) struct NetworkTable {
    proxy: Option<Text>,
    no_proxy: Option<Spanned<NoProxy>>,
    proxy_auth_file: Option<Text>,
    ca_file: Option<Text>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "no_proxy must be a string or a list of strings")]
enum NoProxy {
    String(String),
    List(Vec<String>),
}

/// What git and steps need in order to reach servers from the runner's network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// The proxy. With none, every host is reached directly.
    pub proxy: Option<Arc<Proxy>>,
    /// Files of certificate authorities that are trusted besides the public ones.
    pub ca_files: Vec<PathBuf>,
}

impl Network {
    pub(crate) fn read(source: &Source, table: &NetworkTable) -> Result<Self, PolicyError> {
        let proxy = table.read_proxy(source)?;
        let ca_file = source.optional_path(&table.ca_file)?;
        Ok(Self { proxy: proxy.map(Arc::new), ca_files: ca_file.into_iter().collect() })
    }

    /// A copy that also trusts a team's `ca_file`, if the team has one.
    pub(crate) fn with_ca_file(&self, ca_file: Option<PathBuf>) -> Self {
        let mut network = self.clone();
        if let Some(file) = ca_file
            && !network.ca_files.contains(&file)
        {
            network.ca_files.push(file);
        }
        network
    }
}

impl NetworkTable {
    fn read_proxy(&self, source: &Source) -> Result<Option<Proxy>, PolicyError> {
        let Some(mut proxy) = source.parse_optional(&self.proxy, Proxy::parse)? else {
            self.refuse_settings_without_proxy(source)?;
            return Ok(None);
        };
        if let Some(no_proxy) = &self.no_proxy {
            let entries = match no_proxy.get_ref() {
                NoProxy::String(text) => Bypass::parse_list(text),
                NoProxy::List(texts) => Bypass::parse_list(&texts.join(",")),
            };
            proxy.no_proxy = entries.map_err(|problem| source.error(no_proxy, problem))?;
        }
        proxy.auth_file = source.optional_path(&self.proxy_auth_file)?;
        Ok(Some(proxy))
    }

    /// Refuses the keys that would be ignored because there is no `proxy`.
    fn refuse_settings_without_proxy(&self, source: &Source) -> Result<(), PolicyError> {
        let needs_proxy = |key| Problem::Needs { key, needs: "proxy" };
        if let Some(no_proxy) = &self.no_proxy {
            return Err(source.error(no_proxy, needs_proxy("no_proxy")));
        }
        if let Some(file) = &self.proxy_auth_file {
            return Err(source.error(file, needs_proxy("proxy_auth_file")));
        }
        Ok(())
    }
}
