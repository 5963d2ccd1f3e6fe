//! What the blog does, in terms of its repositories.

use futures_util::future::try_join_all;

use super::database::Pool;
use super::error::AppError;
use super::repositories::{Articles, Tags, Users};

#[derive(Clone)]
pub struct Blog {
    users: Users,
    articles: Articles,
    tags: Tags,
}

impl Blog {
    pub fn new(pool: &Pool) -> Self {
        Self { users: Users(pool.clone()), articles: Articles(pool.clone()), tags: Tags(pool.clone()) }
    }

    pub async fn authenticate(&self, token: &str) -> Result<i64, AppError> {
        self.users.find_by_token(token.into()).await?.ok_or(AppError::Unauthorized)
    }

    pub async fn publish(&self, author_id: i64, title: String, tags: Vec<String>) -> Result<i64, AppError> {
        let id = self.articles.insert(author_id, title).await?;
        try_join_all(tags.into_iter().map(|name| self.tags.add(id, name))).await?;
        Ok(id)
    }
}
