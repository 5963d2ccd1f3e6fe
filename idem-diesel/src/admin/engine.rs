//! Servers that answer as PostgreSQL or MySQL, and on which idem would be wrong without an error.

use idem_core::cause::{Cause, ErrorKind};

use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::cluster;
use crate::transaction::state::Transaction;

/// A word of the server's version, the engine's name, and what it lacks.
const ENGINES: [(&str, &str, &str); 8] = [
    ("tidb", "TiDB", "its `SKIP LOCKED` takes no lock, and each node has its own range of ids"),
    ("vitess", "Vitess", "it does not commit to several shards as one"),
    ("oceanbase", "OceanBase", "it does not end transactions as MySQL does"),
    ("singlestore", "SingleStore", "it has no savepoints"),
    ("memsql", "SingleStore", "it has no savepoints"),
    ("cockroachdb", "CockroachDB", "it lacks PostgreSQL's locks and row addresses"),
    ("-yb-", "YugabyteDB", "it caches sequences, and lacks PostgreSQL's row addresses"),
    ("redshift", "Redshift", "it does not enforce a primary key"),
];

/// Fails on any of `ENGINES`, and on a Citus worker node.
pub(super) async fn check(tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
    let query = match tx.backend() {
        Backend::Sqlite if table.colocated_with().is_none() => return Ok(()),
        Backend::Sqlite => return tx.find_table(table).await.map(drop),
        Backend::Postgres => "SELECT version()",
        Backend::Mysql | Backend::Mariadb => {
            "$select CAST(CONCAT(VERSION(), ' ', @@version_comment) AS BINARY)"
        }
    };
    refuse_by_version(&tx.load_one::<String>(Statement::new(query)).await?).map_err(Error::of)?;
    if (tx.backend() == Backend::Postgres || table.colocated_with().is_some())
        && tx.find_table(table).await?.has_citus
    {
        cluster::require_coordinator(tx).await?;
    }
    Ok(())
}

fn refuse_by_version(version: &str) -> Result<(), Cause> {
    let version = version.to_lowercase();
    match ENGINES.iter().find(|(word, ..)| version.contains(word)) {
        Some((_, name, lack)) => {
            Err(Cause::new(ErrorKind::UnsupportedDatabase, format!("it is {name}: {lack}")))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_engine_is_known_by_its_version() {
        for (version, name) in [
            ("8.0.11-TiDB-v8.5.0 TiDB Server (Apache License 2.0)", Some("TiDB")),
            ("8.0.40-Vitess Version: 22.0.0", Some("Vitess")),
            ("5.7.25-OceanBase_CE-v4.3.5.0", Some("OceanBase")),
            ("CockroachDB CCL v25.1.0 (x86_64-pc-linux-gnu)", Some("CockroachDB")),
            ("PostgreSQL 15.2-YB-2.25.1.0-b0 on x86_64-pc-linux-gnu", Some("YugabyteDB")),
            ("PostgreSQL 15.19 (Debian 15.19-0+deb12u1) on x86_64-pc-linux-gnu", None),
            ("10.11.19-MariaDB-0+deb12u1 Debian 12", None),
            ("9.6.0 MySQL Community Server - GPL", None),
        ] {
            let detail = super::refuse_by_version(version).err().and_then(|cause| cause.detail);
            assert_eq!(
                detail.as_deref().and_then(|detail| detail.strip_prefix("it is ")?.split(':').next()),
                name
            );
        }
    }
}
