//! The routes.

use actix_web::http::header::AUTHORIZATION;
use actix_web::{HttpRequest, HttpResponse, post, web};
use idem_diesel::actix::idempotent;

use super::database::Pool;
use super::error::AppError;
use super::services::Blog;

pub struct App {
    pub pool: Pool,
    pub blog: Blog,
}

#[derive(serde::Deserialize)]
struct NewArticle {
    title: String,
    tags: Vec<String>,
}

#[idempotent(key = header("Idempotency-Key"), before(user_id = current_user(&app, &req)?), scope = user_id, pool = app.pool)]
#[post("/articles")]
pub async fn publish_article(
    app: web::Data<App>,
    req: HttpRequest,
    new: web::Json<NewArticle>,
) -> Result<HttpResponse, AppError> {
    let id = app.blog.publish(user_id, &new.title, &new.tags)?;
    Ok(HttpResponse::Created().json(serde_json::json!({ "id": id })))
}

fn current_user(app: &App, req: &HttpRequest) -> Result<i64, AppError> {
    let header = req.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
    let (_, token) =
        header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("token")).ok_or(AppError::Unauthorized)?;
    app.blog.authenticate(token.trim())
}
