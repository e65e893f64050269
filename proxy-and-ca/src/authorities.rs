//! The certificates of a `ca_file`.
//!
//! They are parsed and written out anew, so nothing else in the file, such as a private key, can
//! travel on with them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use openssl::x509::X509;

/// Several times a system's whole bundle, which people do append their authority to.
const MAX_FILE_BYTES: u64 = 2 << 20;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// Certificates to trust.
#[derive(Clone, Debug, Default)]
pub struct Authorities {
    certificates: Vec<X509>,
    pem: Vec<u8>,
    beside_a_key: bool,
}

/// Why there is nothing to trust. No message shows any of a file's content.
#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    /// A file is at fault.
    #[error("cannot use ca_file {}: {cause}", sandstep_policy::quote_path(path))]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The runner's host has no usable bundle.
    #[error(
        "cannot put the public authorities beside ca_file: {0}; install ca-certificates where the \
         runner runs, or give the runner SSL_CERT_FILE"
    )]
    NoPublicRoots(String),
}

#[derive(Debug, thiserror::Error)]
enum Fault {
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
    /// Reads files of up to 2 MiB: any number of certificates in PEM, or one in DER.
    pub fn read(files: &[impl AsRef<Path>]) -> Result<Self, AuthorityError> {
        let mut all = Self::default();
        for path in files.iter().map(AsRef::as_ref) {
            let unusable = |cause| AuthorityError::File { path: path.to_owned(), cause };
            all.add_file(path).map_err(|fault| unusable(fault.to_string()))?;
        }
        Ok(all)
    }

    /// The bundle of the runner's host. It is read once, since that takes far longer than a step.
    pub fn public() -> Result<&'static Self, AuthorityError> {
        static ROOTS: OnceLock<Authorities> = OnceLock::new();
        if let Some(roots) = ROOTS.get() {
            return Ok(roots);
        }
        let missing = AuthorityError::NoPublicRoots;
        let path = openssl_probe::probe().cert_file;
        let path = path.ok_or_else(|| missing("this host has no bundle of them".into()))?;
        let mut roots = Self::default();
        roots.add_file(&path).map_err(|fault| missing(format!("{}: {fault}", path.display())))?;
        Ok(ROOTS.get_or_init(|| roots))
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Fault> {
        // Opening a pipe could wait for ever.
        if !path.metadata()?.is_file() {
            return Err(Fault::NotRegular);
        }
        let mut bytes = Vec::new();
        if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
            > MAX_FILE_BYTES
        {
            return Err(Fault::TooLarge);
        }
        self.add(&bytes)
    }

    fn add(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let text = String::from_utf8_lossy(bytes);
        self.beside_a_key |= text.contains("PRIVATE KEY-----");
        let text: String =
            text.split_inclusive(['\n', '\r']).filter(|line| !is_remark(line)).collect();
        let mut found: Vec<_> = text.split(BEGIN).skip(1).map(decode).collect();
        if found.is_empty() {
            found.push(Some(whole(bytes).ok_or(Fault::Empty)?));
        }
        for (certificate, number) in found.into_iter().zip(1..) {
            let certificate = certificate.ok_or(Fault::Damaged(number))?;
            self.pem.extend(certificate.to_pem().map_err(|_| Fault::Damaged(number))?);
            self.certificates.push(certificate);
        }
        Ok(())
    }

    /// The certificates, in their files' order.
    pub fn certificates(&self) -> &[X509] {
        &self.certificates
    }

    /// The certificates in PEM, and nothing else.
    pub fn pem(&self) -> &[u8] {
        &self.pem
    }

    /// Whether a file also held a private key.
    pub fn were_beside_a_key(&self) -> bool {
        self.beside_a_key
    }
}

/// A block opens only on a line that starts with dashes, so `#` before them retires it.
fn is_remark(line: &str) -> bool {
    let unindented = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    line.contains(BEGIN) && !unindented.starts_with("-----")
}

/// OpenSSL's own reader passes over a block that is indented, or joined to the one before it.
fn decode(block: &str) -> Option<X509> {
    let body: String = block.split_once(END)?.0.split_whitespace().collect();
    whole(&openssl::base64::decode_block(&body).ok()?)
}

/// OpenSSL ignores bytes that are left over, so it would take a stray line for the signature.
fn whole(der: &[u8]) -> Option<X509> {
    let certificate = X509::from_der(der).ok()?;
    (certificate.to_der().ok()?.len() == der.len()).then_some(certificate)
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
        let ((one, key), (two, _)) = (certificate_and_key(), certificate_and_key());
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
        let ((kept, _), (retired, _)) = (certificate_and_key(), certificate_and_key());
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
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), 0);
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
