//! A throwaway `nats-server` on a free loopback port.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use tempfile::TempDir;

/// Debian installs it outside most users' `PATH`.
const PROGRAMS: [&str; 2] = ["nats-server", "/usr/sbin/nats-server"];

pub struct Server {
    process: Child,
    folder: TempDir,
}

impl Server {
    pub fn start() -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        let spawn = |program| {
            let mut command = Command::new(program);
            command.args([
                "--addr=127.0.0.1",
                "--port=-1",
                "--jetstream",
                "--store_dir=.",
                "--ports_file_dir=.",
            ]);
            command.current_dir(&folder).stderr(Stdio::null()).spawn().ok()
        };
        let process = PROGRAMS.into_iter().find_map(spawn).context("cannot run `nats-server`; install it")?;
        Ok(Self { process, folder })
    }

    /// Waits for the file in which the server names its port.
    pub fn url(&self) -> anyhow::Result<String> {
        let file = self.folder.path().join(format!("nats-server_{}.ports", self.process.id()));
        for _ in 0..600 {
            let ports: serde_json::Value =
                serde_json::from_slice(&fs::read(&file).unwrap_or_default()).unwrap_or_default();
            if let Some(url) = ports["nats"][0].as_str() {
                return Ok(url.into());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        bail!("`nats-server` did not start within 30 seconds")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
