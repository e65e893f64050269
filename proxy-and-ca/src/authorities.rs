//! Reads the certificates of a `ca_file`, for git, for pulls and for the trust bundle that a step gets.
//!
//! The operator wrote the file, but may have left a private key in it, and a step will read the
//! result. So each certificate is parsed and written out anew, and nothing else in the file is kept.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslMethod, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;

/// This is several times the size of a system's whole bundle, because some people append their
/// authority to a copy of that.
const MAX_FILE_BYTES: u64 = 2 << 20;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The certificates of some authorities.
#[derive(Clone, Debug, Default)]
pub struct Authorities {
    certificates: Vec<X509>,
    der: Vec<Vec<u8>>,
    pem: Vec<u8>,
    found_private_key: bool,
}

/// Why the authorities cannot be read. No message shows any of a file's content.
#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    /// A `ca_file` is unusable.
    #[error("cannot use ca_file {}: {cause}", sandstep_policy::quote_path(path))]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The runner's host has no usable bundle.
    #[error(
        "cannot read the public authorities: {0}; install ca-certificates where the \
         runner runs, or give the runner SSL_CERT_FILE"
    )]
    NoPublicRoots(String),
}

/// What is wrong with one file.
#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it is larger than the limit of 2 MiB")]
    TooLarge,
    #[error("it holds no certificate; save it as PEM in UTF-8, with a line {BEGIN}, or as DER")]
    Empty,
    #[error("its certificate number {0} is damaged")]
    Damaged(usize),
}

impl Authorities {
    /// Reads files of up to 2 MiB. Each holds any number of certificates in PEM, or one in DER.
    pub fn read(files: &[impl AsRef<Path>]) -> Result<Self, AuthorityError> {
        let mut authorities = Self::default();
        for file in files {
            let path = file.as_ref();
            if let Err(cause) = authorities.add_file(path) {
                return Err(AuthorityError::File {
                    path: path.to_owned(),
                    cause: cause.to_string(),
                });
            }
        }
        Ok(authorities)
    }

    /// The public authorities of the runner's host. They are read only once, since that takes far
    /// longer than a step.
    pub fn public() -> Result<&'static Self, AuthorityError> {
        static PUBLIC: OnceLock<Authorities> = OnceLock::new();
        if let Some(authorities) = PUBLIC.get() {
            return Ok(authorities);
        }
        let Some(path) = openssl_probe::probe().cert_file else {
            return Err(AuthorityError::NoPublicRoots("this host has no bundle of them".into()));
        };
        let mut authorities = Self::default();
        if let Err(cause) = authorities.add_file(&path) {
            return Err(AuthorityError::NoPublicRoots(format!("{}: {cause}", path.display())));
        }
        Ok(PUBLIC.get_or_init(|| authorities))
    }

    fn add_file(&mut self, path: &Path) -> Result<(), FileError> {
        // Opening a named pipe could wait for ever.
        if !path.metadata()?.is_file() {
            return Err(FileError::NotRegular);
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(FileError::TooLarge);
        }
        self.add(&bytes)
    }

    fn add(&mut self, file_content: &[u8]) -> Result<(), FileError> {
        let text = String::from_utf8_lossy(file_content);
        self.found_private_key |= text.contains("PRIVATE KEY-----");
        let lines = text.split_inclusive(['\n', '\r']);
        let text: String = lines.filter(|line| !is_commented_out_begin(line)).collect();

        let pem_blocks: Vec<&str> = text.split(BEGIN).skip(1).collect();
        if pem_blocks.is_empty() {
            let certificate = parse_der(file_content).ok_or(FileError::Empty)?;
            return self.push(certificate).map_err(|_| FileError::Damaged(1));
        }
        for (index, block) in pem_blocks.into_iter().enumerate() {
            let damaged = || FileError::Damaged(index + 1);
            let certificate = parse_pem_block(block).ok_or_else(damaged)?;
            self.push(certificate).map_err(|_| damaged())?;
        }
        Ok(())
    }

    fn push(&mut self, certificate: X509) -> Result<(), ErrorStack> {
        self.der.push(certificate.to_der()?);
        self.pem.extend(certificate.to_pem()?);
        self.certificates.push(certificate);
        Ok(())
    }

    /// The certificates, in their files' order.
    pub fn certificates(&self) -> &[X509] {
        &self.certificates
    }

    /// Each certificate in DER.
    pub fn der(&self) -> impl Iterator<Item = &[u8]> {
        self.der.iter().map(Vec::as_slice)
    }

    /// The certificates in PEM, and nothing else.
    pub fn pem(&self) -> &[u8] {
        &self.pem
    }

    /// Makes a client for TLS 1.2 or later that trusts these authorities, and the system's too if
    /// `includes_system`. It verifies a server's chain and name.
    pub fn tls_connector(&self, includes_system: bool) -> Result<SslConnector, ErrorStack> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        if !includes_system {
            let empty_store = X509StoreBuilder::new()?.build();
            builder.set_cert_store(empty_store);
        }
        for authority in &self.certificates {
            builder.cert_store_mut().add_cert(authority.clone())?;
        }
        // As in curl and Go, a trusted authority may be an intermediate one.
        builder.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        Ok(builder.build())
    }

    /// Whether a file also held a private key.
    pub(crate) fn found_private_key(&self) -> bool {
        self.found_private_key
    }
}

/// Whether this is a `BEGIN` line with other text, such as `#`, before its dashes. That is how people
/// disable a certificate, so the block that it opens must not be trusted.
fn is_commented_out_begin(line: &str) -> bool {
    let unindented = line.trim_start_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
    line.contains(BEGIN) && !unindented.starts_with("-----")
}

/// Parses the text that follows a `BEGIN` line. OpenSSL's own PEM reader is not used, because it
/// silently skips a block that is indented, or that is joined to the one before it.
fn parse_pem_block(block: &str) -> Option<X509> {
    let (body, _after_end) = block.split_once(END)?;
    let base64: String = body.split_whitespace().collect();
    parse_der(&openssl::base64::decode_block(&base64).ok()?)
}

/// Parses bytes that hold exactly one certificate.
///
/// OpenSSL ignores bytes that are left over. So if a line of a private key had strayed into a PEM
/// block, it would accept that line as a part of the certificate's signature, and pass it on.
fn parse_der(der: &[u8]) -> Option<X509> {
    let certificate = X509::from_der(der).ok()?;
    let parsed_length = certificate.to_der().ok()?.len();
    (parsed_length == der.len()).then_some(certificate)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sandstep_testkit::git::Authority;

    use super::*;

    fn pem_of(bytes: impl AsRef<[u8]>) -> Result<String, String> {
        let mut authorities = Authorities::default();
        authorities.add(bytes.as_ref()).map_err(|fault| fault.to_string())?;
        Ok(String::from_utf8(authorities.pem).unwrap())
    }

    fn certificate_and_key() -> (String, String) {
        let authority = Authority::generate();
        let read = |path| fs::read_to_string(path).unwrap();
        (read(authority.ca_file()), read(authority.key_file()))
    }

    #[test]
    fn file_as_people_save_it_gives_the_clean_certificates() {
        let (one, key) = certificate_and_key();
        let (two, _) = certificate_and_key();
        let both = format!("{one}{two}");
        for saved in [
            format!("\u{feff}{}", both.replace('\n', "\r\n")),
            format!("  {}", both.replace('\n', " \n  ")),
            format!("{}{}", one.trim(), two.trim()),
            format!("subject=CN = Caf\u{e9}\n{one}{key}\n# the next one\n{two}{key}"),
        ] {
            assert_eq!(pem_of(&saved), Ok(both.clone()), "{saved}");
        }
        assert_eq!(pem_of(X509::from_pem(one.as_bytes()).unwrap().to_der().unwrap()), Ok(one));
    }

    #[test]
    fn certificate_that_is_commented_out_is_not_trusted() {
        let (kept, _) = certificate_and_key();
        let (retired, _) = certificate_and_key();
        let each_line: String = retired.lines().map(|line| format!("# {line}\n")).collect();
        for remark in [format!("#{retired}"), format!(" ; {retired}"), each_line] {
            assert_eq!(pem_of(format!("{remark}{kept}{remark}")), Ok(kept.clone()), "{remark}");
            assert!(pem_of(remark).unwrap_err().starts_with("it holds no certificate"));
        }
        assert_eq!(pem_of(format!("#\n{retired}{kept}")), Ok(format!("{retired}{kept}")));
    }

    #[test]
    fn what_is_not_a_certificate_is_named() {
        let (certificate, key) = certificate_and_key();
        let utf16: Vec<u8> = certificate.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for empty in [&b""[..], key.as_bytes(), &utf16] {
            assert!(pem_of(empty).unwrap_err().starts_with("it holds no certificate"));
        }
        let mislabelled = key.replace("PRIVATE KEY", "CERTIFICATE");
        let unclosed = format!("{}{key}{END}", certificate.replace(END, ""));
        for damaged in [&mislabelled, &unclosed, &certificate[..200], &format!("{BEGIN}{END}")] {
            let fault = pem_of(format!("{certificate}{damaged}")).unwrap_err();
            assert_eq!(fault, "its certificate number 2 is damaged");
        }
    }

    #[test]
    fn no_splice_of_a_certificate_and_its_key_lets_the_key_through() {
        let (certificate, key) = certificate_and_key();
        let key: Vec<&str> = key.lines().collect();
        let mut random = fastrand::Rng::with_seed(7);
        let mut accepted = 0;
        for _ in 0..500 {
            let mut spliced: Vec<&str> = certificate.lines().collect();
            for _ in 0..random.usize(1..3) {
                spliced.insert(random.usize(..=spliced.len()), key[random.usize(..key.len())]);
            }
            if let Ok(pem) = pem_of(spliced.join("\n")) {
                assert_eq!(pem, certificate);
                accepted += 1;
            }
        }
        assert!(accepted > 0);
    }

    #[test]
    fn file_must_be_regular_and_small() {
        let directory = tempfile::tempdir().unwrap();
        let large = directory.path().join("large");
        File::create(&large).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
        for (path, cause) in [(directory.path(), "not a regular file"), (&large, "2 MiB")] {
            assert!(Authorities::read(&[path]).unwrap_err().to_string().contains(cause));
        }
    }
}
