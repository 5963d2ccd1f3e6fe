//! The service's own errors.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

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

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self {
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "Send a valid token.").into_response(),
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
