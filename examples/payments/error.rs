//! The service's own errors. They need to know nothing of idem.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use diesel_async::pooled_connection::deadpool::PoolError;

pub enum ApiError {
    Unauthorized,
    Invalid(&'static str),
    InsufficientFunds,
    Unavailable,
}

impl From<diesel::result::Error> for ApiError {
    fn from(error: diesel::result::Error) -> Self {
        eprintln!("a statement failed: {error}");
        Self::Unavailable
    }
}

impl From<PoolError> for ApiError {
    fn from(error: PoolError) -> Self {
        eprintln!("no connection: {error}");
        Self::Unavailable
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, detail) = match self {
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "Send a valid bearer token."),
            Self::Invalid(detail) => (StatusCode::BAD_REQUEST, detail),
            Self::InsufficientFunds => (StatusCode::PAYMENT_REQUIRED, "The balance is too low."),
            Self::Unavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "The service is unavailable. Please retry.")
            }
        };
        (status, Json(serde_json::json!({ "detail": detail }))).into_response()
    }
}
