//! A pooler, a failover, and two primaries.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use diesel::connection::SimpleConnection;
use idem_tests::proxy::Proxy;

use crate::database::{Auditor, Kind};
use crate::load::{Hazard, Load};
use crate::process::until;
use crate::scale;
use crate::scenarios::lose_workers;
use crate::server::Server;
use crate::worker::Config;

/// Four workers share two server connections, and are killed as well.
///
/// They are sync, as diesel-async names every statement, which Debian's PgBouncer 1.18 cannot follow.
pub fn pgbouncer(server: &Server) -> Result<()> {
    let (config, pooler, kills) = (server.reset()?, Server::new(Kind::Postgres)?, scale(40, 300));
    let pooled = Config {
        url: pooler.launch("pgbouncer", &[&server.url])?,
        caches_statements: false,
        ..config.clone()
    };
    lose_workers(&vec![pooled; 4], Hazard::Sigkill, kills)?.verify_retryable(&config, kills)
}

/// A primary and its standby. The proxy is the address that moves.
pub struct Failover {
    primary: Server,
    standby: Server,
    proxy: Proxy,
}

impl Failover {
    /// Every commit waits for a standby, also while there is none.
    const SYNCHRONOUS: [&str; 2] = ["-c", "synchronous_standby_names=*"];

    pub fn start() -> Result<Self> {
        let primary = Server::start(Kind::Postgres, &Self::SYNCHRONOUS)?;
        Ok(Self { standby: Self::follow(&primary)?, proxy: Proxy::start(&primary.url), primary })
    }

    fn follow(primary: &Server) -> Result<Server> {
        let mut standby = Server::new(Kind::Postgres)?;
        standby.url =
            standby.launch("standby", &[&primary.url, Self::SYNCHRONOUS[0], Self::SYNCHRONOUS[1]])?;
        Ok(standby)
    }

    pub fn url(&self) -> &str {
        self.proxy.url()
    }

    /// Kills the primary, and promotes the standby once `while_read_only` has returned. That gets a standby of its own.
    pub fn fail_over(&mut self, while_read_only: impl FnOnce() -> Result<()>) -> Result<()> {
        self.primary.kill()?;
        self.proxy.redirect(&self.standby.url);
        while_read_only()?;
        Auditor::connect(&self.standby.url)?.batch_execute("SELECT pg_promote()")?;
        let next = Self::follow(&self.standby)?;
        self.primary = std::mem::replace(&mut self.standby, next);
        Ok(())
    }
}

pub fn standby_promoted(_: &Server) -> Result<()> {
    let (mut cluster, load, failovers) = (Failover::start()?, Load::default(), scale(1, 10));
    let config = Config { url: cluster.url().into(), ..cluster.primary.reset()? };
    load.run(&config.crew(4), Hazard::None, || {
        for _ in 0..failovers {
            load.await_progress(100)?;
            // Until its promotion the standby is read-only, which callers must hear as retryable.
            cluster.fail_over(|| load.await_more(1, |answer| answer.is("ReadOnly")))?;
        }
        load.await_progress(100)
    })?;
    load.verify_retryable(&config, failovers)
}

/// Two primaries.
pub struct Galera([Server; 2]);

impl Galera {
    pub fn start() -> Result<Self> {
        let listeners = [(); 6].map(|()| TcpListener::bind("127.0.0.1:0"));
        let ports: Vec<_> = listeners
            .into_iter()
            .map(|listener| Ok(listener?.local_addr()?.port()))
            .collect::<Result<_>>()?;
        let start = |node: &mut Server, index: usize, peers: &str| {
            let (group, transfer, snapshot) = (ports[index], ports[index + 2], ports[index + 4]);
            let options = [
                "--wsrep-on=ON".into(),
                "--wsrep-provider=/usr/lib/galera/libgalera_smm.so".into(),
                "--binlog-format=ROW".into(),
                "--innodb-autoinc-lock-mode=2".into(),
                format!("--wsrep-cluster-address=gcomm://{peers}"),
                format!("--wsrep-sst-receive-address=127.0.0.1:{snapshot}"),
                format!("--wsrep-node-address=127.0.0.1:{group}"),
                format!(
                    "--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{group};ist.recv_addr=127.0.0.1:{transfer};gcache.size=16M"
                ),
            ];
            node.url = node.launch("mariadb", &options.each_ref().map(String::as_str))?;
            anyhow::Ok(())
        };

        let (mut first, mut second) = (Server::new(Kind::Mariadb)?, Server::new(Kind::Mariadb)?);
        start(&mut first, 0, "")?;
        start(&mut second, 1, &format!("127.0.0.1:{}", ports[0]))?;

        Ok(Self([first, second]))
    }

    pub fn urls(&self) -> [&str; 2] {
        self.0.each_ref().map(|node| &*node.url)
    }

    /// Waits until each node has all that the other has committed.
    pub fn catch_up(&self) -> Result<()> {
        let sync = |url| {
            anyhow::Ok(
                Auditor::connect(url)?.batch_execute("SET wsrep_sync_wait = 1; SELECT 1 FROM idem_keys")?,
            )
        };
        self.urls().into_iter().try_for_each(|url| until("the node had caught up", || Ok(sync(url).is_ok())))
    }
}

/// A lock is local to its node, so both nodes run the body, and one of them loses at COMMIT.
pub fn galera(_: &Server) -> Result<()> {
    let (cluster, load, conflicts) = (Galera::start()?, Load::default(), scale(50, 2000));
    let configs = [cluster.0[0].reset()?, Config::new(Kind::Mariadb, cluster.urls()[1])];
    cluster.catch_up()?;
    load.run(&[configs[0].crew(2), configs[1].crew(2)].concat(), Hazard::None, || {
        load.await_more(conflicts, |answer| answer.is("Serialization"))
    })?;

    cluster.catch_up()?;
    load.verify_retryable(&configs[0], conflicts)?;
    cluster.catch_up()?;
    let violations = load.audit(&configs[1], &mut Auditor::connect(&configs[1].url)?)?;
    ensure!(violations.is_empty(), "on the second node: {violations:?}");
    Ok(())
}
