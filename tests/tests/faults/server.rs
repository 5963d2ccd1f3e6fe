//! A server of the suite's own, with durable commits.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use tempfile::TempDir;

use crate::database::{Auditor, Kind};
use crate::layout::Layout;
use crate::process::run;
use crate::worker::Config;

pub struct Server {
    pub kind: Kind,
    pub url: String,
    home: TempDir,
}

impl Server {
    pub fn start(kind: Kind, options: &[&str]) -> Result<Self> {
        let mut server = Self::new(kind)?;
        let layout = Layout::current();
        if kind == Kind::Sqlite {
            server.url = server.home.path().join("bank.db").display().to_string();
            Auditor::connect(&server.url)?.batch_execute("PRAGMA journal_mode = WAL")?;
        } else {
            server.url = if layout.is_on_citus() {
                server.launch_citus()?
            } else {
                server.launch(&kind.to_string(), options)?
            };
        }
        if layout == Layout::CitusBySchema {
            let auditor = &mut Auditor::connect(&server.url)?;
            auditor.batch_execute("CREATE SCHEMA bank; SELECT citus_schema_distribute('bank')")?;
            auditor.batch_execute("ALTER ROLE postgres SET search_path = bank")?;
        }
        Ok(server)
    }

    /// A folder for a server that is not started yet.
    pub fn new(kind: Kind) -> Result<Self> {
        let home = tempfile::tempdir()?;
        // PostgreSQL may run as another user.
        fs::set_permissions(&home, Permissions::from_mode(0o755))?;
        Ok(Self { kind, url: String::new(), home })
    }

    pub fn folder(&self) -> PathBuf {
        self.home.path().join("server")
    }

    /// Starts or restarts one of the programs that `scripts/server` knows, and gives its URL.
    pub fn launch(&self, program: &str, options: &[&str]) -> Result<String> {
        run(script().args(["start", program]).arg(self.folder()).args(options))
    }

    /// Starts those nodes of a Citus cluster that are not running.
    pub fn launch_citus(&self) -> Result<String> {
        self.launch(
            "citus",
            &[
                "--citus.shard_count=4",
                "--citus.recover_2pc_interval=500ms",
                "--citus.defer_shard_delete_interval=500ms",
            ],
        )
    }

    pub fn kill(&self) -> Result<()> {
        self.kill_node(".")
    }

    pub fn kill_node(&self, folder: &str) -> Result<()> {
        run(script().arg("kill").arg(self.folder().join(folder))).map(drop)
    }

    /// Empties the tables, and gives the config of a worker on them.
    pub fn reset(&self) -> Result<Config> {
        Auditor::reset(&self.url)?;
        Ok(Config::new(self.kind, &self.url))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.kill();
        // A cluster's workers are still running.
        let _ = run(script().arg("stop").arg(self.folder()));
    }
}

fn script() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/server"))
}
