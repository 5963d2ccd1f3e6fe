//! The scenarios again with a cache, and faults of Redis itself.

use std::fs;

use anyhow::Result;

use crate::load::{Hazard, Load};
use crate::process::signal;
use crate::scale;
use crate::server::Server;
use crate::worker::{CACHE, Cache, Config};

fn start_redis(server: &Server) -> Result<Server> {
    let mut redis = Server::new(server.kind)?;
    redis.url = redis.launch("redis", &[])?;
    Ok(redis)
}

/// Runs a scenario whose workers have the cache with this name, or none.
pub fn with(name: &str, server: &Server, scenario: fn(&Server) -> Result<()>) -> Result<()> {
    let redis = (name == "redis").then(|| start_redis(server)).transpose()?;
    let cache = redis.as_ref().map(|redis| Cache::Redis(redis.url.clone()));
    *CACHE.lock().unwrap() = cache.or((name == "memory").then_some(Cache::Memory));
    scenario(server)
}

/// Workers abort meanwhile, also between a commit and its write to Redis.
pub fn redis_killed_frozen_and_flushed(server: &Server) -> Result<()> {
    let (redis, load, rounds) = (start_redis(server)?, Load::default(), scale(1, 10));
    let config = Config { cache: Some(Cache::Redis(redis.url.clone())), ..server.reset()? };
    load.run(&config.crew(4), Hazard::Abort, || {
        for _ in 0..rounds {
            load.await_progress(10)?;
            redis::cmd("FLUSHALL").exec(&mut redis::Client::open(&*redis.url)?.get_connection()?)?;
            load.await_progress(10)?;
            signal("-STOP", fs::read_to_string(redis.folder().join("pid"))?.trim())?;
            load.await_progress(10)?;
            signal("-CONT", fs::read_to_string(redis.folder().join("pid"))?.trim())?;
            load.await_progress(10)?;
            redis.kill()?;
            load.await_progress(10)?;
            redis.launch("redis", &[])?;
        }
        load.await_progress(10)
    })?;
    load.verify_retryable(
        &config,
        3 * rounds + load.count(|answer| *answer == crate::history::Answer::Silence),
    )
}
