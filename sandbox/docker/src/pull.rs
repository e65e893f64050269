//! Has the engine pull an image, and decides whether a failed pull is worth another try.
//!
//! The engine reports a failure only as text, worded by Go's network library or by the registry.

use bollard::Docker;
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use sandstep_policy::ImageRef;
use sandstep_sandbox::PullError;

use crate::config::{UnreadableLogin, stored_login};
use crate::error::{engine_error, refusal_text};

/// Words that show that the registry could not be reached, or was overloaded or down.
const OUTAGE_WORDS: [&str; 20] = [
    "does not answer",
    "connection refused",
    "connection reset",
    "broken pipe",
    "eof",
    "timeout",
    "timed out",
    "deadline exceeded",
    "unreachable",
    "no route to host",
    "server misbehaving",
    "temporary failure",
    "stream error",
    "toomanyrequests",
    "too many requests",
    "internal server error",
    "bad gateway",
    "unavailable",
    "status: 5",
    "no space left",
];
/// Words with which registries refuse a pull that needs a login.
const LOGIN_WORDS: [&str; 6] =
    ["unauthorized", "denied", "forbidden", "authoriz", "authentica", "credentials"];

/// `default_registry` is the name under which `docker login` stores that registry's credentials.
pub async fn pull(
    docker: &Docker,
    default_registry: &str,
    name: &ImageRef,
) -> Result<(), PullError> {
    let registry = if name.on_default_registry() { default_registry } else { name.registry() };
    // A public image needs no login, so the pull is tried even if the stored one is unreadable.
    let login = stored_login(registry).await;
    let login_is_unreadable = matches!(login, Err(UnreadableLogin));

    let options = CreateImageOptions {
        from_image: Some(format!("{}/{}", name.registry(), name.repository())),
        // Without a tag, Docker would pull every tag of the repository.
        tag: Some(name.digest().or(name.tag()).unwrap_or("latest").to_owned()),
        ..Default::default()
    };
    let progress = docker.create_image(Some(options), None, login.unwrap_or(None));
    let Err(failure) = progress.try_for_each(async |_| Ok(())).await else { return Ok(()) };

    let cause = match refusal_text(&failure) {
        Some(text) if login_is_unreadable && mentions_any(&text, &LOGIN_WORDS) => {
            format!("{text} (Docker's stored credentials could not be read)")
        }
        Some(text) => text,
        None => engine_error(failure).to_string(),
    };
    // The text repeats the image's name, which may itself contain one of the words.
    let retryable = mentions_any(&cause.replace(name.repository(), ""), &OUTAGE_WORDS);
    Err(PullError { cause, retryable })
}

fn mentions_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    words.iter().any(|word| text.contains(word))
}
