//! The connections that `ureq` sends its requests over.
//!
//! [`Connector`] ignores the URL of a request. It always dials the connection's own server, and for
//! `https` it returns only once that server has proved its name. Every read and write has the
//! dialler's timeout, and fails once the work is cancelled.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use openssl::ssl::SslStream;
use rustix::net::RecvFlags;
use ureq::unversioned::transport::{self, Buffers, ConnectionDetails, LazyBuffers, NextTimeout};

use super::tls::{Tls, is_unexpected_eof};
use crate::cancel::CancelFlag;
use crate::error::RemoteError;
use crate::remote::dial::{Dialler, socket_io};

/// Opens connections to one git server.
pub(super) struct Connector {
    dialler: Dialler,
    tls: Option<Tls>,
    cancel: CancelFlag,
}

/// One open connection.
pub(super) struct Socket {
    stream: Stream,
    buffers: LazyBuffers,
    cancel: CancelFlag,
    /// Why a request could not be sent in full.
    write_error: Option<io::Error>,
}

enum Stream {
    Plain(TcpStream),
    Tls(SslStream<TcpStream>),
}

impl Connector {
    pub(super) fn new(dialler: Dialler, tls: Option<Tls>, cancel: CancelFlag) -> Self {
        Self { dialler, tls, cancel }
    }

    fn open(&self) -> Result<Stream, RemoteError> {
        let tcp = self.dialler.dial()?;
        Ok(match &self.tls {
            Some(tls) => Stream::Tls(tls.handshake(tcp, &self.dialler.server().host)?),
            None => Stream::Plain(tcp),
        })
    }
}

impl transport::Connector for Connector {
    type Out = Socket;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        _: Option<()>,
    ) -> Result<Option<Socket>, ureq::Error> {
        let stream = self.open().map_err(|error| ureq::Error::Other(Box::new(error)))?;
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Socket { stream, buffers, cancel: self.cancel.clone(), write_error: None }))
    }
}

impl transport::Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    /// A server that stops reading in the middle of a push has often sent its reason, such as 413.
    /// `ureq` would not read that after a failed write. So the failure is held back, the rest of the
    /// request is discarded, and [`Self::await_input`] reports it only if there is no response.
    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        self.cancel.check_io()?;
        if self.write_error.is_none() {
            self.write_error = self.stream.write_all(&self.buffers.output()[..amount]).err();
        }
        Ok(())
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        self.cancel.check_io()?;
        let received = self.stream.read(self.buffers.input_append_buf());
        if matches!(received, Ok(0) | Err(_))
            && let Some(write_error) = self.write_error.take()
        {
            return Err(write_error.into());
        }
        let length = received?;
        self.buffers.input_appended(length);
        Ok(length > 0)
    }

    /// An idle connection can be used again if the server has neither closed it nor sent anything.
    fn is_open(&mut self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        let peeked = rustix::net::recv(self.stream.tcp(), &mut [0; 1], flags);
        self.write_error.is_none() && matches!(peeked, Err(rustix::io::Errno::WOULDBLOCK))
    }

    fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }
}

impl Stream {
    fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Tls(tls) => tls.get_ref(),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(tcp) => socket_io(|| tcp.read(buffer)),
            Self::Tls(tls) => match socket_io(|| tls.read(buffer)) {
                // Many servers close a connection without ending TLS first. It is safe to take that
                // for the end, because git's own framing shows whether a message was cut short.
                Err(error) if is_unexpected_eof(&error) => Ok(0),
                result => result,
            },
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(tcp) => socket_io(|| tcp.write(bytes)),
            Self::Tls(tls) => socket_io(|| tls.write(bytes)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

// `ureq` requires `Debug` of both. Deriving it would show the buffers, which hold the token.

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").finish_non_exhaustive()
    }
}
