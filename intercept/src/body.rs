//! The one type of body that requests and answers have inside this crate.

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

/// Any error of a body.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A body that is streamed, and never held whole.
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub fn boxed<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.map_err(Into::into).boxed_unsync()
}

pub fn text(content: String) -> Body {
    boxed(Full::new(Bytes::from(content)))
}

/// The same body, which also keeps `guard` until it is dropped.
pub fn holding(body: Body, guard: impl Send + 'static) -> Body {
    boxed(body.map_err(move |error| {
        let _kept = &guard;
        error
    }))
}
