//! A private certificate authority, made with the `openssl` program.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use openssl::x509::X509;
use tempfile::TempDir;

use super::command::run;
use super::files::temp_dir;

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

    /// The authority's private key, in PEM.
    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join("ca.key")
    }

    /// The authority's certificate in PEM, signed anew so that it expired yesterday.
    pub fn expired(&self) -> String {
        let mut command = Command::new("openssl");
        command.current_dir(self.dir.path());
        let pem = run(command.args(["x509", "-in", "ca.pem", "-signkey", "ca.key", "-days", "-1"]));
        String::from_utf8_lossy(&pem).into_owned()
    }

    /// An authority that this one vouches for. Its servers send its certificate with their own.
    pub fn intermediate(&self) -> Self {
        let intermediate = Self { dir: temp_dir() };
        let mut request = intermediate.request("ca");
        request.args(["-addext", "keyUsage=critical,keyCertSign", "-CA"]).arg(self.ca_file());
        run(request.arg("-CAkey").arg(self.key_file()));
        intermediate
    }

    /// The files of a certificate for `names` (`DNS:localhost,IP:127.0.0.1`) and of its private key.
    /// The next call replaces them.
    pub fn issue(&self, names: &str) -> (PathBuf, PathBuf) {
        run(self
            .request("server")
            .args(["-CA", "ca.pem", "-CAkey", "ca.key"])
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", &format!("subjectAltName={names}")]));
        (self.dir.path().join("server.pem"), self.dir.path().join("server.key"))
    }

    /// The server side of TLS, with a certificate for `names`.
    pub fn acceptor(&self, names: &str) -> SslAcceptor {
        let (certificate, key) = self.issue(names);
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).expect("TLS settings");
        tls.set_private_key_file(key, SslFiletype::PEM).expect("server key");
        tls.set_certificate_chain_file(certificate).expect("server certificate");
        let own = X509::from_pem(&fs::read(self.ca_file()).expect("read the authority"));
        tls.add_extra_chain_cert(own.expect("a certificate")).expect("send the chain");
        tls.build()
    }

    /// The `openssl` command that writes a new `NAME.key` and its certificate `NAME.pem`.
    fn request(&self, name: &str) -> Command {
        let mut command = Command::new("openssl");
        let unique = self.dir.path().file_name().expect("a name").display();
        let subject = format!("/CN=Test {name} {unique}");
        command
            .current_dir(self.dir.path())
            .args(["req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"])
            .args(["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", &subject])
            .args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.pem")]);
        command
    }
}
