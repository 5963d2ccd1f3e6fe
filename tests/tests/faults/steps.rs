//! Transfers in steps under faults. The callers of even keys never retry, so only a completer can finish their runs.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use idem_tests::proxy::{Cut, Proxy};
use tempfile::TempDir;

use crate::clusters::{Failover, Galera};
use crate::database::Auditor;
use crate::history::{ACCOUNTS, Answer, Transfer};
use crate::layout::store;
use crate::process::{Worker, until};
use crate::server::Server;
use crate::steps_worker::{CREDIT, DEBIT, LEASE, REFUND, is_declined};
use crate::worker::{Config, Request};
use crate::{random, scale};

#[derive(Clone, Copy, PartialEq)]
pub enum Hazard {
    None,
    Sigkill,
    Freeze,
}

pub struct Runs {
    pub provider: TempDir,
    /// The answers that read as final: a charge's nonce, or `None` for a refusal.
    answers: Mutex<Vec<(i64, Option<i64>)>>,
    pub keys: AtomicI64,
    pub strikes: AtomicUsize,
    /// Whether a caller has left an open run for good.
    has_orphan: AtomicBool,
    is_over: AtomicBool,
}

impl Runs {
    pub fn start(url: &str) -> Result<Self> {
        let mut auditor = Auditor::reset(url)?;
        auditor.create("entries", "id", "transfer_key BIGINT NOT NULL, entry BIGINT NOT NULL")?;
        idem_diesel::steps::install(&mut store().on(&mut auditor))?;
        let provider = tempfile::tempdir()?;
        Ok(Self {
            provider,
            answers: Mutex::default(),
            keys: 0.into(),
            strikes: 0.into(),
            has_orphan: false.into(),
            is_over: false.into(),
        })
    }

    fn worker(&self, config: &Config) -> Result<Worker> {
        Worker::start(&Config { provider: Some(self.provider.path().into()), ..config.clone() })
    }

    pub fn run(&self, crew: &[Config], hazard: Hazard, faults: impl FnOnce() -> Result<()>) -> Result<()> {
        thread::scope(|scope| {
            let drive = |(config, slot)| scope.spawn(move || self.drive(config, hazard, slot));
            let drivers: Vec<_> = crew.iter().zip(1..).map(drive).collect();
            let caused =
                faults().and_then(|()| until("a completer was needed", || Ok(self.has_orphan.load(SeqCst))));
            self.is_over.store(true, SeqCst);
            drivers.into_iter().try_for_each(|driver| driver.join().expect("no driver panics")).and(caused)
        })
    }

    fn drive(&self, config: &Config, hazard: Hazard, slot: u64) -> Result<()> {
        let (mut worker, mut random, mut usual_time) =
            (self.worker(config)?, random(slot), Duration::from_millis(5));
        let step_failed = idem_diesel::testing::error(idem_diesel::ErrorKind::StepFailed).to_string();
        while !self.is_over.load(SeqCst) {
            // A third of the calls repeat the latest odd key, which another worker may be running.
            let key = if random.u8(..3) == 0 {
                (self.keys.load(SeqCst) - 1).max(0) | 1
            } else {
                self.keys.fetch_add(1, SeqCst)
            };
            let (started, strikes) = (Instant::now(), hazard != Hazard::None && random.u8(..4) == 0);
            worker.send(Request { key, call: 0, mishap: None })?;
            if strikes {
                thread::sleep(usual_time.mul_f64(random.f64()));
                if hazard == Hazard::Sigkill {
                    worker.kill()?;
                } else {
                    worker.freeze()?;
                    thread::sleep(2 * LEASE);
                    worker.thaw()?;
                }
                self.strikes.fetch_add(1, SeqCst);
            }
            match worker.receive()? {
                answer if answer.value().is_some() || answer.is_final() => {
                    self.answers.lock().unwrap().push((key, answer.value()));
                }
                Answer::Silence => {}
                Answer::Failed(failure) if key % 2 == 0 && failure.text.contains(&step_failed) => {
                    self.has_orphan.store(true, SeqCst);
                }
                _ => thread::sleep(Duration::from_millis(10)),
            }
            if !strikes {
                usual_time = (usual_time * 3 + started.elapsed().min(LEASE)) / 4;
            } else if hazard == Hazard::Sigkill {
                worker = self.worker(config)?;
            }
        }
        Ok(())
    }

    pub fn await_answers(&self, more: usize) -> Result<()> {
        let goal = self.answers.lock().unwrap().len() + more;
        until("the workers got on", || Ok(self.answers.lock().unwrap().len() >= goal))
    }

    /// Lets a completer end the open runs.
    pub fn complete(&self, config: &Config) -> Result<()> {
        let (auditor, _completer) = (&mut Auditor::connect(&config.url)?, self.worker(config)?);
        let open_rows = "SELECT (SELECT count(*) FROM idem_runs) + (SELECT count(*) FROM idem_steps) \
                         + (SELECT count(*) FROM idem_keys WHERE kind = 'steps') AS n";
        until("every run had ended", || Ok(auditor.numbers(open_rows).is_ok_and(|rows| rows == [0])))
    }

    /// Fails unless every run ends, and the promise held.
    pub fn verify(&self, config: &Config, faults: usize) -> Result<()> {
        self.complete(config)?;
        self.verify_ended(config, faults, &[])
    }

    /// The runs of the keys `timed_out` were charged, and are refunded all the same.
    pub fn verify_ended(&self, config: &Config, faults: usize, timed_out: &[i64]) -> Result<()> {
        let auditor = &mut Auditor::connect(&config.url)?;
        let is_refunded = |key| is_declined(key) || timed_out.contains(&key);
        let (mut entries, mut charges) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for row in auditor.numbers("SELECT transfer_key * 10 + entry AS n FROM entries ORDER BY n")? {
            entries.entry(row / 10).or_default().push(row % 10);
        }
        for file in fs::read_dir(&self.provider)? {
            let name = file?.file_name().to_string_lossy().into_owned();
            let [key, nonce] =
                [0, 1].map(|index| name.split(' ').nth(index).unwrap_or_default().parse::<i64>());
            ensure!(charges.insert(key?, nonce?).is_none(), "a charge is doubled: {name}");
        }
        let mut balances = (0..ACCOUNTS).map(|id| (id, 0)).collect::<BTreeMap<_, _>>();
        for (&key, entries) in &entries {
            ensure!(
                *entries == [DEBIT, if is_refunded(key) { REFUND } else { CREDIT }],
                "key {key} has {entries:?}"
            );
            ensure!(charges.contains_key(&key) != is_declined(key), "key {key} has the wrong charges");
            let Transfer { payer, payee, cents } = Transfer::of(key);
            balances.entry(payer).and_modify(|balance| *balance -= cents);
            balances
                .entry(if is_refunded(key) { payer } else { payee })
                .and_modify(|balance| *balance += cents);
        }
        ensure!(charges.keys().all(|key| entries.contains_key(key)), "a charge lacks its transfer");
        let (books, answers) = (auditor.books()?, self.answers.lock().unwrap());
        ensure!(
            balances.values().eq(&books.balances) && books.records == entries.len(),
            "the books do not add up"
        );
        for (key, nonce) in &*answers {
            ensure!(
                entries.contains_key(key)
                    && charges.get(key).filter(|_| !is_refunded(*key)) == nonce.as_ref(),
                "key {key} had a wrong answer"
            );
        }
        let unanswered =
            entries.keys().filter(|key| answers.iter().all(|(answered, _)| answered != *key)).count();
        ensure!(unanswered > 0, "no completer was needed");
        print!("{faults} faults, {} runs, {unanswered} finished with no caller: ", entries.len());
        Ok(())
    }
}

pub fn strike(server: &Server, crew: &[Config], hazard: Hazard, strikes: usize) -> Result<()> {
    let (runs, config) = (Runs::start(&server.url)?, Config::new(server.kind, &server.url));
    runs.run(crew, hazard, || {
        (1..=strikes)
            .try_for_each(|strike| until("a worker was struck", || Ok(runs.strikes.load(SeqCst) >= strike)))
    })?;
    runs.verify(&config, strikes)
}

pub fn sigkill(server: &Server) -> Result<()> {
    strike(server, &Config::new(server.kind, &server.url).crew(4), Hazard::Sigkill, scale(40, 1000))
}

pub fn frozen(server: &Server) -> Result<()> {
    strike(server, &Config::new(server.kind, &server.url).crew(4), Hazard::Freeze, scale(16, 100))
}

pub fn cut_connections(server: &Server) -> Result<()> {
    let (runs, proxy, cuts, mut random) =
        (Runs::start(&server.url)?, Proxy::start(&server.url), scale(60, 1000), random(0));
    runs.run(&Config::new(server.kind, proxy.url()).crew(4), Hazard::None, || {
        (0..cuts).try_for_each(|cut| {
            runs.await_answers(1)?;
            proxy.cut(if cut % 4 == 0 {
                Cut::AtReplyTo("COMMIT")
            } else {
                Cut::AfterBytes(random.usize(..6000))
            });
            until("the cut struck", || Ok(proxy.cuts() > cut))
        })
    })?;
    runs.verify(&Config::new(server.kind, &server.url), cuts)
}

pub fn standby_promoted(server: &Server) -> Result<()> {
    let (mut cluster, failovers) = (Failover::start()?, scale(1, 10));
    let (runs, config) = (Runs::start(cluster.url())?, Config::new(server.kind, cluster.url()));
    runs.run(&config.crew(4), Hazard::None, || {
        for _ in 0..failovers {
            runs.await_answers(60)?;
            cluster.fail_over(|| Ok(()))?;
        }
        runs.await_answers(60)
    })?;
    runs.verify(&config, failovers)
}

pub fn galera(server: &Server) -> Result<()> {
    let (cluster, kills) = (Galera::start()?, scale(40, 500));
    let (runs, configs) =
        (Runs::start(cluster.urls()[0])?, cluster.urls().map(|url| Config::new(server.kind, url)));
    cluster.catch_up()?;
    runs.run(&[configs[0].crew(2), configs[1].crew(2)].concat(), Hazard::Sigkill, || {
        (1..=kills)
            .try_for_each(|kill| until("a worker was killed", || Ok(runs.strikes.load(SeqCst) >= kill)))
    })?;
    configs.iter().try_for_each(|config| cluster.catch_up().and_then(|()| runs.verify(config, kills)))
}
