//! The ways in which real git servers, and the proxies in front of them, differ.

/// Something that an [`HttpServer`](super::HttpServer) can be told to do unlike `git http-backend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// Answers a chunked request with 411, as older nginx and some proxies do.
    RequiresLength,
    /// Adds `; charset=utf-8` to the content type.
    AddsCharset,
    /// Writes the content type in capital letters.
    UpperCaseContentType,
    /// Labels the response to a `POST` as `application/octet-stream`.
    GenericResultType,
    /// Offers NTLM before Basic in a 401, as Azure DevOps Server does.
    OffersNtlmToo,
    /// Offers only NTLM, and accepts no token.
    OffersOnlyNtlm,
    /// Lets anyone fetch who sends no token. A wrong token still gets 401, as on GitHub.
    Public,
    /// Answers a missing or wrong token with this status, in place of 401.
    RefusesWith(u16),
    /// Compresses every body with gzip, if the client accepts that.
    Gzip,
    /// Sends every body in small chunks.
    Chunked,
    /// Speaks HTTP/1.0: it sends no length, and ends each body by closing the socket.
    Http10,
    /// Closes the connection after each response, without announcing that.
    ClosesSilently,
    /// Closes a connection when a second request arrives on it.
    DropsReusedConnection,
    /// Sends `100 Continue` before every response, unasked.
    SendsContinue,
    /// Redirects from `old.git` with a relative `Location`.
    RelativeRedirect,
    /// Puts a further line after `# service=…`, and `version 1` before the refs.
    ExtraRefListLines,
    /// Leaves out `# service=…` and the flush after it.
    OmitsServiceLine,
    /// Serves the repository's plain files, and runs no git. Needs `git update-server-info`.
    Dumb,
}
