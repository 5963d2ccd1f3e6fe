//! A worker that stops in the middle of its body, and keeps its connection open.

use anyhow::{Result, ensure};

use crate::database::Kind;
use crate::history::Answer;
use crate::load::Load;
use crate::process::{Worker, until};
use crate::server::Server;
use crate::worker::{Config, Mishap};

pub fn frozen_worker(server: &Server) -> Result<()> {
    let (config, load, mut keys) = (server.reset()?, Load::default(), 0..);
    let rival = &mut Worker::start(&config)?;
    // The settings that `docs/operations.md` names.
    let (refusal, timeout) = match server.kind {
        Kind::Sqlite => ("Busy", None),
        Kind::Postgres => ("InFlight", Some("SET idle_in_transaction_session_timeout = '2s'")),
        Kind::Mariadb => ("InFlight", Some("SET idle_transaction_timeout = 2")),
        Kind::Mysql => ("InFlight", Some("SET wait_timeout = 2")),
    };
    for is_async in [false, true] {
        let mut freeze = |setup: Option<&str>| {
            let mut worker =
                Worker::start(&Config { is_async, setup: setup.map(Into::into), ..config.clone() })?;
            let request = load.send(&mut worker, keys.next().unwrap_or_default(), Some(Mishap::Freeze))?;
            until("the worker froze", || worker.is_frozen())?;
            anyhow::Ok((worker, request))
        };

        // Left alone, it keeps its key, and finishes when it wakes.
        let (mut worker, request) = freeze(None)?;
        ensure!(load.ask(rival, request.key)?.is(refusal));
        worker.thaw()?;
        ensure!(load.receive(&mut worker, request)? == Answer::Executed(request.call));

        // Once the server has ended its session, a rival runs. SQLite has no server, so there it must be killed.
        let (mut worker, request) = freeze(timeout)?;
        if timeout.is_none() {
            worker.kill()?;
        }
        until("the key was free", || Ok(matches!(load.ask(rival, request.key)?, Answer::Executed(_))))?;
        worker.thaw()?;
        ensure!(load.receive(&mut worker, request)?.value().is_none());
    }
    load.verify_retryable(&config, 4)
}
