//! The service's own errors.

use std::fmt;

use actix_web::ResponseError;
use actix_web::http::StatusCode;

#[derive(Debug)]
pub enum AppError {
    Unauthorized,
    Internal,
}

impl<E: std::error::Error> From<E> for AppError {
    fn from(error: E) -> Self {
        eprintln!("{error}");
        Self::Internal
    }
}

impl fmt::Display for AppError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Unauthorized) { "Send a valid token." } else { "Please retry." })
    }
}

impl ResponseError for AppError {
    fn status_code(&self) -> StatusCode {
        if matches!(self, Self::Unauthorized) {
            StatusCode::UNAUTHORIZED
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        }
    }
}
