//! The requests of one pull or check to one repository: logs in when asked to, and words a refusal.
//!
//! A step's caller reads these errors, and a server's text could repeat the runner's login. So of a
//! refusal only the status is passed on, and the registry's error code if it is a standard one.

use hyper::StatusCode;
use hyper::header::HeaderValue;
use sandstep_policy::{ImageRef, Network};
use serde_json::Value;
use tokio::sync::Mutex;

use super::connect::Connector;
use super::http::{self, Answer};
use super::login::{Challenge, Login, bearer_from};
use crate::error::ImageError;

const MAX_REFUSAL_BYTES: u64 = 64 << 10;
const STANDARD_CODES: [&str; 8] = [
    "BLOB_UNKNOWN",
    "DENIED",
    "MANIFEST_UNKNOWN",
    "NAME_INVALID",
    "NAME_UNKNOWN",
    "TOOMANYREQUESTS",
    "UNAUTHORIZED",
    "UNSUPPORTED",
];

pub struct Session {
    connector: Connector,
    repository: String,
    login: Login,
    /// What last satisfied the registry. A token may expire during a long pull.
    authorization: Mutex<Option<HeaderValue>>,
}

impl Session {
    pub async fn open(name: &ImageRef, network: Network) -> Result<Self, ImageError> {
        Ok(Self {
            connector: http::in_time(Connector::new(network, name.api_host())).await?,
            repository: name.repository().to_owned(),
            login: Login::stored_for(name).await,
            authorization: Mutex::new(None),
        })
    }

    /// Asks for `path` within the repository, and returns only an answer with the status 200.
    pub async fn get(&self, path: &str) -> Result<Answer, ImageError> {
        self.require_success(self.request(path).await?).await
    }

    /// As [`Self::get`], but the status 404 is no error.
    pub async fn find(&self, path: &str) -> Result<Option<Answer>, ImageError> {
        let answer = self.request(path).await?;
        if answer.response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.require_success(answer).await.map(Some)
    }

    async fn request(&self, path_and_query: &str) -> Result<Answer, ImageError> {
        let mut url = self.connector.registry.clone();
        let (path, query) = match path_and_query.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (path_and_query, None),
        };
        url.set_path(&format!("/v2/{}/{path}", self.repository));
        url.set_query(query);

        let authorization = self.authorization.lock().await.clone();
        let mut answer = http::get(&self.connector, url.clone(), authorization.as_ref()).await?;
        if let Some(authorization) = self.answer_challenge(&answer).await? {
            answer = http::get(&self.connector, url, Some(&authorization)).await?;
            *self.authorization.lock().await = Some(authorization);
        }
        Ok(answer)
    }

    /// Returns what to send with a second try, if `answer` asks for a login.
    async fn answer_challenge(&self, answer: &Answer) -> Result<Option<HeaderValue>, ImageError> {
        // Another server must not get to name where the login is sent.
        if answer.response.status() != StatusCode::UNAUTHORIZED || answer.is_from_elsewhere {
            return Ok(None);
        }
        match Challenge::find(answer.response.headers()) {
            None => Ok(None),
            Some(Challenge::Basic) => Ok(self.login.basic()),
            Some(Challenge::Bearer { realm, service }) => {
                let Self { connector, repository, login, .. } = self;
                let grant = login.ask_for_token(connector, realm, service.as_deref(), repository);
                Ok(Some(bearer_from(self.require_success(grant.await?).await?).await?))
            }
        }
    }

    async fn require_success(&self, answer: Answer) -> Result<Answer, ImageError> {
        let status = answer.response.status();
        if status == StatusCode::OK {
            return Ok(answer);
        }
        let mut cause = format!("the registry answered {status}");
        if let Some(code) = standard_code(answer).await {
            cause += &format!(": {}", code.to_lowercase().replace('_', " "));
        }
        if matches!(status.as_u16(), 401 | 403) {
            cause += &format!(" ({})", self.login.advice());
        }
        let retryable = matches!(status.as_u16(), 408 | 429 | 500..);
        Err(ImageError::Source { cause, retryable })
    }
}

async fn standard_code(refusal: Answer) -> Option<&'static str> {
    let body = refusal.read("a refusal", MAX_REFUSAL_BYTES).await.ok()?;
    let body: Value = serde_json::from_slice(&body).ok()?;
    STANDARD_CODES.into_iter().find(|&code| body["errors"][0]["code"] == code)
}
