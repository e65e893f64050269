//! A web server that answers for any host, as a shared front end does.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use tempfile::TempDir;

use super::Server;
use crate::git::Authority;
use crate::process::stdout_of;

/// Answers `hello HOST`, unless a page has been put at the path.
pub struct Web {
    /// The listener, with its counts.
    pub server: Server,
    /// For HTTPS, the certificate that vouches for `*.example.com`, in PEM.
    pub certificate: String,
    site: Arc<Site>,
}

#[derive(Default)]
struct Site {
    pages: Mutex<HashMap<String, Vec<u8>>>,
    hosts: Mutex<Vec<String>>,
}

impl Web {
    /// Serves plain HTTP on `IP:PORT`.
    pub fn http(address: &str) -> Self {
        let site = Arc::new(Site::default());
        let served = site.clone();
        let server = Server::start_after_first_byte(address, move |stream| {
            drop(served.serve_connection(stream))
        });
        Self { server, certificate: String::new(), site }
    }

    /// Serves HTTPS on `IP:PORT`. It takes only a key exchange that no client offers at first, so
    /// every TLS 1.3 handshake has a second ClientHello.
    pub fn https(address: &str) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let request = "req -x509 -nodes -days 2 -newkey rsa:2048 -subj /CN=test -keyout key \
                       -out certificate -addext subjectAltName=DNS:*.example.com";
        stdout_of(Command::new("openssl").current_dir(&directory).args(request.split(' ')));
        let [key, certificate] = ["key", "certificate"].map(|name| directory.path().join(name));
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).expect("TLS settings");
        tls.set_private_key_file(key, SslFiletype::PEM).expect("use the key");
        tls.set_certificate_chain_file(&certificate).expect("use the certificate");
        tls.set_groups_list("P-384").expect("choose the key exchange");

        let certificate = fs::read_to_string(certificate).expect("read it");
        Self::tls(address, tls.build(), certificate)
    }

    /// Serves HTTPS on `IP:PORT`, with a certificate for `*.example.com` from `authority`.
    pub fn https_under(address: &str, authority: &Authority) -> Self {
        let certificate = fs::read_to_string(authority.ca_file()).expect("read the authority");
        Self::tls(address, authority.acceptor("DNS:*.example.com"), certificate)
    }

    fn tls(address: &str, tls: SslAcceptor, certificate: String) -> Self {
        let site = Arc::new(Site::default());
        let served = site.clone();
        let server = Server::start_after_first_byte(address, move |stream| {
            drop(tls.accept(stream).map(|stream| served.serve_connection(stream)));
        });
        Self { server, certificate, site }
    }

    /// Puts a page at a path.
    pub fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.site.pages.lock().expect("lock").insert(path.into(), content.into());
    }

    /// The `Host` of every request so far, once all connections have ended.
    #[track_caller]
    pub fn hosts(&self) -> Vec<String> {
        self.server.wait_until_idle();
        self.site.hosts.lock().expect("lock").clone()
    }
}

impl Site {
    fn serve_connection(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let lines = (&mut stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                return Ok(());
            };
            let field = |name: &str| {
                let mut fields = head.iter().filter_map(|line| line.split_once(": "));
                fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, text)| text)
            };
            self.hosts.lock().expect("lock").push(field("host").into());
            let length = field("content-length").parse().unwrap_or(0);
            io::copy(&mut (&mut stream).take(length), &mut io::sink())?;

            let page = self.pages.lock().expect("lock").get(path).cloned();
            let page = page.unwrap_or_else(|| format!("hello {}\n", field("host")).into());
            let status = "HTTP/1.1 200 OK\r\nContent-Type: text/html";
            write!(stream.get_mut(), "{status}\r\nContent-Length: {}\r\n\r\n", page.len())?;
            stream.get_mut().write_all(&page)?;
            if field("connection").eq_ignore_ascii_case("close") {
                return Ok(());
            }
        }
    }
}
