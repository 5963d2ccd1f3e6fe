//! What differs between sync and async contenders, under the same names.

use diesel_async::pooled_connection::{
    AsyncDieselConnectionManager, ManagerConfig, PoolableConnection, RecyclingMethod, deadpool,
};

use crate::arena::Address;

fn bytes(reply: redis::Value) -> Option<Vec<u8>> {
    if let redis::Value::BulkString(bytes) = reply { Some(bytes) } else { None }
}

pub mod blocking {
    use anyhow::Result;
    pub use diesel::connection::SimpleConnection;
    pub use diesel::{Connection, RunQueryDsl};
    pub use redis::Connection as Redis;

    pub struct Executor;

    #[expect(clippy::unnecessary_wraps, clippy::unused_self, reason = "it mirrors the async one")]
    impl Executor {
        pub fn new() -> Result<Self> {
            Ok(Self)
        }

        pub fn finish<T>(&self, done: T) -> T {
            done
        }
    }

    pub fn connect_redis(url: &str) -> Result<Redis> {
        Ok(redis::Client::open(url)?.get_connection()?)
    }

    pub fn ask(redis: &mut Redis, command: &redis::Cmd) -> Result<Option<Vec<u8>>> {
        Ok(super::bytes(command.query(redis)?))
    }
}

pub mod nonblocking {
    use anyhow::Result;
    pub use diesel_async::{
        AsyncConnection as Connection, RunQueryDsl, SimpleAsyncConnection as SimpleConnection,
    };
    pub use redis::aio::MultiplexedConnection as Redis;
    use tokio::runtime::{Builder, Runtime};

    /// Runs on the caller's thread, so that no hop between threads dilutes the ratios.
    pub struct Executor(Runtime);

    impl Executor {
        pub fn new() -> Result<Self> {
            Ok(Self(Builder::new_current_thread().enable_all().build()?))
        }

        pub fn finish<T>(&self, work: impl Future<Output = T>) -> T {
            self.0.block_on(work)
        }
    }

    pub async fn connect_redis(url: &str) -> Result<Redis> {
        let patient =
            redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&patient).await?)
    }

    pub async fn ask(redis: &mut Redis, command: &redis::Cmd) -> Result<Option<Vec<u8>>> {
        Ok(super::bytes(command.query_async(redis).await?))
    }
}

/// The default pings at each checkout, which would add a round trip to every contender.
pub fn async_pool<C: PoolableConnection + 'static>(
    address: &Address,
    size: usize,
) -> anyhow::Result<deadpool::Pool<C>>
where
    AsyncDieselConnectionManager<C>: ::deadpool::managed::Manager<Type = C>,
{
    let (mut config, settings) = (ManagerConfig::default(), address.settings.clone());
    config.recycling_method = RecyclingMethod::Fast;
    config.custom_setup = Box::new(move |url| {
        let (url, settings) = (url.to_owned(), settings.clone());
        Box::pin(async move {
            let mut conn = C::establish(&url).await?;
            conn.batch_execute(&settings)
                .await
                .map_err(diesel::ConnectionError::CouldntSetupConfiguration)?;
            Ok(conn)
        })
    });
    Ok(deadpool::Pool::builder(AsyncDieselConnectionManager::new_with_config(&address.url, config))
        .max_size(size)
        .build()?)
}
