//! A private certificate authority, made with the `openssl` program.

use std::path::PathBuf;
use std::process::Command;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use tempfile::TempDir;

use super::{run, temp_dir};

/// A certificate authority that nothing trusts until it is told to.
pub struct Authority {
    dir: TempDir,
}

impl Authority {
    /// Makes a key and a self-signed certificate.
    pub fn generate() -> Self {
        let authority = Self { dir: temp_dir() };
        run(authority.request("ca").args(["-addext", "keyUsage=critical,keyCertSign"]));
        authority
    }

    /// The authority's certificate, in PEM.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// The server side of TLS, with a certificate for `names` (`DNS:localhost,IP:127.0.0.1`).
    pub fn acceptor(&self, names: &str) -> SslAcceptor {
        run(self
            .request("server")
            .args(["-CA", "ca.pem", "-CAkey", "ca.key"])
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", &format!("subjectAltName={names}")]));
        let dir = self.dir.path();
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).expect("TLS settings");
        tls.set_private_key_file(dir.join("server.key"), SslFiletype::PEM).expect("server key");
        tls.set_certificate_chain_file(dir.join("server.pem")).expect("server certificate");
        tls.build()
    }

    fn request(&self, name: &str) -> Command {
        let mut command = Command::new("openssl");
        command
            .current_dir(self.dir.path())
            .args(["req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"])
            .args(["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", &format!("/CN=Test {name}")])
            .args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.pem")]);
        command
    }
}
