//! Checks the verifier against what real cosign wrote. `samples/write` says how that was made.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::{MessageDigest, hash};
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use sandstep_cosign::{
    Mismatch, PublicKey, Signature, key_risks, referrers_tag, signature_manifests, signature_tag,
    signatures_in,
};
use sandstep_policy::Policy;
use sandstep_policy::review::RiskCode;
use serde_json::{Value, json};

const SIGNERS: [&str; 8] = [
    "bundle-p256",
    "bundle-p384",
    "bundle-p521",
    "bundle-rsa",
    "payload-p384",
    "cosign2-p256",
    "cosign2-p384",
    "cosign2-rsa",
];

fn key_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/samples/{name}.pub"))
}

fn key(name: &str) -> PublicKey {
    PublicKey::read(&key_file(name)).unwrap()
}

fn key_from(content: impl AsRef<[u8]>) -> Result<PublicKey, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    PublicKey::read(file.path()).map_err(|error| error.to_string())
}

fn new_key(curve: Nid) -> PKey<Private> {
    let group = EcGroup::from_curve_name(curve).unwrap();
    PKey::from_ec_key(EcKey::generate(&group).unwrap()).unwrap()
}

fn digest_of(content: &str) -> String {
    let bytes = hash(MessageDigest::sha256(), content.as_bytes()).unwrap();
    bytes.iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

/// The sample's repository.
struct Repository {
    by_path: BTreeMap<String, String>,
    /// The digest of its image.
    digest: String,
}

impl Repository {
    fn sample() -> Self {
        let by_path: BTreeMap<String, String> =
            serde_json::from_str(include_str!("samples/registry.json")).unwrap();
        Self { digest: digest_of(&by_path["manifests/1"]), by_path }
    }

    fn manifest(&self, reference: &str) -> &[u8] {
        self.by_path[&format!("manifests/{reference}")].as_bytes()
    }

    /// Each signature in both layouts, with the content of its blob.
    fn signatures(&self) -> Vec<(Signature, &[u8])> {
        let referrers = self.manifest(&referrers_tag(&self.digest));
        let mut manifests = signature_manifests(referrers).unwrap();
        manifests.push(signature_tag(&self.digest));
        let mut found = Vec::new();
        for reference in manifests {
            for signature in signatures_in(self.manifest(&reference)).unwrap() {
                let content = &self.by_path[&format!("blobs/{}", signature.blob())];
                found.push((signature, content.as_bytes()));
            }
        }
        found
    }

    /// The best outcome among the signatures.
    fn verify(&self, digest: &str, keys: &[PublicKey]) -> Result<PathBuf, Mismatch> {
        let mut nearest = Mismatch::Malformed;
        for (signature, content) in self.signatures() {
            match signature.verify(content, digest, keys) {
                Ok(key) => return Ok(key.path().to_owned()),
                Err(mismatch) => nearest = nearest.max(mismatch),
            }
        }
        Err(nearest)
    }
}

#[test]
fn each_kind_of_key_is_verified_in_both_layouts() {
    let repository = Repository::sample();
    for signer in SIGNERS {
        let keys = [key("attestation"), key(signer)];
        assert_eq!(repository.verify(&repository.digest, &keys), Ok(key_file(signer)));
    }
}

#[test]
fn a_signature_counts_only_for_its_key_and_its_digest() {
    let repository = Repository::sample();
    let stranger = key_from(new_key(Nid::X9_62_PRIME256V1).public_key_to_pem().unwrap()).unwrap();
    assert_eq!(repository.verify(&repository.digest, &[stranger]), Err(Mismatch::OtherKey));
    assert_eq!(repository.verify(&repository.digest, &[]), Err(Mismatch::OtherKey));
    for signer in SIGNERS {
        let outcome = repository.verify(&digest_of("another image"), &[key(signer)]);
        assert_eq!(outcome, Err(Mismatch::OtherDigest), "{signer}");
    }
}

#[test]
fn an_attestation_is_no_signature_even_if_its_manifest_says_so() {
    let mut repository = Repository::sample();
    let keys = [key("attestation")];
    assert_eq!(repository.signatures().len(), SIGNERS.len());

    for (path, text) in &mut repository.by_path {
        if path.starts_with("manifests/") {
            *text = text.replace("example.com/scan/v1", "sigstore.dev/cosign/sign/v1");
        }
    }
    assert_eq!(repository.signatures().len(), SIGNERS.len() + 1);
    assert_eq!(repository.verify(&repository.digest, &keys), Err(Mismatch::OtherClaim));
}

#[test]
fn a_signed_payload_of_another_type_is_no_signature() {
    let private = new_key(Nid::X9_62_PRIME256V1);
    let keys = [key_from(private.public_key_to_pem().unwrap()).unwrap()];
    let sign = |message: &str| {
        let mut signer = Signer::new(MessageDigest::sha256(), &private).unwrap();
        BASE64_STANDARD.encode(signer.sign_oneshot_to_vec(message.as_bytes()).unwrap())
    };
    let digest = digest_of("an image");
    let verify = |layer: Value, content: String| {
        let offered = signatures_in(json!({"layers": [layer]}).to_string().as_bytes()).unwrap();
        offered[0].verify(content.as_bytes(), &digest, &keys).map(drop)
    };

    let with_type = |kind: &str| {
        let image = json!({"docker-manifest-digest": digest});
        let payload = json!({"critical": {"type": kind, "image": image}}).to_string();
        let layer = json!({
            "digest": "",
            "mediaType": "application/vnd.dev.cosign.simplesigning.v1+json",
            "annotations": {"dev.cosignproject.cosign/signature": sign(&payload)},
        });
        verify(layer, payload)
    };
    assert_eq!(with_type("cosign container image signature"), Ok(()));
    assert_eq!(with_type("cosign container image revocation"), Err(Mismatch::OtherClaim));

    let with_payload_type = |kind: &str| {
        let statement = json!({
            "predicateType": "https://sigstore.dev/cosign/sign/v1",
            "subject": [{"digest": {"sha256": digest.strip_prefix("sha256:")}}],
        });
        let statement = statement.to_string();
        let message = format!("DSSEv1 {} {kind} {} {statement}", kind.len(), statement.len());
        let envelope = json!({
            "payload": BASE64_STANDARD.encode(statement),
            "payloadType": kind,
            "signatures": [{"sig": sign(&message)}],
        });
        let layer = json!({"digest": "", "mediaType": "application/vnd.dev.sigstore.bundle+json"});
        verify(layer, json!({"dsseEnvelope": envelope}).to_string())
    };
    assert_eq!(with_payload_type("application/vnd.in-toto+json"), Ok(()));
    assert_eq!(with_payload_type("text/plain"), Err(Mismatch::OtherClaim));
}

/// The parts of a blob that its signature covers.
fn signed_parts(content: &[u8]) -> Value {
    let text = String::from_utf8_lossy(content);
    match serde_json::from_str::<Value>(&text).unwrap_or_default().get("dsseEnvelope") {
        Some(envelope) => envelope.clone(),
        None => text.into(),
    }
}

#[test]
fn no_change_to_what_was_signed_passes() {
    let repository = Repository::sample();
    let mut random = fastrand::Rng::with_seed(21);
    for signer in ["bundle-p256", "cosign2-p256"] {
        let keys = [key(signer)];
        let passes = |signature: &Signature, content: &[u8]| {
            signature.verify(content, &repository.digest, &keys).is_ok()
        };
        let mut signatures = repository.signatures().into_iter();
        let (signature, original) = signatures.find(|(one, blob)| passes(one, blob)).unwrap();
        for _ in 0..1000 {
            let mut changed = original.to_vec();
            let place = random.usize(..changed.len());
            match random.u8(..3) {
                0 => changed[place] = random.u8(32..127),
                1 => changed.insert(place, random.u8(32..127)),
                _ => changed.truncate(place),
            }
            if passes(&signature, &changed) {
                assert_eq!(signed_parts(&changed), signed_parts(original));
            }
        }
    }
}

#[test]
fn a_key_is_read_however_an_editor_saved_it() {
    let text = fs::read_to_string(key_file("bundle-p256")).unwrap();
    for saved in [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.replace('\n', " \n    "),
        text.replace('\n', "\n\n"),
        format!("# The release key\n{}", text.trim_end()),
    ] {
        assert!(key_from(&saved).unwrap() == key("bundle-p256"), "{saved}");
    }
    assert!(key("bundle-p256") != key("cosign2-p256"));
}

#[test]
fn an_unsuitable_key_is_refused_with_its_cause() {
    let text = fs::read_to_string(key_file("bundle-p256")).unwrap();
    let public = |key: PKey<Private>| key.public_key_to_pem().unwrap();
    let short_rsa = PKey::from_rsa(Rsa::generate(1024).unwrap()).unwrap();
    for (content, cause) in [
        (new_key(Nid::X9_62_PRIME256V1).private_key_to_pem_pkcs8().unwrap(), "a private key"),
        (text.repeat(2).into(), "a file of its own"),
        (text.replace("PUBLIC KEY", "CERTIFICATE").into(), "no PEM block"),
        (text.replacen("MFkw", "AAAA", 1).into(), "no PEM block"),
        (Vec::new(), "no PEM block"),
        (vec![0xff, 0xfe, b'-', 0], "save it as UTF-8"),
        (text.repeat(1000).into(), "larger than the limit"),
        (public(PKey::generate_ed25519().unwrap()), "not supported"),
        (public(new_key(Nid::SECP224R1)), "not supported"),
        (public(short_rsa), "not supported"),
    ] {
        let error = key_from(content).err().unwrap();
        assert!(error.contains(cause), "{cause:?} is not in: {error}");
    }
}

#[test]
fn a_policys_check_reports_each_key_that_cannot_be_used() {
    let text = "version = 1\n[teams.web]\n\
                image_signing_keys = ['bundle-p256.pub', 'missing.pub', 'registry.json', '..']";
    let policy = Policy::parse(text, key_file("any").parent().unwrap()).unwrap();
    let codes: Vec<RiskCode> = key_risks(&policy).iter().map(|risk| risk.code).collect();
    assert_eq!(codes, [RiskCode::FileMissing, RiskCode::FileMalformed, RiskCode::FileMissing]);
}
