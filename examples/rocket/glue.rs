//! Between Rocket's requests and responses, and those of the `http` crate.

use std::io::Cursor;

use idem_diesel::framework::Answer;
use rocket::data::{self, Data, FromData};
use rocket::http::Status;
use rocket::response::{self, Responder};
use rocket::{Request, Response};

/// The whole request, within Rocket's limit on `bytes`.
pub struct Incoming(pub http::Request<Vec<u8>>);

#[rocket::async_trait]
impl<'r> FromData<'r> for Incoming {
    type Error = std::io::Error;

    async fn from_data(request: &'r Request<'_>, data: Data<'r>) -> data::Outcome<'r, Self> {
        Vec::<u8>::from_data(request, data).await.and_then(|body| {
            let head =
                http::Request::builder().method(request.method().as_str()).uri(request.uri().to_string());
            let head = request
                .headers()
                .iter()
                .fold(head, |head, line| head.header(line.name.as_str(), line.value()));
            match head.body(body) {
                Ok(request) => data::Outcome::Success(Self(request)),
                Err(error) => data::Outcome::Error((Status::BadRequest, std::io::Error::other(error))),
            }
        })
    }
}

pub struct Outgoing(pub Answer);

impl<'r> Responder<'r, 'static> for Outgoing {
    fn respond_to(self, _: &'r Request<'_>) -> response::Result<'static> {
        let (head, body) = http::Response::<Vec<u8>>::from(self.0).into_parts();
        let mut response = Response::build();
        for (name, value) in &head.headers {
            response
                .raw_header_adjoin(name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned());
        }
        response.status(Status::new(head.status.as_u16())).sized_body(body.len(), Cursor::new(body)).ok()
    }
}
