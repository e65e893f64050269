//! The signing key of a connection or of the audit log, and signatures in the format of `ssh-keygen -Y sign`.
//!
//! The `ssh-key` crate reads the key and writes the signature's framing. OpenSSL signs.

use std::io;
use std::path::{Path, PathBuf};

use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use sandstep_policy::{SecretError, quote_path, read_secret};
use ssh_key::private::{EcdsaKeypair, KeypairData, RsaKeypair};
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, LineEnding, Mpint, PrivateKey, Signature, SshSig};

/// Git accepts only a signature that was made for this purpose.
pub(crate) const COMMIT_NAMESPACE: &str = "git";

/// A private key that is ready to sign.
pub struct SigningKey {
    private: PKey<Private>,
    public: KeyData,
    algorithm: Algorithm,
    /// What the algorithm hashes its input with. Ed25519 does that itself.
    digest: Option<MessageDigest>,
}

/// Why a key's file cannot be used. No message shows any of its content.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.describe("signing_key_file"))]
pub enum KeyError {
    /// The file cannot be read.
    Unreadable(#[from] SecretError),
    /// The file holds something else.
    Format(PathBuf),
    /// The key is encrypted.
    Passphrase(PathBuf),
}

impl KeyError {
    /// The message, for a file that this key of the policy or this flag named.
    pub fn describe(&self, setting: &str) -> String {
        match self {
            Self::Unreadable(cause) => format!("{setting}: {cause}"),
            Self::Format(path) => format!(
                "{setting} {} is not a private Ed25519, ECDSA or RSA key in OpenSSH's format; \
                 make one with `ssh-keygen -t ed25519`, or convert this one with `ssh-keygen -p`",
                quote_path(path)
            ),
            Self::Passphrase(path) => format!(
                "{setting} {} has a passphrase; remove it with `ssh-keygen -p`",
                quote_path(path)
            ),
        }
    }
}

impl SigningKey {
    /// Reads the key from its file. This blocks.
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let text = read_secret(path)?;
        let lines: Vec<&str> = text.expose().lines().map(str::trim).collect();
        let wrong_format = || KeyError::Format(path.to_owned());
        let key = PrivateKey::from_openssh(lines.join("\n")).map_err(|_| wrong_format())?;
        if key.is_encrypted() {
            return Err(KeyError::Passphrase(path.to_owned()));
        }
        let (private, algorithm, digest) = match key.key_data() {
            KeypairData::Ed25519(pair) => {
                let private = PKey::private_key_from_raw_bytes(pair.private.as_ref(), Id::ED25519);
                (private, Algorithm::Ed25519, None)
            }
            KeypairData::Ecdsa(pair) => {
                let (curve, digest) = ecdsa_parameters(pair.curve());
                (ecdsa_key(pair, curve), pair.algorithm(), Some(digest))
            }
            KeypairData::Rsa(pair) => {
                let algorithm = Algorithm::Rsa { hash: Some(HashAlg::Sha512) };
                (rsa_key(pair), algorithm, Some(MessageDigest::sha512()))
            }
            _ => return Err(wrong_format()),
        };
        let private = private.map_err(|_| wrong_format())?;
        Ok(Self { private, public: key.public_key().key_data().clone(), algorithm, digest })
    }

    /// The key's fingerprint, as `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.public.fingerprint(HashAlg::Sha256).to_string()
    }

    /// The armoured signature that git expects in the `gpgsig` header of `commit`.
    pub fn sign_commit(&self, commit: &[u8]) -> io::Result<String> {
        self.sign(COMMIT_NAMESPACE, commit)
    }

    /// A signature counts only for its `namespace`, so a statement cannot pass for a commit.
    pub fn sign(&self, namespace: &str, message: &[u8]) -> io::Result<String> {
        let hash = HashAlg::Sha512;
        let data = SshSig::signed_data(namespace, hash, message).map_err(io::Error::other)?;
        let mut signer = match self.digest {
            Some(digest) => Signer::new(digest, &self.private)?,
            None => Signer::new_without_digest(&self.private)?,
        };
        let mut bytes = signer.sign_oneshot_to_vec(&data)?;
        if matches!(self.algorithm, Algorithm::Ecdsa { .. }) {
            bytes = ecdsa_in_ssh_form(&bytes)?;
        }
        Signature::new(self.algorithm.clone(), bytes)
            .and_then(|signature| SshSig::new(self.public.clone(), namespace, hash, signature))
            .and_then(|signature| signature.to_pem(LineEnding::LF))
            .map_err(io::Error::other)
    }
}

/// RFC 5656 gives each curve its hash.
pub(crate) fn ecdsa_parameters(curve: EcdsaCurve) -> (Nid, MessageDigest) {
    match curve {
        EcdsaCurve::NistP256 => (Nid::X9_62_PRIME256V1, MessageDigest::sha256()),
        EcdsaCurve::NistP384 => (Nid::SECP384R1, MessageDigest::sha384()),
        EcdsaCurve::NistP521 => (Nid::SECP521R1, MessageDigest::sha512()),
    }
}

fn ecdsa_key(pair: &EcdsaKeypair, curve: Nid) -> Result<PKey<Private>, ErrorStack> {
    let group = EcGroup::from_curve_name(curve)?;
    let public = EcPoint::from_bytes(&group, pair.public_key_bytes(), &mut *BigNumContext::new()?)?;
    let private = BigNum::from_slice(pair.private_key_bytes())?;
    PKey::from_ec_key(EcKey::from_private_components(&group, &private, &public)?)
}

/// OpenSSH does not store the two exponents that make signing fast, so they are computed.
fn rsa_key(pair: &RsaKeypair) -> Result<PKey<Private>, ErrorStack> {
    let number = |value: &Mpint| BigNum::from_slice(value.as_bytes());
    let public = pair.public();
    let private = pair.private();
    let one = BigNum::from_u32(1)?;
    let exponent_for =
        |prime| Ok::<_, ErrorStack>(&number(private.d())? % &(&number(prime)? - &one));
    PKey::from_rsa(Rsa::from_private_components(
        number(public.n())?,
        number(public.e())?,
        number(private.d())?,
        number(private.p())?,
        number(private.q())?,
        exponent_for(private.p())?,
        exponent_for(private.q())?,
        number(private.iqmp())?,
    )?)
}

/// OpenSSL writes the signature's two numbers in DER. SSH writes each after its length.
fn ecdsa_in_ssh_form(der: &[u8]) -> io::Result<Vec<u8>> {
    let signature = EcdsaSig::from_der(der)?;
    let mut bytes = Vec::new();
    for number in [signature.r(), signature.s()] {
        // The numbers are signed there, so the first bit must be zero.
        let length = number.num_bits() / 8 + 1;
        bytes.extend(length.to_be_bytes());
        bytes.extend(number.to_vec_padded(length)?);
    }
    Ok(bytes)
}
