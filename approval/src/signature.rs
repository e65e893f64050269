//! Checks a signature in the format of `ssh-keygen -Y sign` against the key that it names.
//!
//! OpenSSH's PROTOCOL.sshsig describes the format, and PROTOCOL.u2f what a security key signs.

use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::{MessageDigest, hash};
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey};
use openssl::rsa::Rsa;
use openssl::sign::Verifier;
use sandstep_policy::quote;
use sha2::{Digest, Sha256};
use ssh_key::public::{Ed25519PublicKey, KeyData, RsaPublicKey};
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, SshSig};

use crate::claim::Claim;

/// The limit on an armoured signature. One by the largest RSA key has under 6 KiB.
pub const MAX_SIGNATURE_BYTES: usize = 8 << 10;
const MIN_RSA_BITS: u32 = 2048;
const BEGIN: &str = "-----BEGIN SSH SIGNATURE-----";
const END: &str = "-----END SSH SIGNATURE-----";
const ARMOUR_WIDTH: usize = 70;
/// A security key puts a byte of flags and a counter after its signature.
const SECURITY_KEY_TRAILER_BYTES: usize = 5;

/// Why a text is not a signature of a claim, whoever made it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum SignatureError {
    #[error("it is not a signature of up to 8 KiB that `ssh-keygen -Y sign` wrote")]
    Malformed,
    #[error("it was made with a certificate; sign with the key itself")]
    Certificate,
    #[error("it was made for the namespace {:?}; sign with `-n {wanted}`", quote(found))]
    Namespace { found: String, wanted: &'static str },
    #[error("it was made for something else, or was altered")]
    Mismatch,
}

/// A signature that has been read, but not checked.
pub(crate) struct Signature(SshSig);

impl Signature {
    /// White space does not count, since mail, chat and shells all change it.
    pub fn parse(armoured: &str) -> Result<Self, SignatureError> {
        if armoured.len() > MAX_SIGNATURE_BYTES {
            return Err(SignatureError::Malformed);
        }
        let trimmed = armoured.trim_start_matches('\u{feff}').trim();
        let body = trimmed.strip_prefix(BEGIN).and_then(|rest| rest.strip_suffix(END));
        let base64: String = body.ok_or(SignatureError::Malformed)?.split_whitespace().collect();
        let lines: Vec<&[u8]> = base64.as_bytes().chunks(ARMOUR_WIDTH).collect();
        let pem = [BEGIN.as_bytes(), &lines.join(&b'\n'), END.as_bytes()].join(&b'\n');
        let signature = SshSig::from_pem(pem).map_err(|_| SignatureError::Malformed)?;
        if signature.public_key().is_certificate() {
            return Err(SignatureError::Certificate);
        }
        Ok(Self(signature))
    }

    pub fn key(&self) -> &KeyData {
        self.0.public_key()
    }

    /// As `ssh-keygen` writes it, so that an auditor can give it to that program.
    pub fn armoured(&self) -> Result<String, SignatureError> {
        self.0.to_pem(ssh_key::LineEnding::LF).map_err(|_| SignatureError::Malformed)
    }

    pub fn check(&self, claim: &Claim) -> Result<(), SignatureError> {
        let Self(signature) = self;
        if signature.namespace() != claim.namespace {
            let found = signature.namespace().to_owned();
            return Err(SignatureError::Namespace { found, wanted: claim.namespace });
        }
        let text = claim.text.as_bytes();
        let data = SshSig::signed_data(claim.namespace, signature.hash_alg(), text);
        let data = data.map_err(|_| SignatureError::Malformed)?;
        match verify(self.key(), &signature.algorithm(), signature.signature_bytes(), &data) {
            Ok(true) => Ok(()),
            Ok(false) | Err(_) => Err(SignatureError::Mismatch),
        }
    }
}

pub(crate) fn is_supported(key: &KeyData) -> bool {
    match key {
        KeyData::Rsa(rsa) => rsa.key_size() >= MIN_RSA_BITS,
        _ => key.is_ed25519() || key.is_ecdsa() || key.is_sk_ed25519() || key.is_sk_ecdsa_p256(),
    }
}

/// A signature whose algorithm is not its key's fails, and so does RSA with SHA-1.
fn verify(
    key: &KeyData,
    algorithm: &Algorithm,
    signature: &[u8],
    data: &[u8],
) -> Result<bool, ErrorStack> {
    match (key, algorithm) {
        (KeyData::Rsa(key), Algorithm::Rsa { hash: Some(hash) }) => {
            verify_rsa(key, *hash, signature, data)
        }
        _ if key.algorithm() != *algorithm => Ok(false),
        (KeyData::Ed25519(key), _) => verify_ed25519(key, signature, data),
        (KeyData::Ecdsa(key), _) => verify_ecdsa(key.curve(), key.as_sec1_bytes(), signature, data),
        (KeyData::SkEd25519(key), _) => {
            let (signature, data) = from_security_key(key.application(), signature, data);
            verify_ed25519(key.public_key(), signature, &data)
        }
        (KeyData::SkEcdsaSha2NistP256(key), _) => {
            let (signature, data) = from_security_key(key.application(), signature, data);
            verify_ecdsa(EcdsaCurve::NistP256, key.ec_point().as_bytes(), signature, &data)
        }
        _ => Ok(false),
    }
}

/// The plain signature within a security key's, and the bytes that it is over.
fn from_security_key<'a>(
    application: &str,
    signature: &'a [u8],
    data: &[u8],
) -> (&'a [u8], Vec<u8>) {
    let plain_length = signature.len().saturating_sub(SECURITY_KEY_TRAILER_BYTES);
    let (plain, trailer) = signature.split_at(plain_length);
    (plain, [&Sha256::digest(application)[..], trailer, &Sha256::digest(data)[..]].concat())
}

fn verify_ed25519(
    key: &Ed25519PublicKey,
    signature: &[u8],
    data: &[u8],
) -> Result<bool, ErrorStack> {
    let key = PKey::public_key_from_raw_bytes(&key.0, Id::ED25519)?;
    Verifier::new_without_digest(&key)?.verify_oneshot(signature, data)
}

fn verify_rsa(
    key: &RsaPublicKey,
    hash: HashAlg,
    signature: &[u8],
    data: &[u8],
) -> Result<bool, ErrorStack> {
    let digest = match hash {
        HashAlg::Sha256 => MessageDigest::sha256(),
        HashAlg::Sha512 => MessageDigest::sha512(),
        _ => return Ok(false),
    };
    let modulus = BigNum::from_slice(key.n().as_bytes())?;
    let exponent = BigNum::from_slice(key.e().as_bytes())?;
    let key = PKey::from_rsa(Rsa::from_public_components(modulus, exponent)?)?;
    // Some agents leave out a signature's leading zeros.
    let mut padded = vec![0; key.size().saturating_sub(signature.len())];
    padded.extend_from_slice(signature);
    Verifier::new(digest, &key)?.verify_oneshot(&padded, data)
}

fn verify_ecdsa(
    curve: EcdsaCurve,
    point: &[u8],
    signature: &[u8],
    data: &[u8],
) -> Result<bool, ErrorStack> {
    let (curve, digest) = match curve {
        EcdsaCurve::NistP256 => (Nid::X9_62_PRIME256V1, MessageDigest::sha256()),
        EcdsaCurve::NistP384 => (Nid::SECP384R1, MessageDigest::sha384()),
        EcdsaCurve::NistP521 => (Nid::SECP521R1, MessageDigest::sha512()),
    };
    let Some((r, rest)) = split_number(signature) else { return Ok(false) };
    let Some((s, [])) = split_number(rest) else { return Ok(false) };
    let group = EcGroup::from_curve_name(curve)?;
    let point = EcPoint::from_bytes(&group, point, &mut *BigNumContext::new()?)?;
    let key = EcKey::from_public_key(&group, &point)?;
    let signature =
        EcdsaSig::from_private_components(BigNum::from_slice(r)?, BigNum::from_slice(s)?)?;
    signature.verify(&hash(digest, data)?, &key)
}

/// SSH writes a number after its length. This gives the number's bytes, and the rest.
fn split_number(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}
