//! A broker of the test's own, which it can kill.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::process::lines;

pub struct Server {
    kind: &'static str,
    home: TempDir,
    pub url: String,
}

impl Server {
    /// `kind` is one that `scripts/server` knows.
    pub fn start(kind: &'static str) -> anyhow::Result<Self> {
        let mut server = Self { kind, home: tempfile::tempdir()?, url: String::new() };
        fs::set_permissions(&server.home, Permissions::from_mode(0o755))?;
        server.url = server.script(&["start", kind])?;
        Ok(server)
    }

    pub fn stop_and_restart(&self) -> anyhow::Result<()> {
        self.script(&["stop"]).and_then(|_| self.script(&["start", self.kind])).map(drop)
    }

    pub fn kill_and_restart(&self) -> anyhow::Result<()> {
        self.script(&["kill"]).and_then(|_| self.script(&["start", self.kind])).map(drop)
    }

    fn script(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/server"));
        Ok(lines(script.args(arguments).arg(self.home.path().join("server")))?.concat())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.script(&["kill"]);
    }
}
