//! Which transport a connection's URL asks for.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::RemoteError;

#[derive(Debug, PartialEq)]
pub(super) enum Address {
    Git(Url),
    Http(Url),
    Ssh(SshAddress),
    Local(PathBuf),
}

#[derive(Debug, PartialEq)]
pub(super) struct SshAddress {
    /// `host` or `user@host`.
    pub(super) destination: String,
    pub(super) port: Option<u16>,
    pub(super) path: String,
}

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self, RemoteError> {
        // The text is not repeated: it may hold a password.
        Self::recognise(text).ok_or_else(|| {
            RemoteError::Setup(
                "the url must be https://, http://, ssh://, git://, user@host:path or an absolute \
                 path, with no password in it"
                    .into(),
            )
        })
    }

    fn recognise(text: &str) -> Option<Self> {
        if text.starts_with('/') {
            return Some(Self::Local(text.into()));
        }
        if !text.contains("://") {
            let (destination, path) = text.split_once("]:").or_else(|| text.split_once(':'))?;
            return Self::ssh(destination, None, path);
        }
        let url = Url::parse(text).ok().filter(|url| url.password().is_none())?;
        match url.scheme() {
            "git" => Some(Self::Git(url)),
            "http" | "https" => Some(Self::Http(url)),
            "file" => url.to_file_path().ok().map(Self::Local),
            "ssh" => {
                let decode = |part| percent_decode_str(part).decode_utf8().ok();
                let destination = match &*decode(url.username())? {
                    "" => url.host_str()?.to_owned(),
                    user => format!("{user}@{}", url.host_str()?),
                };
                let path = decode(url.path())?;
                let in_home = path.strip_prefix('/').filter(|rest| rest.starts_with('~'));
                Self::ssh(&destination, url.port(), in_home.unwrap_or(&path))
            }
            _ => None,
        }
    }

    fn ssh(destination: &str, port: Option<u16>, path: &str) -> Option<Self> {
        let destination = destination.replace(['[', ']'], "");
        // Either could otherwise be read as an option, here or on the server.
        let plain = |word: &str| !word.is_empty() && !word.starts_with('-');
        (plain(&destination) && !destination.contains('/') && plain(path))
            .then(|| Self::Ssh(SshAddress { destination, port, path: path.to_owned() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_ssh_is_understood() {
        for (text, destination, port, path) in [
            ("git@example.com:web/site.git", "git@example.com", None, "web/site.git"),
            ("git@[2001:db8::1]:site", "git@2001:db8::1", None, "site"),
            ("ssh://git@example.com:2222/a%20b.git", "git@example.com", Some(2222), "/a b.git"),
            ("ssh://[2001:db8::1]/~web/site", "2001:db8::1", None, "~web/site"),
        ] {
            let expected = SshAddress { destination: destination.into(), port, path: path.into() };
            assert_eq!(Address::parse(text), Ok(Address::Ssh(expected)));
        }
    }

    #[test]
    fn options_passwords_and_other_schemes_are_refused() {
        assert!(Address::parse("https://example.com/site.git").is_ok());
        for text in [
            "-oProxyCommand=x:path",
            "example.com:--upload-pack=x",
            "https://user:hunter2@example.com/site.git",
            "ftp://example.com/site.git",
            "relative/path",
        ] {
            let message = Address::parse(text).unwrap_err().to_string();
            assert!(!message.contains("hunter2"));
        }
    }
}
