//! One repository for each table. Each method takes its own connection.

use diesel::prelude::*;

use super::database::{Pool, articles, tags, users};
use super::error::AppError;

#[derive(Clone)]
pub struct Users(pub Pool);

impl Users {
    pub async fn find_by_token(&self, token: String) -> Result<Option<i64>, AppError> {
        let user = users::table.filter(users::token.eq(token)).select(users::id);
        Ok(self.0.get().await?.interact(|conn| user.get_result(conn).optional()).await??)
    }
}

#[derive(Clone)]
pub struct Articles(pub Pool);

impl Articles {
    pub async fn insert(&self, author_id: i64, title: String) -> Result<i64, AppError> {
        let row = (articles::author_id.eq(author_id), articles::title.eq(title));
        let insert = diesel::insert_into(articles::table).values(row).returning(articles::id);
        Ok(self.0.get().await?.interact(|conn| insert.get_result(conn)).await??)
    }
}

#[derive(Clone)]
pub struct Tags(pub Pool);

impl Tags {
    pub async fn add(&self, article_id: i64, name: String) -> Result<usize, AppError> {
        let row = (tags::article_id.eq(article_id), tags::name.eq(name));
        let insert = diesel::insert_into(tags::table).values(row).on_conflict_do_nothing();
        Ok(self.0.get().await?.interact(|conn| insert.execute(conn)).await??)
    }
}
