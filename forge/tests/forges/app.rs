//! Logging in as a GitHub App.

use std::fs;
use std::path::PathBuf;

use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::symm::Cipher;
use sandstep_forge::ForgeError;
use sandstep_policy::{ForgeLogin, GitHubApp};
use sandstep_testkit::forge::{Fault, Imitates, StandIn};
use serde_json::json;

use crate::fixture::{Caller, assert_permanent, start, titled};

fn start_app() -> (StandIn, Caller, PathBuf) {
    let (server, mut caller) = start(Imitates::GitHub);
    let key_file = server.install_app();
    let app = GitHubApp { id: StandIn::APP_ID.to_owned(), key_file: key_file.clone() };
    caller.forge.login = ForgeLogin::GitHubApp(app);
    (server, caller, key_file)
}

fn git_token(caller: &Caller) -> Result<String, ForgeError> {
    caller.forges.git_token(caller, &caller.forge).map(|token| token.expose().to_owned())
}

#[test]
fn one_token_for_the_repository_serves_until_it_is_refused() {
    let (server, caller, _) = start_app();
    assert_eq!(git_token(&caller).unwrap(), StandIn::app_token(1));
    assert_eq!(server.requests()[1].body, json!({"repositories": ["app"]}));
    caller.open("fix", &titled("T")).unwrap();
    assert_eq!(server.app_token_count(), 1);

    server.revoke_app_tokens();
    caller.open("fix", &titled("T")).unwrap();
    assert_eq!(git_token(&caller).unwrap(), StandIn::app_token(2));

    for _ in 0..2 {
        server.fail_next("GET", "/pulls", Fault::Answer(401, "{}".into()));
    }
    assert_permanent(&caller.open("fix", &titled("T")).unwrap_err(), "401");
    assert_eq!(server.app_token_count(), 3);
}

#[test]
fn a_token_near_its_end_is_renewed() {
    let (server, caller, _) = start_app();
    server.set_app_token_seconds(600);
    assert_ne!(git_token(&caller).unwrap(), git_token(&caller).unwrap());
}

#[test]
fn a_wrong_key_or_repository_says_what_to_fix() {
    let (server, mut caller, key_file) = start_app();
    server.set_app_token_seconds(600);
    let key = PKey::private_key_from_pem(&fs::read(&key_file).unwrap()).unwrap();
    let encrypted = key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"pass");
    let cases = [
        (encrypted.unwrap(), "without a passphrase"),
        (PKey::generate_ed25519().unwrap().private_key_to_pem_pkcs8().unwrap(), "not an RSA"),
        (Rsa::generate(2048).unwrap().private_key_to_pem().unwrap(), "key_file is its key"),
    ];
    for (pem, words) in cases {
        fs::write(&key_file, pem).unwrap();
        assert_permanent(&git_token(&caller).unwrap_err(), words);
    }
    let pkcs8 = String::from_utf8(key.private_key_to_pem_pkcs8().unwrap()).unwrap();
    fs::write(&key_file, format!("\u{feff}{}", pkcs8.replace('\n', "\r\n"))).unwrap();
    git_token(&caller).unwrap();

    caller.forge.repository = "acme/other".to_owned();
    assert_permanent(&git_token(&caller).unwrap_err(), "install the app");
}
