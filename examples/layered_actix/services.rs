//! What the blog does, in terms of its repositories.

use super::database::Pool;
use super::error::AppError;
use super::repositories::{ArticleRepository, Postgres, UserRepository};

pub struct Blog {
    users: Box<dyn UserRepository>,
    articles: Box<dyn ArticleRepository>,
}

impl Blog {
    pub fn new(pool: &Pool) -> Self {
        Self { users: Box::new(Postgres(pool.clone())), articles: Box::new(Postgres(pool.clone())) }
    }

    pub fn authenticate(&self, token: &str) -> Result<i64, AppError> {
        self.users.find_by_token(token)?.ok_or(AppError::Unauthorized)
    }

    pub fn publish(&self, author_id: i64, title: &str, tags: &[String]) -> Result<i64, AppError> {
        let id = self.articles.insert(author_id, title)?;
        self.articles.add_tags(id, tags)?;
        Ok(id)
    }
}
