//! A trait for each repository, and its implementation. Each method takes its own connection.

use diesel::prelude::*;

use super::database::{Pool, articles, tags, users};
use super::error::AppError;

pub trait UserRepository: Send + Sync {
    fn find_by_token(&self, token: &str) -> Result<Option<i64>, AppError>;
}

pub trait ArticleRepository: Send + Sync {
    fn insert(&self, author_id: i64, title: &str) -> Result<i64, AppError>;
    fn add_tags(&self, article_id: i64, names: &[String]) -> Result<usize, AppError>;
}

pub struct Postgres(pub Pool);

impl UserRepository for Postgres {
    fn find_by_token(&self, token: &str) -> Result<Option<i64>, AppError> {
        let conn = &mut self.0.get()?;
        Ok(users::table.filter(users::token.eq(token)).select(users::id).get_result(conn).optional()?)
    }
}

impl ArticleRepository for Postgres {
    fn insert(&self, author_id: i64, title: &str) -> Result<i64, AppError> {
        let conn = &mut self.0.get()?;
        let row = (articles::author_id.eq(author_id), articles::title.eq(title));
        Ok(diesel::insert_into(articles::table).values(row).returning(articles::id).get_result(conn)?)
    }

    fn add_tags(&self, article_id: i64, names: &[String]) -> Result<usize, AppError> {
        let rows: Vec<_> =
            names.iter().map(|name| (tags::article_id.eq(article_id), tags::name.eq(name))).collect();
        self.0.get()?.transaction(|conn| {
            Ok(diesel::insert_into(tags::table).values(rows).on_conflict_do_nothing().execute(conn)?)
        })
    }
}
