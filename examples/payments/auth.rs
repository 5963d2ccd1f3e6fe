//! Bearer tokens. As an extractor this runs before any replay, which a check inside the handler would not.

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use diesel::prelude::*;
use diesel_async::RunQueryDsl;
use sha2::{Digest, Sha256};

use crate::database::{Pool, accounts};
use crate::error::ApiError;

/// The authenticated account.
pub struct Caller {
    pub id: String,
}

pub fn hash(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}

impl FromRequestParts<Pool> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, pool: &Pool) -> Result<Self, ApiError> {
        let header =
            parts.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
        let (_, token) = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or(ApiError::Unauthorized)?;
        let account =
            accounts::table.filter(accounts::token_hash.eq(hash(token.trim()))).select(accounts::id);
        let id = account.get_result(&mut *pool.get().await?).await.optional()?;
        id.map(|id| Self { id }).ok_or(ApiError::Unauthorized)
    }
}
