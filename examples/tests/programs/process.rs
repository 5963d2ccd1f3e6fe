//! The built examples, as child processes.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

/// How long a test waits for anything. Only a failing test waits that long.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub fn example(name: &str) -> anyhow::Result<Command> {
    let test = std::env::current_exe()?;
    let profile = test.parent().and_then(Path::parent).context("the test is outside a target folder")?;
    let program = profile.join("examples").join(name);
    ensure!(program.exists(), "run `cargo build --workspace --features full --example {name}` first");
    Ok(Command::new(program))
}

/// Runs a command that must succeed, and gives the lines that it printed.
pub fn lines(command: &mut Command) -> anyhow::Result<Vec<String>> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.lines().map(String::from).collect())
}

/// Starts a web example, and gives the port that it chose.
pub fn serve(command: &mut Command) -> anyhow::Result<(Running, String)> {
    let mut server = Running::start(command.env("PORT", "0").stdout(Stdio::piped()))?;
    let greeting = BufReader::new(server.output()?).lines().next().context("the server ended")??;
    let (_, port) = greeting.rsplit_once(':').context("no port")?;
    Ok((server, port.into()))
}

/// A process that gets SIGKILL when this is dropped.
pub struct Running(Child);

impl Running {
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        Ok(Self(command.spawn()?))
    }

    pub fn output(&mut self) -> anyhow::Result<&mut ChildStdout> {
        self.0.stdout.as_mut().context("the output is not piped")
    }

    /// Polls until `is_done`, and fails if the process ends first.
    pub fn until(
        &mut self,
        goal: &str,
        mut is_done: impl FnMut() -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let start = Instant::now();
        while !is_done()? {
            ensure!(self.0.try_wait()?.is_none(), "the process ended before {goal}");
            ensure!(start.elapsed() < PATIENCE, "waited in vain until {goal}");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) -> anyhow::Result<()> {
        lines(Command::new("kill").arg(self.0.id().to_string())).map(drop)
    }

    pub fn wait_for_success(mut self) -> anyhow::Result<()> {
        let status = self.0.wait()?;
        ensure!(status.success(), "{status}");
        Ok(())
    }

    /// Fails if the process has ended by itself.
    pub fn kill(mut self) -> anyhow::Result<()> {
        ensure!(self.0.try_wait()?.is_none(), "the process ended before it was killed");
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
