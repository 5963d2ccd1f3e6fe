//! The request as the client sent it, beside the handler's own extractors.

use std::fmt;
use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::error::{ErrorBadRequest, PayloadError};
use actix_web::http::Method;
use actix_web::http::header::{CONTENT_TYPE, HeaderMap};
use actix_web::test::TestRequest;
use actix_web::web::{Bytes, Data, PayloadConfig};
use actix_web::{FromRequest, HttpRequest, HttpResponse};
use idem_core::http::INCOMPLETE_REQUEST;

use super::response::rejection;
use crate::web::framework::{self, IdempotencyKey};
use crate::web::recording::{LEAST_READ_AHEAD, Recording};

/// actix-web sets no limit on a body that the handler reads as a stream, and `PayloadConfig`'s default would refuse
/// most uploads.
const DEFAULT_READ_AHEAD: usize = 16 << 20;

/// A handler's first extractor. It records the body while the other extractors read it.
pub struct Incoming {
    request: HttpRequest,
    body: Recording<Payload>,
}

impl FromRequest for Incoming {
    type Error = actix_web::Error;
    type Future = Ready<actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let body = Recording::new(payload.take());
        *payload = Payload::Stream { payload: Box::pin(body.reader()) };
        ready(Ok(Self { request: request.clone(), body }))
    }
}

impl Incoming {
    /// The key in the header of this name.
    #[allow(clippy::result_large_err)]
    pub fn key(
        &self,
        name: impl AsRef<str>,
        is_required: bool,
    ) -> Result<Option<IdempotencyKey>, HttpResponse> {
        let name = name.as_ref();
        framework::read_key(&headers(&self.request, name), name, is_required)
            .map_err(|problem| rejection(&problem).into())
    }

    /// The whole request. What the extractors have left of the body is read within the application's `PayloadConfig`.
    pub async fn read(self) -> Result<http::Request<Bytes>, HttpResponse> {
        let Self { request, body } = self;
        let has_limit = request.app_data::<PayloadConfig>().is_some()
            || request.app_data::<Data<PayloadConfig>>().is_some();
        let limit = if has_limit { LEAST_READ_AHEAD } else { DEFAULT_READ_AHEAD };
        if !body.read_ahead(limit).await.map_err(HttpResponse::from_error)? {
            if !has_limit {
                return Err(HttpResponse::from_error(PayloadError::Overflow));
            }
            Bytes::from_request(&request, &mut Payload::Stream { payload: Box::pin(body.reader()) }).await?;
        }
        let body = body.whole().ok_or_else(|| rejection(&INCOMPLETE_REQUEST))?;
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let whole = http::Request::builder().method(request.method().as_str()).uri(target).body(body);
        let mut whole = whole.map_err(ErrorBadRequest)?;
        *whole.headers_mut() = headers(&request, CONTENT_TYPE.as_str());
        Ok(whole)
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").finish_non_exhaustive()
    }
}

/// The lines of one header, in the types of `http` 1. actix-web has those of an older series.
pub(super) fn headers(request: &HttpRequest, name: &str) -> http::HeaderMap {
    let line = |value: &[u8]| Some((name.parse().ok()?, http::HeaderValue::from_bytes(value).ok()?));
    request.headers().get_all(name).filter_map(|value| line(value.as_bytes())).collect()
}

/// The parts of a request that are `Send`.
pub struct Head {
    method: Method,
    uri: String,
    headers: HeaderMap,
}

impl Head {
    /// Copies it.
    pub fn of(request: &HttpRequest) -> Self {
        Self {
            method: request.method().clone(),
            uri: request.uri().to_string(),
            headers: request.headers().clone(),
        }
    }

    /// What a handler gets when the completer resumes it.
    pub fn empty() -> Self {
        Self { method: Method::POST, uri: "/".into(), headers: HeaderMap::new() }
    }

    /// `TestRequest` is actix's only way to make a request.
    pub fn to_request(&self) -> HttpRequest {
        let request = TestRequest::with_uri(&self.uri).method(self.method.clone());
        self.headers.iter().fold(request, TestRequest::append_header).to_http_request()
    }
}

impl fmt::Debug for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head").finish_non_exhaustive()
    }
}
