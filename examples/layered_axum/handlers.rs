//! The routes.

use axum::extract::{FromRequestParts, State};
use axum::http::{StatusCode, header::AUTHORIZATION, request::Parts};
use axum::{Json, Router, routing::post};
use idem_diesel::axum::idempotent;
use serde_json::{Value, json};

use super::database::Pool;
use super::error::AppError;
use super::services::Blog;

#[derive(Clone)]
pub struct App {
    pub pool: Pool,
    pub blog: Blog,
}

pub fn router(app: App) -> Router {
    Router::new().route("/articles", post(create_article)).with_state(app)
}

#[derive(serde::Deserialize)]
struct NewArticle {
    title: String,
    tags: Vec<String>,
}

#[idempotent(key = header("Idempotency-Key"), scope = user.id, pool = app.pool)]
async fn create_article(
    State(app): State<App>,
    user: User,
    Json(new): Json<NewArticle>,
) -> Result<(StatusCode, Json<Value>), AppError> {
    let id = app.blog.publish(user.id, new.title, new.tags).await?;
    Ok((StatusCode::CREATED, Json(json!({ "id": id }))))
}

struct User {
    id: i64,
}

impl FromRequestParts<App> for User {
    type Rejection = AppError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, AppError> {
        let header =
            parts.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
        let (_, token) = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("token"))
            .ok_or(AppError::Unauthorized)?;
        Ok(Self { id: app.blog.authenticate(token.trim()).await? })
    }
}
