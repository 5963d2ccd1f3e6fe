//! A rolling deploy: the first release and this one work on one table.

use anyhow::{Context, Result, ensure};
use diesel::connection::SimpleConnection;

use crate::database::Auditor;
use crate::history::Answer;
use crate::load::{Hazard, Load};
use crate::process::Worker;
use crate::scale;
use crate::scenarios::lose_workers;
use crate::server::Server;
use crate::worker::Config;

/// Names that release's build of this suite. `scripts/faults` sets it.
pub const OLD_WORKER: &str = "IDEM_OLD_WORKER";

pub fn rolling_deploy(server: &Server) -> Result<()> {
    let (new, kills) = (server.reset()?, scale(40, 300));
    let old = Config {
        program: Some(std::env::var_os(OLD_WORKER).context("no old worker")?.into()),
        ..new.clone()
    };
    lose_workers(&[old.crew(2), new.crew(2)].concat(), Hazard::Sigkill, kills)?
        .verify_retryable(&new, kills)?;

    // What only this release knows, the first one refuses and does not run.
    let (load, encrypting) = (Load::default(), Config { is_encrypted: true, ..server.reset()? });
    load.ask(&mut Worker::start(&encrypting)?, 1)?;
    load.ask(&mut Worker::start(&new)?, 2)?;
    let auditor = &mut Auditor::connect(&server.url)?;
    auditor.batch_execute("UPDATE idem_keys SET kind = 'steps' WHERE version = 1")?;
    for key in [1, 2] {
        let answer: Answer = load.ask(&mut Worker::start(&old)?, key)?;
        ensure!(answer.is("UnknownFormat"), "{answer:?}");
    }
    ensure!(auditor.books()?.transfers.len() == 2, "the first release ran a key again");
    Ok(())
}
