//! A body or a pool that takes too long.

use std::time::Duration;

use diesel::SqliteConnection;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use idem_diesel::{Error, ErrorKind, Identity, Operation};

use crate::service::{Service, until};

cases! {
    a_body_past_its_timeout_is_rolled_back_with_a_503,
    the_timeout_ends_a_wait_for_the_pool,
}

fn a_body_past_its_timeout_is_rolled_back_with_a_503(service: &Service) {
    let response = service.post("/deadline?holds=true").key("k").send();
    assert_eq!((&*response.gist(), response.header("retry-after")), ("503 unavailable", vec!["1"]));
    assert_eq!(service.tally(), (1, 0, 0));
    assert_eq!(
        (service.post("/deadline").key("k").send().gist(), service.tally()),
        ("201".into(), (2, 1, 1))
    );
}

fn the_timeout_ends_a_wait_for_the_pool(service: &Service) {
    let _holders: Vec<_> =
        (0..10).map(|key| service.post("/pay?holds=true").key(key.to_string()).start()).collect();
    until(|| service.tally().0 == 10);
    assert_eq!(
        (service.post("/deadline").key("k").send().gist(), service.tally()),
        ("503 unavailable".into(), (10, 0, 0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_without_a_timeout_is_not_waited_for_for_ever() {
    let manager = AsyncDieselConnectionManager::<SyncConnectionWrapper<SqliteConnection>>::new(":memory:");
    let pool = deadpool::Pool::builder(manager).max_size(1).build().unwrap();
    let (_held, operation) = (pool.get().await.unwrap(), Operation::<Result<(), Error>>::new("pay"));
    let call = operation.run_pooled_async(&pool, Identity::new("k"), async |_, _| Ok(()));
    let result = tokio::time::timeout(Duration::from_secs(31), call).await.unwrap();
    assert_eq!(result.unwrap_err().kind(), ErrorKind::PoolUnavailable);
}
