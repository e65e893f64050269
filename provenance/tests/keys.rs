//! Each kind of key that `ssh-keygen` makes gives a signature that `ssh-keygen` accepts, and
//! the signatures that `ssh-keygen` makes are checked rightly.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandstep_provenance::{KeyError, SignatureRefusal, SigningKey, TrustedKeys};

fn new_key(dir: &Path, options: &str) -> PathBuf {
    let file = dir.join(options.replace(' ', ""));
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-q", "-N", ""]).args(options.split(' ')).arg("-f").arg(&file);
    assert!(keygen.status().unwrap().success());
    file
}

/// What `ssh-keygen` says of `signature` over `message`, if it accepts it.
fn checked(dir: &Path, signature: &str, message: &str) -> Option<String> {
    fs::write(dir.join("signature"), signature).unwrap();
    fs::write(dir.join("message"), message).unwrap();
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-Y", "check-novalidate", "-n", "git", "-s", "signature"]).current_dir(dir);
    let output = keygen.stdin(fs::File::open(dir.join("message")).unwrap()).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
fn every_kind_of_key_signs() {
    let dir = tempfile::tempdir().unwrap();
    let kinds =
        ["-t ed25519", "-t rsa -b 2048", "-t ecdsa -b 256", "-t ecdsa -b 384", "-t ecdsa -b 521"];
    for kind in kinds {
        let key = SigningKey::read(&new_key(dir.path(), kind)).expect(kind);
        let signature = key.sign_commit(b"commit").expect(kind);
        let answer = checked(dir.path(), &signature, "commit").expect(kind);
        assert!(answer.contains(&key.fingerprint()), "{answer}");
        assert_eq!(checked(dir.path(), &signature, "commiT"), None);
    }
}

/// The numbers in an ECDSA key or signature are sometimes shorter than their curve.
#[test]
fn ecdsa_works_with_numbers_of_any_length() {
    let dir = tempfile::tempdir().unwrap();
    for round in 0..12 {
        let key = new_key(dir.path(), &format!("-t ecdsa -b 521 -C {round}"));
        let key = SigningKey::read(&key).unwrap();
        assert!(checked(dir.path(), &key.sign_commit(b"c").unwrap(), "c").is_some());
    }
    let key = SigningKey::read(&new_key(dir.path(), "-t ecdsa -b 256")).unwrap();
    for _ in 0..1000 {
        key.sign_commit(b"c").unwrap();
    }
}

#[test]
fn a_key_that_an_editor_saved_is_the_same_key() {
    let dir = tempfile::tempdir().unwrap();
    let file = new_key(dir.path(), "-t ed25519");
    let fingerprint = SigningKey::read(&file).unwrap().fingerprint();
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&file, format!("\u{feff}\r\n{}", text.replace('\n', " \r\n\t"))).unwrap();
    assert_eq!(SigningKey::read(&file).unwrap().fingerprint(), fingerprint);
}

#[test]
fn a_public_key_and_a_key_with_a_passphrase_are_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    let file = new_key(dir.path(), "-t ed25519 -a 1 -N passphrase");
    assert!(matches!(SigningKey::read(&file), Err(KeyError::Passphrase(_))));
    assert!(matches!(SigningKey::read(&file.with_extension("pub")), Err(KeyError::Format(_))));
}

fn trusting(file: &Path) -> Result<TrustedKeys, String> {
    let mut keys = TrustedKeys::default();
    keys.add_file(file).map_err(|error| error.to_string())?;
    Ok(keys)
}

fn signed_by_keygen(key: &Path, message: &str) -> String {
    let file = key.with_extension("message");
    fs::write(&file, message).unwrap();
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-Y", "sign", "-n", "purpose", "-f"]).arg(key);
    let output = keygen.stdin(fs::File::open(file).unwrap()).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn signature_counts_only_for_its_key_its_text_and_its_purpose() {
    let dir = tempfile::tempdir().unwrap();
    let others = trusting(&new_key(dir.path(), "-t ed25519 -C x").with_extension("pub")).unwrap();
    for kind in ["-t ed25519", "-t rsa -b 2048", "-t ecdsa -b 256", "-t ecdsa -b 521"] {
        let file = new_key(dir.path(), kind);
        let key = SigningKey::read(&file).unwrap();
        let keys = trusting(&file.with_extension("pub")).unwrap();
        for signature in [signed_by_keygen(&file, "text"), key.sign("purpose", b"text").unwrap()] {
            let mismatch = Err(SignatureRefusal::Mismatch);
            let unknown = Err(SignatureRefusal::UnknownKey(key.fingerprint()));
            assert_eq!(keys.verify("purpose", b"text", &signature), Ok(key.fingerprint()));
            assert_eq!(keys.verify("purpose", b"texT", &signature), mismatch);
            assert_eq!(keys.verify("git", b"text", &signature), mismatch);
            assert_eq!(others.verify("purpose", b"text", &signature), unknown);
        }
    }
}

#[test]
fn no_damaged_signature_is_accepted_for_another_text() {
    let dir = tempfile::tempdir().unwrap();
    let file = new_key(dir.path(), "-t ecdsa -b 256");
    let keys = trusting(&file.with_extension("pub")).unwrap();
    let signature = signed_by_keygen(&file, "text");
    let mut random = fastrand::Rng::with_seed(21);
    for _ in 0..1000 {
        let mut damaged = signature.clone();
        let at = random.usize(..damaged.len());
        damaged.replace_range(at..=at, &random.alphanumeric().to_string());
        assert!(keys.verify("purpose", b"other", &damaged).is_err(), "{damaged}");
    }
}

#[test]
fn file_of_keys_is_read_as_people_save_it_or_its_fault_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let key = new_key(dir.path(), "-t ed25519");
    let public = fs::read_to_string(key.with_extension("pub")).unwrap();
    let file = dir.path().join("keys");
    let read = |text: String| {
        fs::write(&file, text).unwrap();
        trusting(&file)
    };

    let saved = format!("\u{feff}# the runner\r\n\r\n  {}\r\n", public.replace(' ', "\t "));
    let signature = signed_by_keygen(&key, "text");
    assert!(read(saved).unwrap().verify("purpose", b"text", &signature).is_ok());
    for (text, fault) in [
        (fs::read_to_string(&key).unwrap(), "it is a private key"),
        (format!("{public}ssh-ed25519 AAAA\n"), "line 2 is not a public"),
        ("# nothing\n".to_owned(), "it has no key"),
    ] {
        let error = read(text).err().unwrap();
        assert!(error.contains(fault), "{error}");
    }
}
