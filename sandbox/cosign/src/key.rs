//! Reads a public key from the file that cosign wrote, and checks signatures with it.
//!
//! An operator may name the private key by mistake, so no error shows any of the file's content.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Public};
use openssl::sign::Verifier;
use sandstep_policy::{ReadError, quote_path};

const MAX_FILE_BYTES: u64 = 64 << 10;
const MIN_RSA_BITS: u32 = 2048;

/// A key whose signatures a team accepts.
#[derive(Clone)]
pub struct PublicKey {
    path: PathBuf,
    der: Vec<u8>,
    key: PKey<Public>,
    /// The hashes that cosign's releases use with a key of this kind.
    hashes: Vec<MessageDigest>,
}

/// A file of `image_signing_keys` cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("image_signing_keys: {}: {problem}", quote_path(path))]
pub struct KeyError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("it holds a private key; name the public key, which cosign calls cosign.pub")]
    Private,
    #[error("it holds several PEM blocks; give each key a file of its own")]
    Several,
    #[error(
        "it holds no PEM block \"PUBLIC KEY\" that can be read; `cosign public-key` writes one"
    )]
    Malformed,
    #[error(
        "its kind of key is not supported; use ECDSA on P-256, P-384 or P-521, or RSA of at least \
         {MIN_RSA_BITS} bits"
    )]
    Unsupported,
}

impl KeyError {
    /// Whether the file could not be read at all. If it could, its content is at fault.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self.problem, Problem::Read(ReadError::Io(_)))
    }
}

impl PublicKey {
    /// Reads a file that holds one key, as PEM. It blocks.
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        Self::load(path).map_err(|problem| KeyError { path: path.to_owned(), problem })
    }

    fn load(path: &Path) -> Result<Self, Problem> {
        let der = decode_pem(&read_text(path)?)?;
        let key = PKey::public_key_from_der(&der).map_err(|_| Problem::Malformed)?;
        let hashes = hashes_for(&key).ok_or(Problem::Unsupported)?;
        Ok(Self { path: path.to_owned(), der, key, hashes })
    }

    /// The file that the key was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether `signature` is this key's signature of `message`.
    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.hashes.iter().any(|&hash| {
            let verifier = Verifier::new(hash, &self.key);
            let verdict = verifier.and_then(|mut check| check.verify_oneshot(signature, message));
            matches!(verdict, Ok(true))
        })
    }
}

/// Keys are equal if they are the same key, whichever files they came from.
impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.der == other.der
    }
}

fn read_text(path: &Path) -> Result<String, ReadError> {
    // Opening a pipe could wait for ever.
    if !fs::metadata(path).map_err(ReadError::Io)?.is_file() {
        return Err(ReadError::Io(io::Error::other("it is not a regular file")));
    }
    let file = File::open(path).map_err(ReadError::Io)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(ReadError::Io)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ReadError::TooLarge(MAX_FILE_BYTES));
    }
    String::from_utf8(bytes).map_err(|_| ReadError::Encoding)
}

fn decode_pem(text: &str) -> Result<Vec<u8>, Problem> {
    if text.contains("PRIVATE KEY-----") {
        return Err(Problem::Private);
    }
    // PEM takes an empty line for the end of a block's headers, and a key has no headers.
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let blocks = pem::parse_many(lines.join("\n")).map_err(|_| Problem::Malformed)?;
    match blocks.as_slice() {
        [block] if block.tag() == "PUBLIC KEY" => Ok(block.contents().to_vec()),
        [_, _, ..] => Err(Problem::Several),
        _ => Err(Problem::Malformed),
    }
}

/// Up to release 2.5, cosign used SHA-256 with every curve. Later ones match the hash to the curve.
///
/// Ed25519 is left out because cosign signs with its prehashed variant, which OpenSSL 3.0 lacks.
fn hashes_for(key: &PKey<Public>) -> Option<Vec<MessageDigest>> {
    let sha256 = MessageDigest::sha256();
    if key.id() == Id::RSA {
        return (key.bits() >= MIN_RSA_BITS).then(|| vec![sha256]);
    }
    match key.ec_key().ok()?.group().curve_name()? {
        Nid::X9_62_PRIME256V1 => Some(vec![sha256]),
        Nid::SECP384R1 => Some(vec![MessageDigest::sha384(), sha256]),
        Nid::SECP521R1 => Some(vec![MessageDigest::sha512(), sha256]),
        _ => None,
    }
}
