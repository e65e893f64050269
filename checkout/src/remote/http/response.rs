//! Decides whether an HTTP response is git's answer, and explains one that is not.
//!
//! This accepts whatever git itself accepts. The response is hostile, so only a bounded part of a
//! refusal is read, and it is sanitized before it goes into a message.

use std::io::{self, Cursor, Read};

use ureq::http::{HeaderName, StatusCode, header};

use super::agent::Response;
use super::login::Login;
use crate::error::RemoteError;
use crate::remote::failure::{classify_io, classify_status};
use crate::remote::message::MAX_READ_BYTES;
use crate::remote::packet::{LENGTH_DIGITS, without_service_header};
use crate::remote::service::Service;

const OBJECT_ID_DIGITS: usize = 40;
const DUMB_SERVER: &str = "it speaks only git's dumb HTTP protocol, which has no shallow fetch; \
                           serve the repository with git http-backend, or use an ssh url";
const NO_BASIC_AUTHENTICATION: &str = "the server does not offer Basic authentication, which is \
                                       the only kind that the runner has";

/// Where a response redirects to, if it is a redirect. The location may be relative, or empty.
pub(super) fn redirect_location(response: &Response) -> Option<String> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    if !is_redirect {
        return None;
    }
    let location = response.headers().get(header::LOCATION).map(|value| value.as_bytes());
    Some(String::from_utf8_lossy(location.unwrap_or_default()).into_owned())
}

/// Returns the packets that list the server's refs, if that is what `response` holds.
pub(super) fn accept_ref_list(
    mut response: Response,
    service: Service,
    login: &Login,
) -> Result<impl Read + Send + use<>, RemoteError> {
    let expected_type = format!("application/x-{}-advertisement", service.name());
    if response.status().is_success() && media_type(&response) == expected_type {
        return without_service_header(response.into_body())
            .map_err(|error| read_failure(&error, login));
    }
    if response.status() == StatusCode::OK && is_dumb_ref_list(&mut response) {
        return Err(RemoteError::Refused(DUMB_SERVER.into()));
    }
    Err(explain_refusal(response, login))
}

/// Returns the packets that answer a `POST`, if that is what `response` holds.
pub(super) fn accept_result(
    mut response: Response,
    service: Service,
    login: &Login,
) -> Result<impl Read + Send + use<>, RemoteError> {
    let expected_type = format!("application/x-{}-result", service.name());
    if response.status().is_success() && media_type(&response) == expected_type {
        return Ok(Cursor::default().chain(response.into_body()));
    }
    if response.status() != StatusCode::OK {
        return Err(explain_refusal(response, login));
    }
    // Git does not look at the media type here. So go by whether the body starts like a packet.
    let mut start = vec![0; LENGTH_DIGITS];
    response.body_mut().read_exact(&mut start).map_err(|error| read_failure(&error, login))?;
    if !start.iter().all(u8::is_ascii_hexdigit) {
        return Err(explain_refusal(response, login));
    }
    Ok(Cursor::new(start).chain(response.into_body()))
}

fn explain_refusal(mut response: Response, login: &Login) -> RemoteError {
    match response.status() {
        StatusCode::OK => RemoteError::NotFound("the server's answer is not git's".into()),
        StatusCode::UNAUTHORIZED if offers_only_other_authentication(&response) => {
            RemoteError::Denied(format!("{}; {NO_BASIC_AUTHENTICATION}", login.describe_refusal()))
        }
        StatusCode::UNAUTHORIZED => {
            login.note_refusal();
            RemoteError::Denied(login.describe_refusal())
        }
        status => {
            // Like git, this shows the body only if it is plain text.
            let mut text = Vec::new();
            if media_type(&response) == "text/plain" {
                let _ = response.body_mut().take(MAX_READ_BYTES as u64).read_to_end(&mut text);
            }
            classify_status(status.as_u16(), &login.sanitize(&String::from_utf8_lossy(&text)))
        }
    }
}

/// Whether a 401 names ways to authenticate, such as NTLM, and Basic is not among them.
fn offers_only_other_authentication(response: &Response) -> bool {
    let challenges = header_text(response, header::WWW_AUTHENTICATE).to_ascii_lowercase();
    !challenges.is_empty() && !challenges.split([',', ' ']).any(|word| word == "basic")
}

/// A plain web server ignores the query, and sends the file `info/refs`: lines of `ID<tab>NAME`.
fn is_dumb_ref_list(response: &mut Response) -> bool {
    let mut start = [0; OBJECT_ID_DIGITS + 1];
    if response.body_mut().read_exact(&mut start).is_err() {
        return false;
    }
    start[..OBJECT_ID_DIGITS].iter().all(u8::is_ascii_hexdigit) && start[OBJECT_ID_DIGITS] == b'\t'
}

/// The `Content-Type` in lower case, without parameters such as `; charset=utf-8`.
fn media_type(response: &Response) -> String {
    let content_type = header_text(response, header::CONTENT_TYPE);
    let media_type = content_type.split([';', ',', ' ', '\t']).next().unwrap_or_default();
    media_type.to_ascii_lowercase()
}

/// The values of every header called `name`, joined by commas. It is empty if there is none.
fn header_text(response: &Response, name: HeaderName) -> String {
    let values = response.headers().get_all(name).into_iter();
    let texts: Vec<_> = values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    texts.join(",")
}

fn read_failure(error: &io::Error, login: &Login) -> RemoteError {
    classify_io(error, |text| login.sanitize(text))
}
