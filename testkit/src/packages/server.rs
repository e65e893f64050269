//! The registry's HTTPS server. The other files here put each client's formats on it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::git::Authority;
use crate::net::Server;

const UNAUTHORIZED: &str = "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"packages\"\r\nContent-Length: 0\r\n\r\n";

/// A running registry, empty until something is published.
pub struct Packages {
    /// The listener, with its counts.
    pub server: Server,
    pub(super) url: String,
    contents: Arc<SharedContents>,
}

#[derive(Default)]
struct SharedContents(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    pages: HashMap<String, Page>,
    downloads: Vec<String>,
    /// The `Authorization` that every request must have.
    login: Option<String>,
}

#[derive(Clone)]
enum Page {
    /// What a client reads to find a package, with its media type.
    Index(&'static str, String),
    Package(Arc<[u8]>),
}

impl Packages {
    /// The name that its links use, and that a test's DNS server must know.
    pub const HOST: &str = "packages.example.com";

    /// Serves HTTPS on `IP:PORT`, with a certificate from `authority`.
    pub fn serve(address: &str, authority: &Authority) -> Self {
        let tls = authority.acceptor(&format!("DNS:{}", Self::HOST));
        let contents = Arc::new(SharedContents::default());
        let served = contents.clone();
        let server = Server::start_after_first_byte(address, move |stream| {
            drop(tls.accept(stream).map(|stream| served.serve_connection(stream)));
        });
        let url = match server.address().port() {
            443 => format!("https://{}", Self::HOST),
            port => format!("https://{}:{port}", Self::HOST),
        };
        Self { server, url, contents }
    }

    /// Its address, with no slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The path of each package that was sent since the last call. Indexes do not count.
    pub fn take_downloads(&self) -> Vec<String> {
        std::mem::take(&mut self.contents.lock().downloads)
    }

    /// From now on, a request whose `Authorization` is anything else gets a 401.
    pub fn require_authorization(&self, value: &str) {
        self.contents.lock().login = Some(value.into());
        self.put_cargo_settings(true);
    }

    pub(super) fn put_index(&self, path: &str, kind: &'static str, content: impl ToString) {
        self.contents.lock().pages.insert(path.into(), Page::Index(kind, content.to_string()));
    }

    pub(super) fn put_package(&self, path: &str, content: Vec<u8>) {
        self.contents.lock().pages.insert(path.into(), Page::Package(content.into()));
    }
}

impl SharedContents {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("no holder panics")
    }

    fn serve_connection(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                if stream.read_until(b'\n', &mut head)? == 0 {
                    return Ok(());
                }
            }
            let mut fields = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut fields);
            request.parse(&head).map_err(io::Error::other)?;
            let field = |name: &str| {
                let found =
                    request.headers.iter().find(|field| field.name.eq_ignore_ascii_case(name));
                str::from_utf8(found?.value).ok()
            };
            let length = field("content-length").and_then(|text| text.parse().ok());
            io::copy(&mut (&mut stream).take(length.unwrap_or(0)), &mut io::sink())?;
            let login = self.lock().login.clone();
            let answer = if login.is_none_or(|login| field("authorization") == Some(&login)) {
                self.answer(request.path.unwrap_or_default())
            } else {
                UNAUTHORIZED.into()
            };
            stream.get_mut().write_all(&answer)?;
        }
    }

    /// As at the public registries, a package may be kept for good, and an index may not.
    fn answer(&self, path: &str) -> Vec<u8> {
        let page = self.lock().pages.get(path).cloned();
        let (status, kind, caching, body) = match &page {
            None => ("404 Not Found", "text/plain", "no-cache", &[][..]),
            Some(Page::Index(kind, text)) => ("200 OK", *kind, "no-cache", text.as_bytes()),
            Some(Page::Package(bytes)) => {
                self.lock().downloads.push(path.into());
                ("200 OK", "application/octet-stream", "max-age=31536000, immutable", &**bytes)
            }
        };
        let date = jiff::fmt::rfc2822::DateTimePrinter::new()
            .timestamp_to_rfc9110_string(&jiff::Timestamp::now())
            .expect("a date");
        let head = format!(
            "HTTP/1.1 {status}\r\nDate: {date}\r\nContent-Type: {kind}\r\n\
             Cache-Control: {caching}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        [head.as_bytes(), body].concat()
    }
}
