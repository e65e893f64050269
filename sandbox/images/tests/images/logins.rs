//! Where a stored login goes, and where it does not.

use std::process::Command;
use std::{env, fs, thread};

use serde_json::{Value, json};

use crate::fake_registry::{FakeRegistry, Reply};
use crate::fixture::{Fixture, assert_mentions};
use crate::test_image::TestImage;

const INSIDE: &str = "SANDSTEP_TEST_HAS_OWN_LOGINS";
/// `puller:hunter2`, in base64.
const LOGIN: &str = "cHVsbGVyOmh1bnRlcjI=";

/// Runs the calling test again, in a process whose `DOCKER_CONFIG` is an empty directory.
fn with_own_logins(body: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return body();
    }
    let directory = tempfile::tempdir().unwrap();
    let mut test = Command::new(env::current_exe().unwrap());
    test.args(["--exact", thread::current().name().unwrap()]);
    let output = test.env(INSIDE, "1").env("DOCKER_CONFIG", directory.path()).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stdout), "ok. 1 passed");
}

fn store_login(registry: &FakeRegistry, login: Value) {
    let path = format!("{}/config.json", env::var("DOCKER_CONFIG").unwrap());
    fs::write(path, json!({"auths": {registry.address(): login}}).to_string()).unwrap();
}

fn credentials_seen_by(server: &FakeRegistry) -> Vec<String> {
    server.requests().into_iter().filter_map(|request| request.authorization).collect()
}

#[test]
fn a_login_is_traded_for_a_token_at_the_server_that_the_registry_names() {
    with_own_logins(|| {
        let tokens = FakeRegistry::start();
        tokens.before(|request| {
            let has_password = request.authorization == Some(format!("Basic {LOGIN}"));
            Some(match has_password || request.body.contains("refresh_token=identity") {
                true => Reply::new(200, r#"{"token": "granted"}"#),
                false => Reply::new(401, ""),
            })
        });
        let registry = FakeRegistry::start();
        let name = registry.publish("1", &TestImage::saying("private"));
        let challenge = format!(r#"Bearer realm="http://{}/token",service="s""#, tokens.address());
        registry.before(move |request| {
            let is_allowed = request.authorization.as_deref() == Some("Bearer granted");
            (!is_allowed).then(|| Reply::challenge(&challenge))
        });

        assert_mentions(&Fixture::new().pull(&name).unwrap_err().cause, "store a login");
        for login in [json!({"auth": LOGIN}), json!({"identitytoken": "identity"})] {
            store_login(&registry, login);
            Fixture::new().pull(&name).unwrap();
        }

        let asked = &tokens.requests()[1].path;
        assert_eq!(asked, "/token?scope=repository%3Ateam%2Ftool%3Apull&service=s");
        assert!(credentials_seen_by(&registry).iter().all(|seen| seen == "Bearer granted"));

        for token in ["x".repeat(1 << 20), "line\nbreak".to_owned()] {
            tokens.before(move |_| Some(Reply::new(200, json!({"token": token}).to_string())));
            assert_mentions(
                &Fixture::new().pull(&name).unwrap_err().cause,
                "the registry's token is",
            );
        }
    });
}

#[test]
fn no_credential_follows_a_redirect_or_shows_in_an_error() {
    with_own_logins(|| {
        let image = TestImage::saying("private");
        let storage = FakeRegistry::start();
        storage.publish("1", &image);
        storage.before(|request| request.path.strip_prefix("/first").map(Reply::redirect));
        let registry = FakeRegistry::start();
        let name = registry.publish("1", &image);
        store_login(&registry, json!({"auth": LOGIN}));
        let first_hop = format!("http://{}/first", storage.address());
        registry.before(move |request| match request.authorization {
            None => Some(Reply::challenge("Basic realm=\"r\"")),
            Some(_) => Some(Reply::redirect(&format!("{first_hop}{}", request.path))),
        });

        Fixture::new().pull(&name).unwrap();
        assert!(credentials_seen_by(&registry).contains(&format!("Basic {LOGIN}")));

        // The other server now asks for the login, at a realm of its own.
        let challenge = format!(r#"Bearer realm="http://{}/token""#, storage.address());
        storage.before(move |_| Some(Reply::challenge(&challenge)));
        let address = storage.address();
        registry.before(move |_| Some(Reply::redirect(&format!("http://{address}/"))));
        assert_mentions(&Fixture::new().pull(&name).unwrap_err().cause, "401");
        assert_eq!(credentials_seen_by(&storage), [""; 0]);

        let echo = json!({"errors": [{"code": LOGIN, "message": LOGIN}]}).to_string();
        registry.before(move |_| Some(Reply::new(403, &*echo)));
        let cause = Fixture::new().pull(&name).unwrap_err().cause;
        assert!(!cause.to_lowercase().contains(&LOGIN.to_lowercase()), "{cause}");
    });
}
