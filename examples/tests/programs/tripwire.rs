//! Kills a process at a chosen point of its conversation with the broker.
//!
//! A kill by the clock alone would seldom fall between a commit and its acknowledgement.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::process::{PATIENCE, Running};

/// A proxy that passes on nothing from its client after the `count`th message to a subject that starts with `subject`.
pub struct Tripwire<'a> {
    pub subject: &'a str,
    pub count: usize,
    /// How long the process lives on after that.
    pub delay: Duration,
}

impl Tripwire<'_> {
    /// Runs the command, which is given the proxy's URL, until it trips the wire.
    pub fn kill(
        &self,
        broker_url: &str,
        command: impl FnOnce(&str) -> anyhow::Result<Command>,
    ) -> anyhow::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let mut process = Running::start(&mut command(&format!("nats://{}", listener.local_addr()?))?)?;
        let mut client = None;
        process.until("it connects", || {
            client = listener.accept().ok();
            Ok(client.is_some())
        })?;
        let (client, _) = client.context("no client")?;
        client.set_nonblocking(false)?;
        let broker = TcpStream::connect(broker_url.trim_start_matches("nats://"))?;
        for stream in [&client, &broker] {
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(PATIENCE))?;
        }

        thread::scope(|scope| {
            // Closing a socket with unread replies would reset it, and could lose what was passed on.
            scope.spawn(|| {
                io::copy(&mut &broker, &mut &client).or_else(|_| io::copy(&mut &broker, &mut io::sink()))
            });
            let tripped = self.forward(&client, &broker);
            thread::sleep(self.delay);
            let killed = process.kill();
            broker.shutdown(Shutdown::Write)?;
            tripped.and(killed)
        })
    }

    /// A NATS message is a line `PUB subject ..`, and then its payload, which here is one line too. One with headers
    /// starts with `HPUB`, and has three lines more.
    fn forward(&self, client: &TcpStream, mut broker: &TcpStream) -> anyhow::Result<()> {
        let (mut client, start) = (BufReader::new(client), format!("PUB {}", self.subject));
        let mut seen = 0;
        while seen < self.count {
            let mut message = String::new();
            ensure!(client.read_line(&mut message)? > 0, "the process hung up after {seen} of `{start}`");
            if message.trim_start_matches('H').starts_with(&start) {
                for _ in 0..if message.starts_with('H') { 4 } else { 1 } {
                    client.read_line(&mut message)?;
                }
                seen += 1;
            }
            broker.write_all(message.as_bytes())?;
        }
        Ok(())
    }
}
