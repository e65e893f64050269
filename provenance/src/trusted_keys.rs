//! Checks signatures in the format of `ssh-keygen -Y sign` against a set of public keys.
//!
//! An audit log has thousands of signatures, which is too many to start `ssh-keygen` for each. So
//! the `ssh-key` crate reads the framing, and OpenSSL checks the signature. A signature may be forged.

use std::path::Path;

use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Public};
use openssl::rsa::Rsa;
use openssl::sign::Verifier;
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, HashAlg, PublicKey, SshSig};

use crate::key::ecdsa_parameters;
use crate::verify::{VerifyError, read_text};

/// The public keys whose signatures count.
#[derive(Default)]
pub struct TrustedKeys {
    keys: Vec<TrustedKey>,
}

struct TrustedKey {
    data: KeyData,
    public: PKey<Public>,
    /// The only algorithm that is accepted for this key.
    algorithm: Algorithm,
    digest: Option<MessageDigest>,
}

/// Why a signature does not count. Each message follows the words "the signature".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureRefusal {
    /// It is not an SSH signature.
    #[error("cannot be read")]
    Malformed,
    /// It claims to be by the key with this fingerprint, which is not trusted.
    #[error("is by {0}, which is not among the given keys")]
    UnknownKey(String),
    /// It was made on other bytes, or for another purpose, or not with the key that it names.
    #[error("does not fit, so what it covers was changed")]
    Mismatch,
}

impl TrustedKeys {
    /// Adds the keys in a file that has one on each line, as a `.pub` file does. This blocks.
    pub fn add_file(&mut self, path: &Path) -> Result<(), VerifyError> {
        let unusable = |cause: String| VerifyError::File { path: path.to_owned(), cause };
        let text = read_text(path)?;
        if text.contains("PRIVATE KEY-----") {
            return Err(unusable("it is a private key; give its .pub file".into()));
        }
        let count_before = self.keys.len();
        for (number, line) in (1..).zip(text.lines()) {
            let words: Vec<&str> = line.split_whitespace().take(2).collect();
            if words.first().is_none_or(|word| word.starts_with('#')) {
                continue;
            }
            let key = TrustedKey::parse(&words.join(" ")).ok_or_else(|| {
                unusable(format!(
                    "line {number} is not a public Ed25519, ECDSA or RSA key as in a .pub file"
                ))
            })?;
            self.keys.push(key);
        }
        if self.keys.len() == count_before {
            return Err(unusable("it has no key".into()));
        }
        Ok(())
    }

    /// Returns the fingerprint of the key that made `signature` on `message`, for `namespace`.
    pub fn verify(
        &self,
        namespace: &str,
        message: &[u8],
        signature: &str,
    ) -> Result<String, SignatureRefusal> {
        let signature = SshSig::from_pem(signature).map_err(|_| SignatureRefusal::Malformed)?;
        let fingerprint = signature.public_key().fingerprint(HashAlg::Sha256).to_string();
        let Some(key) = self.keys.iter().find(|key| key.data == *signature.public_key()) else {
            return Err(SignatureRefusal::UnknownKey(fingerprint));
        };
        let data = SshSig::signed_data(namespace, signature.hash_alg(), message)
            .map_err(|_| SignatureRefusal::Malformed)?;
        let fits = signature.namespace() == namespace
            && signature.algorithm() == key.algorithm
            && key.has_signed(&data, signature.signature_bytes()) == Some(true);
        if fits { Ok(fingerprint) } else { Err(SignatureRefusal::Mismatch) }
    }
}

impl TrustedKey {
    fn parse(line: &str) -> Option<Self> {
        let data = PublicKey::from_openssh(line).ok()?.key_data().clone();
        let (public, algorithm, digest) = match &data {
            KeyData::Ed25519(key) => {
                let public = PKey::public_key_from_raw_bytes(key.as_ref(), Id::ED25519);
                (public, Algorithm::Ed25519, None)
            }
            KeyData::Ecdsa(key) => {
                let (curve, digest) = ecdsa_parameters(key.curve());
                let group = EcGroup::from_curve_name(curve).ok()?;
                (ecdsa_key(&group, key.as_sec1_bytes()), key.algorithm(), Some(digest))
            }
            KeyData::Rsa(key) => {
                let algorithm = Algorithm::Rsa { hash: Some(HashAlg::Sha512) };
                let public = rsa_key(key.n().as_bytes(), key.e().as_bytes());
                (public, algorithm, Some(MessageDigest::sha512()))
            }
            _ => return None,
        };
        Some(Self { public: public.ok()?, data, algorithm, digest })
    }

    /// There is no answer if the signature's bytes make no sense.
    fn has_signed(&self, data: &[u8], signature: &[u8]) -> Option<bool> {
        let signature = match self.algorithm {
            Algorithm::Ecdsa { .. } => ecdsa_in_der(signature)?,
            _ => signature.to_vec(),
        };
        let verifier = match self.digest {
            Some(digest) => Verifier::new(digest, &self.public),
            None => Verifier::new_without_digest(&self.public),
        };
        verifier.ok()?.verify_oneshot(&signature, data).ok()
    }
}

fn ecdsa_key(group: &EcGroup, point: &[u8]) -> Result<PKey<Public>, ErrorStack> {
    let point = EcPoint::from_bytes(group, point, &mut *BigNumContext::new()?)?;
    PKey::from_ec_key(EcKey::from_public_key(group, &point)?)
}

fn rsa_key(modulus: &[u8], exponent: &[u8]) -> Result<PKey<Public>, ErrorStack> {
    let modulus = BigNum::from_slice(modulus)?;
    let exponent = BigNum::from_slice(exponent)?;
    PKey::from_rsa(Rsa::from_public_components(modulus, exponent)?)
}

/// SSH writes each of the signature's two numbers after its length. OpenSSL wants them in DER.
fn ecdsa_in_der(mut bytes: &[u8]) -> Option<Vec<u8>> {
    let mut next_number = || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (number, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        bytes = rest;
        BigNum::from_slice(number).ok()
    };
    let r = next_number()?;
    let s = next_number()?;
    EcdsaSig::from_private_components(r, s).ok()?.to_der().ok()
}
