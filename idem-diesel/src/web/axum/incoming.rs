//! The request as the client sent it, beside the handler's own extractors.

use std::fmt;
use std::marker::PhantomData;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::{FromRequest, OriginalUri, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, TryStreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use idem_core::http::{INCOMPLETE_REQUEST, Problem};

use crate::web::framework::{self, IdempotencyKey};
use crate::web::recording::{LEAST_READ_AHEAD, Recording};

/// Wraps a handler's last extractor, which is the one that may take the body.
#[derive(Debug)]
pub struct WithIncoming<T>(pub T, pub Incoming);

/// Keeps the impl below apart from axum's own, whichever kind of extractor `T` is.
#[derive(Debug)]
pub struct Via<M>(PhantomData<M>);

impl<S: Sync, M, T: FromRequest<S, M>> FromRequest<S, Via<M>> for WithIncoming<T> {
    type Rejection = T::Rejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, T::Rejection> {
        let (request, incoming) = Incoming::record(request);
        Ok(Self(T::from_request(request, state).await?, incoming))
    }
}

/// The request's head, and a recording of its body.
pub struct Incoming {
    parts: Parts,
    body: Recording<BodyDataStream>,
}

impl Incoming {
    fn record(request: Request) -> (Request, Self) {
        let (parts, body) = request.into_parts();
        let body = Recording::new(body.into_data_stream());
        (with_body(&parts, body.reader()), Self { parts, body })
    }

    /// The key in the header of this name.
    #[allow(clippy::result_large_err)]
    pub fn key(&self, name: impl AsRef<str>, is_required: bool) -> Result<Option<IdempotencyKey>, Response> {
        framework::read_key(&self.parts.headers, name.as_ref(), is_required).map_err(rejection)
    }

    /// The whole request. What the extractor has left of the body is read within `DefaultBodyLimit`.
    pub async fn read(self) -> Result<Request<Bytes>, Response> {
        let Self { mut parts, body } = self;
        let rest = match body.read_ahead(LEAST_READ_AHEAD).await {
            Ok(true) => None,
            Ok(false) => Some(with_body(&parts, body.reader())),
            Err(error) => Some(with_body(&parts, stream::iter([Err(error)]))),
        };
        // axum's own extractor applies its limit, and words its rejections.
        if let Some(rest) = rest {
            Bytes::from_request(rest, &()).await.map_err(IntoResponse::into_response)?;
        }
        // A nested router has cut its prefix off.
        if let Some(OriginalUri(uri)) = parts.extensions.remove() {
            parts.uri = uri;
        }
        let body = body.whole().ok_or_else(|| rejection(INCOMPLETE_REQUEST))?;
        Ok(Request::from_parts(parts, body))
    }
}

/// axum recognizes a body limit's error only inside exactly two wrappers, and `Body::from_stream` would add a third.
fn with_body(
    parts: &Parts,
    body: impl Stream<Item = Result<Bytes, axum::Error>> + Send + 'static,
) -> Request {
    let frames = body.map_ok(Frame::data).map_err(axum::Error::into_inner);
    Request::from_parts(parts.clone(), Body::new(StreamBody::new(frames)))
}

pub(super) fn rejection(problem: Problem) -> Response {
    Response::<Vec<u8>>::from(framework::Answer::from(problem)).map(Body::from)
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").finish_non_exhaustive()
    }
}
