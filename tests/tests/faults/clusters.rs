//! A pooler, a failover, and two primaries.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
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

/// Each promoted standby is the next round's primary. The proxy is the address that moves.
pub fn standby_promoted(_: &Server) -> Result<()> {
    // Every commit waits for a standby, also while there is none.
    const SYNCHRONOUS: [&str; 2] = ["-c", "synchronous_standby_names=*"];
    let follow = |primary: &Server| {
        let mut standby = Server::new(Kind::Postgres)?;
        standby.url = standby.launch("standby", &[&primary.url, SYNCHRONOUS[0], SYNCHRONOUS[1]])?;
        anyhow::Ok(standby)
    };
    let mut primary = Server::start(Kind::Postgres, &SYNCHRONOUS)?;
    let mut standby = follow(&primary)?;
    let (proxy, load, failovers) = (Proxy::start(&primary.url), Load::default(), scale(1, 10));
    let config = Config { url: proxy.url().into(), ..primary.reset()? };

    load.run(&config.crew(4), Hazard::None, || {
        for _ in 0..failovers {
            load.await_progress(100)?;
            primary.kill()?;
            // Until its promotion the standby is read-only, which callers must hear as retryable.
            proxy.redirect(&standby.url);
            load.await_more(1, |answer| answer.is("ReadOnly"))?;
            Auditor::connect(&standby.url)?.batch_execute("SELECT pg_promote()")?;
            let next = follow(&standby)?;
            primary = std::mem::replace(&mut standby, next);
        }
        load.await_progress(100)
    })?;
    load.verify_retryable(&config, failovers)
}

/// A lock is local to its node, so both nodes run the body, and one of them loses at COMMIT.
pub fn galera(_: &Server) -> Result<()> {
    let listeners = [(); 6].map(|()| TcpListener::bind("127.0.0.1:0"));
    let ports: Vec<_> =
        listeners.into_iter().map(|listener| Ok(listener?.local_addr()?.port())).collect::<Result<_>>()?;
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

    let (configs, load) = ([first.reset()?, Config::new(Kind::Mariadb, &second.url)], Load::default());
    let has_caught_up = |url: &str| {
        Auditor::connect(url)?
            .batch_execute("SET wsrep_sync_wait = 1; SELECT 1 FROM idem_keys")
            .context("no sync")
    };
    until("the second node had the tables", || Ok(has_caught_up(&second.url).is_ok()))?;
    let conflicts = scale(50, 2000);
    load.run(&[configs[0].crew(2), configs[1].crew(2)].concat(), Hazard::None, || {
        load.await_more(conflicts, |answer| answer.is("Serialization"))
    })?;

    has_caught_up(&first.url)?;
    load.verify_retryable(&configs[0], conflicts)?;
    has_caught_up(&second.url)?;
    let violations = load.audit(&configs[1], &mut Auditor::connect(&second.url)?)?;
    ensure!(violations.is_empty(), "on the second node: {violations:?}");
    Ok(())
}
