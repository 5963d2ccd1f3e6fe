//! idem's replies as actix-web's responses.

use actix_web::HttpResponse;
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderName, HeaderValue};
use idem_core::http::{self, Problem, Reply};
use idem_core::settings;

use crate::error::Error;

/// `original` is the handler's own head, which keeps its error and extensions for middleware.
pub(super) fn response(
    reply: Reply,
    original: Option<HttpResponse<()>>,
    error: Option<Error>,
) -> HttpResponse {
    let (status, headers, body) = http::into_parts(reply);
    let head = original.or_else(|| {
        let mut head = HttpResponse::with_body(StatusCode::from_u16(status).ok()?, ());
        for (name, value) in headers {
            head.headers_mut().append(HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?);
        }
        Some(head)
    });
    let Some(mut head) = head else { return HttpResponse::InternalServerError().finish() };
    if let Some(error) = error {
        head.extensions_mut().insert(error);
    }
    head.set_body(body).map_into_boxed_body()
}

pub(super) fn rejection(problem: &Problem) -> actix_web::Error {
    InternalError::from_response(
        problem.code().to_owned(),
        response(settings::problem_reply(problem), None, None),
    )
    .into()
}
