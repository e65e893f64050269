//! How the interpreter connects to a server, which redirects it follows, and how much it reads.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Url};
use serde::Deserialize;

const MAX_REDIRECTS: usize = 5;

/// The settings that a flow's HTTP service may have. The default changes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer {
    pub connect_timeout: Option<Duration>,
    pub redirects: Redirects,
    /// It can only lower the limit on every answer.
    pub max_response_bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Redirects {
    #[default]
    Deny,
    /// To the same scheme, host and port, so that neither the key nor the body goes anywhere else.
    SameOrigin,
}

impl Transfer {
    pub fn configure(self, mut builder: ClientBuilder, server: &Url) -> ClientBuilder {
        if let Some(limit) = self.connect_timeout {
            builder = builder.connect_timeout(limit);
        }
        if self.redirects == Redirects::Deny {
            return builder;
        }
        let origin = server.origin();
        builder.referer(false).redirect(Policy::custom(move |attempt| {
            let target = attempt.url();
            let has_user = !target.username().is_empty() || target.password().is_some();
            if target.origin() == origin && !has_user && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        }))
    }

    /// Why a redirect was not followed.
    pub fn redirect_rule(self) -> String {
        match self.redirects {
            Redirects::Deny => "no redirect is followed".into(),
            Redirects::SameOrigin => {
                format!("only {MAX_REDIRECTS} redirects within the same origin are followed")
            }
        }
    }
}
