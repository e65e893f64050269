//! What the test server answers to each request.

use std::fs;
use std::io::{self, BufReader, Read, Write};
use std::mem;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::habit::Habit;
use super::message::{Framing, Request, Response};
use crate::git::command::git_command;

/// What the server's threads share with the test.
pub(super) struct Site {
    /// The directory that holds `repo.git`.
    root: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) accepted_token: String,
    pub(super) habits: Vec<Habit>,
    /// The origin that every request is redirected to.
    pub(super) redirect_origin: Option<String>,
    pub(super) refusal: Option<Refusal>,
    pub(super) lose_next_push_answer: bool,
    pub(super) mislabel_next_push_answer: bool,
    pub(super) tokens_seen: Vec<String>,
    pub(super) connections: usize,
}

/// An answer that is given in place of git's, to each request whose target ends in `target_end`.
pub(super) struct Refusal {
    pub(super) target_end: String,
    pub(super) status: u16,
    pub(super) text: String,
}

impl Site {
    pub(super) fn new(root: PathBuf, token: &str) -> Self {
        Self { root, state: Mutex::new(State { accepted_token: token.into(), ..State::default() }) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("lock the server's state")
    }

    fn has(&self, habit: Habit) -> bool {
        self.state().habits.contains(&habit)
    }

    /// Answers the requests of one connection. The caller closes it afterwards.
    pub(super) fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        self.state().connections += 1;
        let mut stream = BufReader::new(stream);
        while let Some(request) = Request::read(&mut stream)? {
            let mut response = self.answer(&request)?;
            if request.target.ends_with("/git-receive-pack") && response.status == 200 {
                if mem::take(&mut self.state().lose_next_push_answer) {
                    break;
                }
                if mem::take(&mut self.state().mislabel_next_push_answer) {
                    response = Response::with_body(200, "text/html", "<html>Done</html>");
                }
            }
            self.apply_habits(&request, &mut response)?;
            if self.has(Habit::SendsContinue) {
                stream.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            }
            response.write_to(stream.get_mut(), self.framing())?;
            if self.has(Habit::DropsReusedConnection) {
                Request::read(&mut stream)?;
                break;
            }
            if self.has(Habit::Http10) || self.has(Habit::ClosesSilently) {
                break;
            }
        }
        Ok(())
    }

    fn answer(&self, request: &Request) -> io::Result<Response> {
        let answer_without_git = self.state().intercept(request);
        match answer_without_git {
            Some(response) => Ok(response),
            None if self.has(Habit::Dumb) => Ok(self.read_file(request)),
            None => self.run_git(request),
        }
    }

    fn read_file(&self, request: &Request) -> Response {
        let path = request.target.split('?').next().unwrap_or_default();
        match fs::read(self.root.join(path.trim_start_matches('/'))) {
            Ok(content) => Response::with_body(200, "text/plain", content),
            Err(_) => Response::empty(404),
        }
    }

    fn run_git(&self, request: &Request) -> io::Result<Response> {
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let output = git_command(&self.root)
            .arg("http-backend")
            .env("GIT_PROJECT_ROOT", &self.root)
            .env("GIT_HTTP_EXPORT_ALL", "1")
            .env("REMOTE_USER", "fixture")
            .env("REQUEST_METHOD", &request.method)
            .env("PATH_INFO", path)
            .env("QUERY_STRING", query)
            .env("CONTENT_TYPE", request.header("content-type"))
            .env("HTTP_CONTENT_ENCODING", request.header("content-encoding"))
            .stdin(request.body.try_clone()?)
            .output()?;
        Response::from_cgi(&output.stdout)
    }

    fn apply_habits(&self, request: &Request, response: &mut Response) -> io::Result<()> {
        let Some(content_type) = &mut response.content_type else { return Ok(()) };
        if content_type.ends_with("-advertisement") {
            self.change_ref_list(&mut response.body);
        }
        if self.has(Habit::GenericResultType) && content_type.ends_with("-result") {
            *content_type = "application/octet-stream".into();
        }
        if self.has(Habit::AddsCharset) {
            content_type.push_str("; charset=utf-8");
        }
        if self.has(Habit::UpperCaseContentType) {
            content_type.make_ascii_uppercase();
        }
        if self.has(Habit::Gzip) && request.header("accept-encoding").contains("gzip") {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&response.body)?;
            response.body = encoder.finish()?;
            response.headers.push("Content-Encoding: gzip".into());
        }
        Ok(())
    }

    /// `body` starts with the line `# service=…` and a flush, which is `0000`.
    fn change_ref_list(&self, body: &mut Vec<u8>) {
        let service_line_end =
            body.iter().position(|byte| *byte == b'\n').expect("a service line") + 1;
        let flush = service_line_end..service_line_end + 4;
        if self.has(Habit::OmitsServiceLine) {
            body.drain(..flush.end);
        } else if self.has(Habit::ExtraRefListLines) {
            body.splice(flush, *b"000aextra\n0000000eversion 1\n");
        }
    }

    fn framing(&self) -> Framing {
        if self.has(Habit::Http10) {
            Framing::UntilClosed
        } else if self.has(Habit::Chunked) {
            Framing::Chunked
        } else {
            Framing::Length
        }
    }
}

impl State {
    /// The response to a request that must not reach git.
    fn intercept(&mut self, request: &Request) -> Option<Response> {
        if let Some(token) = request.token() {
            self.tokens_seen.push(token);
        }
        if !self.is_authorised(request) {
            return Some(self.unauthorised());
        }
        if self.habits.contains(&Habit::RequiresLength)
            && !request.header("transfer-encoding").is_empty()
        {
            return Some(Response::empty(411));
        }
        if let Some(origin) = &self.redirect_origin {
            return Some(Response::redirect(302, &format!("{origin}{}", request.target)));
        }
        if let Some(rest) = request.target.strip_prefix("/old.git") {
            // The relative form is for `/old.git/info/refs`, the only target that is asked for first.
            let start = if self.habits.contains(&Habit::RelativeRedirect) { "../.." } else { "" };
            return Some(Response::redirect(301, &format!("{start}/repo.git{rest}")));
        }
        match &self.refusal {
            Some(refusal) if request.target.ends_with(&refusal.target_end) => {
                Some(Response::with_body(refusal.status, "text/plain", refusal.text.as_str()))
            }
            _ => None,
        }
    }

    fn is_authorised(&self, request: &Request) -> bool {
        match request.token() {
            Some(token) => {
                token == self.accepted_token && !self.habits.contains(&Habit::OffersOnlyNtlm)
            }
            None => {
                self.habits.contains(&Habit::Public)
                    && !request.target.ends_with("git-receive-pack")
            }
        }
    }

    fn unauthorised(&self) -> Response {
        let ntlm = String::from("WWW-Authenticate: NTLM");
        let basic = String::from("WWW-Authenticate: Basic realm=\"git\"");
        for habit in &self.habits {
            match *habit {
                Habit::RefusesWith(status) => return Response::empty(status),
                Habit::OffersNtlmToo => {
                    return Response { headers: vec![ntlm, basic], ..Response::empty(401) };
                }
                Habit::OffersOnlyNtlm => {
                    return Response { headers: vec![ntlm], ..Response::empty(401) };
                }
                _ => {}
            }
        }
        Response { headers: vec![basic], ..Response::empty(401) }
    }
}
