//! Where signatures are looked for, and how often. The registry serves what real cosign wrote.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use sandstep_images::Signatures;
use sandstep_policy::{AllowedImage, Policy};
use sandstep_sandbox::{SignatureCheck, SignatureError, SignedImage};
use sandstep_testkit::git::Authority;
use sandstep_testkit::net::Tinyproxy;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::fake_registry::{FakeRegistry, Reply};
use crate::fixture::{assert_mentions, name};
use crate::test_image::digest_of;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cosign/tests/samples");

/// A status, a body, and a link to the next page.
type Page = (u16, String, Option<String>);

struct Signed {
    registry: FakeRegistry,
    /// By path within the repository.
    pages: Arc<Mutex<BTreeMap<String, Page>>>,
    image: String,
    digest: String,
    directory: TempDir,
    signatures: Signatures,
    runtime: Runtime,
}

impl Signed {
    fn by(key: &str) -> Self {
        Self::in_registry(FakeRegistry::start(), key)
    }

    fn in_registry(registry: FakeRegistry, key: &str) -> Self {
        let sample = fs::read(format!("{SAMPLES}/registry.json")).unwrap();
        let sample: BTreeMap<String, String> = serde_json::from_slice(&sample).unwrap();
        let digest = digest_of(sample["manifests/1"].as_bytes());
        let pages = sample.into_iter().map(|(path, text)| (path, (200, text, None)));
        let pages: Arc<Mutex<BTreeMap<String, Page>>> = Arc::new(Mutex::new(pages.collect()));
        let served = pages.clone();
        registry.before(move |request| {
            let path = request.path.strip_prefix("/v2/app/")?;
            let (status, body, link) = served.lock().unwrap().get(path)?.clone();
            Some(link.iter().fold(Reply::new(status, body), |reply, to| reply.header("Link", to)))
        });
        let signed = Self {
            image: format!("{}/app:1", registry.address()),
            registry,
            pages,
            digest,
            directory: TempDir::new().unwrap(),
            signatures: Signatures::default(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        };
        signed.list_key(key);
        signed
    }

    /// Puts another key in the team's one file.
    fn list_key(&self, key: &str) {
        fs::copy(format!("{SAMPLES}/{key}.pub"), self.directory.path().join("key.pub")).unwrap();
    }

    fn policy(&self, tables: &str) -> Policy {
        let team = format!("images = [{:?}]\nimage_signing_keys = ['key.pub']", self.image);
        let text = format!("version = 1\n[teams.web]\n{team}\n{tables}");
        Policy::parse(&text, self.directory.path()).unwrap()
    }

    fn reload(&self, tables: &str) {
        self.signatures.apply_policy(&self.policy(tables));
    }

    fn allowed(&self) -> AllowedImage {
        self.policy("").teams().next().unwrap().admit_image(&name(&self.image)).unwrap()
    }

    fn verify(&self) -> Result<SignedImage, SignatureError> {
        self.runtime.block_on(self.signatures.verify(&self.allowed()))
    }

    #[track_caller]
    fn refusal(&self) -> String {
        match self.verify() {
            Err(SignatureError::NotSigned { cause, .. }) => cause,
            other => panic!("it was not refused: {other:?}"),
        }
    }

    fn serve(&self, path: &str, status: u16, body: impl ToString) {
        self.pages.lock().unwrap().insert(path.to_owned(), (status, body.to_string(), None));
    }

    fn take(&self, path: &str) -> String {
        self.pages.lock().unwrap().remove(path).unwrap().1
    }

    fn referrers_tag(&self) -> String {
        format!("manifests/{}", self.digest.replace(':', "-"))
    }

    fn request_count(&self) -> usize {
        self.registry.requests().len()
    }
}

#[test]
fn a_signature_is_found_under_either_tag_and_names_the_digest() {
    for (key, suffix) in [("bundle-p256", ""), ("cosign2-p256", ".sig")] {
        let signed = Signed::by(key);
        let image = signed.verify().unwrap();
        assert_eq!(
            image.name,
            name(&format!("{}/app@{}", signed.registry.address(), signed.digest))
        );

        signed.take(&format!("{}{suffix}", signed.referrers_tag()));
        signed.reload("");
        assert_mentions(&signed.refusal(), "none of its signatures was made by a listed key");
    }
}

#[test]
fn a_signature_is_found_on_a_later_page_of_the_referrers_api() {
    let signed = Signed::by("bundle-p256");
    let list = signed.take(&signed.referrers_tag());
    let api = format!("referrers/{}", signed.digest);
    let link = format!(r#"</v2/other/{api}?last=a%2Bb>; rel="next""#);
    let empty = json!({"manifests": []}).to_string();
    signed.pages.lock().unwrap().insert(api.clone(), (200, empty, Some(link)));
    signed.refusal();

    signed.serve(&format!("{api}?last=a%2Bb"), 200, list);
    signed.verify().unwrap();
}

#[test]
fn an_outage_can_be_retried_and_a_missing_signature_cannot() {
    let signed = Signed::by("attestation");
    assert!(!signed.verify().unwrap_err().is_retryable());

    let api = format!("referrers/{}", signed.digest);
    let signature_tag = format!("{}.sig", signed.referrers_tag());
    for path in [&api, &signed.referrers_tag(), &signature_tag, "manifests/1"] {
        let before = signed.pages.lock().unwrap().clone();
        signed.serve(path, 503, "");
        assert!(signed.verify().unwrap_err().is_retryable(), "{path}");
        *signed.pages.lock().unwrap() = before;
    }

    signed.serve(&api, 405, "");
    signed.refusal();
    signed.serve(&signed.referrers_tag(), 503, "");
    signed.list_key("cosign2-p256");
    signed.verify().unwrap();
}

#[test]
fn false_signatures_are_passed_over_up_to_a_limit() {
    let signed = Signed::by("bundle-p256");
    let tag = signed.referrers_tag();
    let list: Value = serde_json::from_str(&signed.take(&tag)).unwrap();
    let put_first = |mut entries: Vec<Value>| {
        entries.extend(list["manifests"].as_array().unwrap().clone());
        signed.serve(&tag, 200, json!({"manifests": entries}));
        signed.reload("");
    };
    let entry_with = |content: String| {
        let digest = digest_of(content.as_bytes());
        signed.serve(&format!("manifests/{digest}"), 200, content);
        json!({"digest": digest})
    };

    let missing = json!({"digest": digest_of(b"missing")});
    let elsewhere = json!({"digest": "../../other/manifests/1"});
    let too_large = entry_with(" ".repeat(2 << 20));
    put_first(vec![missing.clone(), elsewhere, too_large, entry_with("<html>".into())]);
    signed.verify().unwrap();
    assert!(signed.registry.requests().iter().all(|request| !request.path.contains("other")));

    let before = signed.request_count();
    put_first(vec![missing; 1000]);
    assert_mentions(&signed.refusal(), "within the limits");
    assert!(signed.request_count() - before < 220);
}

#[test]
fn the_registry_is_asked_once_for_many_steps() {
    let alone = Signed::by("bundle-p256");
    let image = alone.verify().unwrap();
    let for_one_check = alone.request_count();
    assert_eq!(alone.verify().unwrap(), image);
    assert_eq!(alone.signatures.last_verified(&alone.allowed()), Some(image));
    assert_eq!(alone.request_count(), for_one_check);

    let together = Signed::by("bundle-p256");
    let allowed = together.allowed();
    let checks = join_all((0..8).map(|_| together.signatures.verify(&allowed)));
    assert!(together.runtime.block_on(checks).iter().all(Result::is_ok));
    assert_eq!(together.request_count(), for_one_check);
}

#[test]
fn names_that_fail_do_not_push_out_what_was_verified() {
    let mut signed = Signed::by("bundle-p256");
    let image = signed.verify().unwrap();
    let verified = signed.allowed();
    // Each check then fails before it connects.
    signed.reload("[network]\nca_file = 'missing.pem'");
    for number in 0..1100 {
        signed.image = format!("{}/app:made-up-{number}", signed.registry.address());
        signed.verify().unwrap_err();
    }
    assert_eq!(signed.signatures.last_verified(&verified), Some(image));
}

#[test]
fn a_replaced_key_counts_from_the_next_step_even_in_an_outage() {
    let signed = Signed::by("bundle-p256");
    signed.verify().unwrap();
    signed.list_key("attestation");
    signed.refusal();
    signed.list_key("bundle-rsa");
    signed.verify().unwrap();

    signed.serve("manifests/1", 503, "");
    signed.list_key("attestation");
    assert!(signed.verify().unwrap_err().is_retryable());

    fs::remove_file(signed.directory.path().join("key.pub")).unwrap();
    assert!(matches!(signed.verify(), Err(SignatureError::UnusableKey(_))));
}

#[test]
fn an_old_answer_outlasts_an_outage_but_not_a_moved_tag() {
    let signatures = Signatures::rechecking_after(Duration::ZERO);
    let signed = Signed { signatures, ..Signed::by("bundle-p256") };
    let image = signed.verify().unwrap();

    let manifest = signed.take("manifests/1");
    signed.serve("manifests/1", 429, "");
    assert_eq!(signed.verify().unwrap(), image);

    signed.serve("manifests/1", 200, format!("{manifest} "));
    assert_mentions(&signed.refusal(), "has no signature");
    assert_eq!(signed.signatures.last_verified(&signed.allowed()), None);
    signed.serve("manifests/1", 429, "");
    assert!(signed.verify().unwrap_err().is_retryable());
}

#[test]
fn an_answer_that_is_too_old_does_not_stand_in_for_the_registry() {
    let signatures = Signatures::default().with_max_answer_age(Duration::ZERO);
    let signed = Signed { signatures, ..Signed::by("bundle-p256") };
    signed.verify().unwrap();
    signed.serve("manifests/1", 429, "");
    assert!(signed.verify().unwrap_err().is_retryable());
}

#[test]
fn an_image_that_is_built_on_the_host_is_refused_without_a_request() {
    let mut signed = Signed::by("bundle-p256");
    // The fake stands in for a proxy, so it hears of every request and passes none on.
    signed.reload(&format!("[network]\nproxy = 'http://{}'", signed.registry.address()));
    signed.image = "sandstep/base".to_owned();
    assert_mentions(&signed.refusal(), "built on the host");
    assert_eq!(signed.request_count(), 0);

    signed.image = "registry.example.com/sandstep/base".to_owned();
    assert!(matches!(signed.verify(), Err(SignatureError::Unchecked { .. })));
    assert_eq!(signed.request_count(), 1);
}

#[test]
fn a_check_uses_the_proxy_and_the_authority_of_the_policy_in_force() {
    let authority = Authority::generate();
    let registry = FakeRegistry::with_tls(Some(authority.acceptor("DNS:registry.example.com")));
    let server = format!("registry.example.com:{}", registry.port());
    let image = format!("{server}/app:1");
    let signed = Signed { image, ..Signed::in_registry(registry, "cosign2-p256") };
    let proxy = Tinyproxy::start("127.0.0.1 registry.example.com");
    fs::write(signed.directory.path().join("login"), Tinyproxy::LOGIN).unwrap();
    let network = format!("[network]\nproxy = {:?}\nproxy_auth_file = 'login'\n", proxy.url());

    signed.reload(&network);
    assert_mentions(&signed.verify().unwrap_err().to_string(), "is not trusted");
    signed.reload(&format!("{network}ca_file = {:?}", authority.ca_file()));
    signed.verify().unwrap();
    assert!(proxy.asked().contains(&format!("CONNECT {server}")));
}
