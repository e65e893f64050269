//! What an LFS server sends, as the batch API defines it. Unknown fields are ignored.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::LfsError;

/// The most bytes in one answer that is not content. A batch of signed links has about 200 KiB.
pub const MAX_MESSAGE_BYTES: u64 = 4 << 20;

/// Where to send a request, and with which headers. Both may hold a token, so it has no `Debug`.
#[derive(Clone, Deserialize)]
pub struct Link {
    #[serde(default)]
    pub(crate) href: String,
    pub(crate) header: Option<BTreeMap<String, String>>,
}

impl Link {
    /// A link that has no headers.
    pub fn to(href: String) -> Self {
        Self { href, header: None }
    }

    /// Reads what `git-lfs-authenticate` printed. It need not name an address.
    pub fn parse(json: &[u8], usual_href: String) -> Result<Self, LfsError> {
        let unreadable = |_| LfsError::permanent("git-lfs-authenticate did not answer with a link");
        let link: Self = serde_json::from_slice(json).map_err(unreadable)?;
        Ok(if link.href.is_empty() { Self { href: usual_href, ..link } } else { link })
    }
}

#[derive(Deserialize)]
pub(crate) struct BatchAnswer {
    pub(crate) transfer: Option<String>,
    pub(crate) objects: Vec<ObjectAnswer>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct ObjectAnswer {
    pub(crate) oid: String,
    /// The links carry all the rights that they need.
    pub(crate) authenticated: Option<bool>,
    /// In the answer to an upload, an object that the server already has comes with none.
    pub(crate) actions: Option<Actions>,
    pub(crate) error: Option<Complaint>,
}

#[derive(Clone, Default, Deserialize)]
pub(crate) struct Actions {
    pub(crate) download: Option<Link>,
    pub(crate) upload: Option<Link>,
    pub(crate) verify: Option<Link>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Complaint {
    pub(crate) code: u16,
    pub(crate) message: String,
}
