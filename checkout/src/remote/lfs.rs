//! Finds a connection's LFS server, and moves content to and from it.
//!
//! The server's address follows from the connection's URL alone. No file of the repository is read, so
//! an `.lfsconfig` cannot send the runner, or its credential, anywhere else.

use std::io::{self, BufRead, BufReader, Read};

use sandstep_lfs::{Client, Direction, LfsError, Link, MAX_MESSAGE_BYTES, Objects, Pointer};
use sandstep_policy::{Connection, GitTransport};

use super::failure::classify;
use super::http::{LfsTransport, to_lfs_error};
use super::message::one_line;
use super::pipe::{Pipe, PipeStream, no_lfs};
use crate::cancel::CancelFlag;
use crate::content::{BUFFER_BYTES, for_each_chunk};
use crate::context::Context;

/// Holds a connection's credentials for the length of one transfer. Its methods block.
pub(crate) struct LfsServer<'a> {
    route: Route<'a>,
    cancel: &'a CancelFlag,
}

enum Route<'a> {
    Http(LfsTransport<'a>, Link),
    /// A repository on the runner's own host.
    Local(Pipe),
}

impl<'a> LfsServer<'a> {
    pub(crate) fn find(
        context: &'a Context,
        connection: &'a Connection,
        direction: Direction,
        cancel: &'a CancelFlag,
    ) -> Result<Self, LfsError> {
        let endpoint = match (connection.url.transport(), connection.url.server()) {
            (GitTransport::Http(url), _) => Link::to(usual_address(url.as_str())),
            (GitTransport::Ssh(Some(address)), Some(server)) => {
                let pipe = Pipe::to_ssh(context, connection, address).map_err(to_lfs_error)?;
                let server = server.to_string();
                let host = server.rsplit_once(':').map_or(&*server, |(host, _port)| host);
                let url = format!("https://{host}/{}", address.path.trim_start_matches('/'));
                ask_over_ssh(&pipe, direction, usual_address(&url))?
            }
            (GitTransport::Local(path), _) => {
                let pipe = Pipe::to_local_path(context, path).map_err(to_lfs_error)?;
                return Ok(Self { route: Route::Local(pipe), cancel });
            }
            _ => return Err(to_lfs_error(no_lfs())),
        };
        let transport = LfsTransport::new(context, connection, cancel).map_err(to_lfs_error)?;
        Ok(Self { route: Route::Http(transport, endpoint), cancel })
    }

    /// Adds the content of each pointer to `objects`.
    pub(crate) fn download(self, pointers: &[Pointer], objects: &Objects) -> Result<(), LfsError> {
        let pipe = match self.route {
            Route::Local(pipe) => pipe,
            Route::Http(transport, endpoint) => {
                let client = Client { transport: &transport, endpoint };
                return client
                    .download(pointers, &|pointer, content| objects.add(pointer, content));
            }
        };
        for &pointer in pointers {
            self.cancel.check_io()?;
            let mut stream = start_local(&pipe, Direction::Download, pointer)?;
            if !says_it_has(&pipe, &mut stream)? {
                return Err(LfsError::Object { pointer, reason: "it does not have it".into() });
            }
            objects.add(pointer, &mut stream)?;
        }
        Ok(())
    }

    /// Makes sure that the server has each object. `open` is asked only for those that it lacks.
    pub(crate) fn upload<R: Read>(
        self,
        pointers: &[Pointer],
        branch: &str,
        open: &(dyn Fn(Pointer) -> Result<R, LfsError> + Sync),
    ) -> Result<(), LfsError> {
        let pipe = match self.route {
            Route::Local(pipe) => pipe,
            Route::Http(transport, endpoint) => {
                return Client { transport: &transport, endpoint }.upload(pointers, branch, open);
            }
        };
        for &pointer in pointers {
            let mut stream = start_local(&pipe, Direction::Upload, pointer)?;
            if says_it_has(&pipe, &mut stream)? {
                continue;
            }
            let content = BufReader::with_capacity(BUFFER_BYTES, open(pointer)?);
            let sent = for_each_chunk(content, |chunk| {
                self.cancel.check_io()?;
                io::Write::write_all(stream.get_mut(), chunk)
            });
            self.cancel.check_io()?;
            // If the script has failed, its own message says more than the broken pipe does.
            says_it_has(&pipe, &mut stream)?;
            sent.map_err(LfsError::temporary)?;
        }
        Ok(())
    }
}

/// Where Git LFS looks for the server of the repository at `url`, unless it is told otherwise.
fn usual_address(url: &str) -> String {
    let url = url.trim_end_matches('/');
    format!("{}.git/info/lfs", url.strip_suffix(".git").unwrap_or(url))
}

fn ask_over_ssh(
    pipe: &Pipe,
    direction: Direction,
    usual_address: String,
) -> Result<Link, LfsError> {
    let stream = pipe.ask_for_lfs_link(direction).map_err(to_lfs_error)?;
    let mut json = Vec::new();
    let read = stream.take(MAX_MESSAGE_BYTES).read_to_end(&mut json);
    if json.trim_ascii().is_empty() {
        read.map_err(LfsError::temporary)?;
        let cause = format!("git-lfs-authenticate failed: {}", pipe.stderr());
        return Err(to_lfs_error(classify(one_line(&cause))));
    }
    Link::parse(&json, usual_address)
}

fn start_local(
    pipe: &Pipe,
    direction: Direction,
    object: Pointer,
) -> Result<BufReader<PipeStream>, LfsError> {
    pipe.transfer_lfs_object(direction, object).map(BufReader::new).map_err(to_lfs_error)
}

fn says_it_has(pipe: &Pipe, stream: &mut impl BufRead) -> Result<bool, LfsError> {
    let mut line = String::new();
    let _ = stream.take("lacks\n".len() as u64).read_line(&mut line);
    match line.trim_end() {
        "has" => Ok(true),
        "lacks" => Ok(false),
        _ => Err(LfsError::permanent(format!(
            "its objects cannot be used: {}",
            one_line(&pipe.stderr())
        ))),
    }
}
